// A block's tensor memory, and the moves between it and registers.
#ifndef QGEMM_LIB_ATOMS_TENSORMEMORY_H
#define QGEMM_LIB_ATOMS_TENSORMEMORY_H

#include "BlockGroup.h"

namespace mlir::qgemm {

class TensorMemory {
public:
  /// The columns that a thread moves at a time, as in the sums' layout.
  static constexpr int64_t kRun = 32;

  /// The block has its SM to itself, so it takes all columns. The warp `owner`
  /// does, where all threads pass, and all then meet at a barrier.
  TensorMemory(ImplicitLocOpBuilder &b, BlockGroup &blocks, int64_t owner);
  /// For the owner.
  void free();

  /// Where `memory` starts, if it has a place with at least `columns`.
  static FailureOr<int64_t> findColumn(Operation *user, Value memory,
                                       int64_t columns);
  Value locate(Value offset);
  /// Starts to write a thread's `words` to its row.
  void store(Value column, ValueRange words);
  void storeSums(int64_t column, Value sums);
  Value loadSums(Value column, VectorType type);

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value locateOwn(Value column);

  ImplicitLocOpBuilder &b;
  NVVM::CTAGroupKind kind;
  Value base;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_TENSORMEMORY_H
