// What a schedule has decided for the passes that are still to come. Each pass
// takes its own decisions off the kernel, and none reaches a thread's code.
#ifndef QGEMM_UTILS_DECISIONS_H
#define QGEMM_UTILS_DECISIONS_H

#include "qgemm/Dialect/Interfaces.h"

namespace mlir::qgemm {

/// On a fusion, and then on its kernel: a dictionary of five parts, such as
/// `{tile = {rows = 128}, pipeline = {stages = 4}}`. Defaults are left out.
constexpr StringLiteral kDecisionsAttr = "qgemm.decisions";

enum class Decision : uint8_t {
  // tile
  Rows,
  Columns,
  Parts,
  /// The elements of K in one step.
  Depth,
  Warps,
  Teams,

  // mma
  /// Neighbouring columns, and elements of K, that one thread holds.
  Run,
  DepthRun,
  /// The elements of K after which the next product has its turn; 0 for a step.
  Piece,
  /// Whether operands in registers come through shared memory where they can.
  StageOperands,
  /// See `kLateOperandsAttr`.
  LateOperands,

  // pipeline
  Stages,
  Horizon,
  /// Whether the K loop's loads start ahead of their step.
  Prefetch,
  /// Whether its vectors of scales have a ring of their own.
  BatchScales,
  /// Whether the epilogue's scalars and vectors are loaded before the K loop.
  EarlyEpilogueLoads,
  /// The warps that are added for copies, of which one works.
  CopyWarps,
  /// The weights that a block prefetches before the previous kernel has ended.
  EarlyBytes,
  /// Whether weights are the first to leave the L2 cache.
  EvictFirst,
  /// The bytes that the L2 cache fetches at a time.
  Fetch,

  // distribution
  /// The blocks that an SM is to hold, and that ptxas must leave registers for.
  Blocks,
  MinBlocks,
  /// Whether that bound is dropped if the kernel gets a producer role.
  OpenBound,

  // epilogue
  Strips,
  Turns,
  /// Shared tiles for each type of result that leaves through the copy engine.
  Stores,
};

void setDecision(Operation *holder, Decision decision, int64_t value);
/// The value, or the default. `takeDecision` also removes it.
int64_t peekDecision(Operation *holder, Decision decision);
int64_t takeDecision(Operation *holder, Decision decision);

/// The one decision that is no number. Null if there is none.
void setWorkDistribution(Operation *holder, WorkDistribution distribution);
WorkDistribution takeWorkDistribution(Operation *holder);

/// Checks that every decision is known and in its range.
LogicalResult verifyDecisions(Operation *holder);

/// Reports a decision that is left, and names the pass that takes it.
LogicalResult expectNoDecisions(Operation *holder);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_DECISIONS_H
