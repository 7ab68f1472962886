// A launch and its kernel, for the steps of --qgemm-plan-launch.
#ifndef QGEMM_LIB_TRANSFORMS_ASYNC_PLANNEDLAUNCH_H
#define QGEMM_LIB_TRANSFORMS_ASYNC_PLANNEDLAUNCH_H

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Dialect/PlanOps.h"

namespace mlir::qgemm {

struct PlannedLaunch {
  /// The launch's operand for an argument of the kernel; null for other values.
  Value getParameter(Value value);
  /// Restates an expression of a kernel op in the plan's sizes; null if it
  /// depends on anything else.
  AffineExpr toPlan(AffineExpr expr, ValueRange symbols);
  AffineMap getPlanMap(ArrayRef<AffineExpr> results);

  PlanLaunchOp launch;
  gpu::GPUFuncOp kernel;
  SmallVector<Value> sizes;
  /// See `Decision`.
  int64_t fetchBytes, earlyBytes;
  bool evictsFirst;
  SmallVector<CopyBoxOp> weightCopies = {};
};

/// Replaces `op` by copies of the boxes of a tensor map.
LogicalResult describeCopy(PlannedLaunch &planned, CopyOp op);
LogicalResult describeCopy(PlannedLaunch &planned, CopyOutOp op);

/// Lets the kernel set up while its predecessor ends, and its successor while
/// it does.
void overlapWithNeighbours(PlannedLaunch &planned, ForTilesOp loop);

/// Whether its tile has other rows than those of the results.
bool copiesWeights(CopyOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_ASYNC_PLANNEDLAUNCH_H
