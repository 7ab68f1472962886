// What the passes on functions and kernels share.
#ifndef QGEMM_UTILS_PASSUTILS_H
#define QGEMM_UTILS_PASSUTILS_H

#include "qgemm/Utils/Scalars.h"

#include "qgemm/Dialect/TileOps.h"
#include "qgemm/Utils/Decisions.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qgemm {

class PlanLaunchOp;

/// Calls `transform` on each tensor function until one fails.
LogicalResult
forEachTensorFunction(ModuleOp module,
                      function_ref<LogicalResult(func::FuncOp)> transform);

/// Calls `transform` on each kernel that works on tiles, as `transformEach`
/// does.
LogicalResult
forEachKernel(ModuleOp module,
              function_ref<LogicalResult(gpu::GPUFuncOp)> transform);

/// Merges equal ops and erases unused ones. It never folds: upstream's folders
/// round narrow floats differently from the ops' definition.
void removeRedundantOps(Operation *root);

/// The same for each launch of such a kernel.
LogicalResult forEachLaunch(
    ModuleOp module,
    function_ref<LogicalResult(PlanLaunchOp, gpu::GPUFuncOp)> transform);

/// Passes `value` of the plan to the kernel, and returns it as the kernel sees
/// it.
Value addParameter(PlanLaunchOp launch, gpu::GPUFuncOp kernel, Value value);

/// Gives every tensor in `kernel` the type that `convert` returns, and fails if
/// that is null.
LogicalResult retypeTiles(gpu::GPUFuncOp kernel,
                          function_ref<Type(Value, RankedTensorType)> convert);

/// The loop over K of `tiles`; null if it has none.
scf::ForOp findKLoop(ForTilesOp tiles);

/// Whether `loop` counts through its block's share of a tile's steps, of which
/// there is at least one.
bool runsShare(scf::ForOp loop);

/// Whether `loop` is known to run at least once.
bool hasSteps(scf::ForOp loop);

/// Whether any op below `root` is an `OpTy`.
template <typename OpTy>
bool containsOp(Operation *root) {
  return root->walk([](OpTy) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Those ops, in program order.
template <typename OpTy>
SmallVector<OpTy> collectOps(Operation *root) {
  SmallVector<OpTy> ops;
  root->walk<WalkOrder::PreOrder>([&](OpTy op) { ops.push_back(op); });
  return ops;
}

/// Whether `op` only computes scalars from scalars.
bool isScalarArithmetic(Operation *op);

/// Where this block's half of a paired tile starts, if each has `rows`.
Value buildOwnHalf(OpBuilder &builder, Location loc, int64_t rows);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_PASSUTILS_H
