// Fusions that have no launch of their own. Where a matmul has few rows, each
// of its thread blocks computes them anew, and keeps the results in shared
// memory.
#ifndef QGEMM_ANALYSIS_PROLOGUE_H
#define QGEMM_ANALYSIS_PROLOGUE_H

#include "qgemm/Analysis/Launch.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::qgemm {

/// On a fusion: it runs at the start of the next one's launch.
constexpr StringLiteral kPrologueAttr = "qgemm.prologue";
/// On a function: the most rows of a matmul that gets a prologue.
constexpr StringLiteral kPrologueRowsAttr = "qgemm.prologue_rows";
constexpr int64_t kMaxPrologueRows = 16;

/// The largest value of `expr` in the range of `function`; 0 if it is not
/// known.
int64_t findMost(AffineExpr expr, Operation *function);

/// Whether in that range, one launch has rows exactly if the other has.
bool haveRowsTogether(const Launch &one, const Launch &other,
                      Operation *function);

/// Whether `launch`, that of `fusion`, reads an argument that a result
/// overwrites.
bool readsOverwritten(FusionOp fusion, const Launch &launch);

/// A value in shared memory. Its rows are apart by a pitch that keeps them on
/// different banks.
struct LocalValue {
  int64_t rows, length, elementBytes;

  /// In elements, if each thread reads `run` neighbours of a row.
  int64_t getPitch(int64_t run) const;
};

class Prologue {
public:
  struct Step {
    FusionOp fusion;
    Launch launch;
    /// The largest domain in the function's range.
    Extents most;

    /// What `warps` take at a time.
    Extents chooseTile(int64_t warps) const;
  };

  /// An empty one for `host`. The arguments must outlive it.
  Prologue(FusionOp host, const Launch &launch, const Shapes &shapes);

  /// That of the marked fusions in front of `host`. Reports an error if one
  /// of them cannot be part of it.
  static FailureOr<Prologue> trace(FusionOp host, const Launch &launch,
                                   const Shapes &shapes);

  /// Whether `launch` has a matmul with so few rows, in all of the range of
  /// `function`, that it may have a prologue.
  static bool suits(const Launch &launch, func::FuncOp function,
                    const Shapes &shapes);

  /// Makes `fusion` the first step, or says why not.
  std::optional<StringRef> prepend(FusionOp fusion, Launch traced);

  ArrayRef<Step> getSteps() const { return steps; }
  const llvm::MapVector<Value, LocalValue> &getLocals() const { return locals; }
  /// Whether something outside the launch needs this result of a step.
  bool escapes(Value result) const;
  /// The most shared memory that the values take.
  int64_t countBytes() const;

private:
  bool isInside(Operation *user) const;
  std::optional<StringRef> checkAccesses(const Step &step) const;

  FusionOp host;
  const Launch *launch;
  const Shapes *shapes;
  SmallVector<Step, 0> steps;
  llvm::MapVector<Value, LocalValue> locals;
};

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_PROLOGUE_H
