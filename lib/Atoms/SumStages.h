// Hands sums in tensor memory from the warp that multiplies to their readers.
#ifndef QGEMM_LIB_ATOMS_SUMSTAGES_H
#define QGEMM_LIB_ATOMS_SUMSTAGES_H

#include "BlockGroup.h"

namespace mlir::qgemm {

/// The `n`th use has stage `n % stages`, and completes a phase of each of its
/// two barriers: `full` when its MMAs have ended, and `empty` when all readers
/// have their sums. Each thread counts its own uses. The readers of both blocks
/// of a pair tell its leader.
class SumStages {
public:
  /// Sets up the barriers, where all threads pass on their way to a barrier.
  SumStages(ImplicitLocOpBuilder &b, BlockGroup &blocks, TmemAllocOp memory);

  void acquire();
  void commit();
  void wait();
  void release();
  /// Waits until all stages are free.
  void drain();

  /// How far the current stage's columns are from the first stage's.
  Value getColumnOffset();
  /// Whether an MMA has written the acquired stage. From then on, one has.
  Value markWritten();

private:
  Value read(Value variable);
  void write(Value variable, Value value);
  Value apply(AffineExpr expr, Value use);
  Value getBarrier(Value use, bool isEmpty);
  void await(bool isEmpty);
  Value advance();

  ImplicitLocOpBuilder &b;
  BlockGroup &blocks;
  int64_t stages, columns;
  Value barriers, uses, written;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_SUMSTAGES_H
