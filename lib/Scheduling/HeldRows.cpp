#include "HeldRows.h"

#include "Choice.h"
#include "qgemm/Scheduling/Stage.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/QuantOps.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether to save a launch at the price of clusters, which leave SMs idle, and
/// of few tiles in a row. On an H200, a product of 4096x2048x4096 loses 30 %.
static bool gainsFromHeldRows(MatmulOp op) {
  constexpr int64_t kFewRows = 512, kFewWeights = 1 << 20;
  RankedTensorType weights = op.getRhs().getType();
  return op->getParentOp()->hasAttr(kOneKernelAttr) ||
         (weights.hasStaticShape() &&
          weights.getNumElements() <=
              kFewWeights * (guessRows(op) > kFewRows ? 2 : 1));
}

int64_t qgemm::findHeldRow(MatmulOp op, const Placement &placement,
                           const Chip &chip, ScheduleAttr given) {
  auto reduces = [](Operation &other) {
    return Reduction(&other) || isa<QuantizeOp>(other);
  };
  if (!placement.atom || !placement.atom->isTimed() ||
      !chip.has(Feature::Clusters) || op.getGroups() || isBatchInvariant(op) ||
      !gainsFromHeldRows(op) ||
      std::none_of(op->getIterator(), op->getBlock()->end(), reduces))
    return 0;
  // A schedule may have been written for a launch with less in it.
  Choice fields = Choice::of(given);
  if (fields == Choice{})
    return kMaxClusterBlocks * kMaxAccumulatorColumns;
  return isComplete(given) && canHoldRows(fields)
             ? kMaxClusterBlocks * fields.columns
             : 0;
}
