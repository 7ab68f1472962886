#include "KernelChecks.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Utils/Decisions.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Far more than the registers of any block hold.
static constexpr int64_t kMaxTileElements = 1 << 24;

static bool isTile(TensorType type) {
  Type element = type.getElementType();
  return type.hasStaticShape() && type.getRank() == 2 &&
         element.isIntOrIndexOrFloat() && !element.isInteger(0) &&
         type.getDimSize(0) > 0 && type.getDimSize(1) > 0 &&
         type.getDimSize(0) <= kMaxTileElements / type.getDimSize(1);
}

static LogicalResult checkTiles(Operation *op, TypeRange types) {
  for (Type type : types)
    if (auto tensor = dyn_cast<TensorType>(type); tensor && !isTile(tensor))
      return op->emitOpError()
             << "expected tiles of rank 2 with 1 to " << kMaxTileElements
             << " numbers, but got " << type;
  return success();
}

static LogicalResult checkRegions(Operation *op) {
  for (Region &region : op->getRegions()) {
    // Nothing verifies that values in an unreachable block form no cycle.
    if (llvm::hasNItemsOrMore(region, 2))
      return op->emitOpError() << "expected regions of one block, but got "
                               << llvm::range_size(region);
    if (failed(checkTiles(op, region.getArgumentTypes())))
      return failure();
  }
  return success();
}

static LogicalResult checkRoles(RolesOp op) {
  int64_t warps = WarpRole::of(op).warps;
  if (!isa<gpu::GPUFuncOp>(op->getParentOp()) ||
      op.getWarps().front() != warps ||
      !llvm::hasSingleElement(op->getBlock()->getOps<RolesOp>()))
    return op.emitOpError()
           << "expected to be the kernel's only one, at its top, "
              "with a first role of "
           << warps << " warps";
  return success();
}

/// Tensors may end in a partial block or word, but tiles may not.
static LogicalResult checkWholeBlocks(Operation *op, ShapedType fine,
                                      ArrayRef<int64_t> block) {
  for (auto [extent, size] : llvm::zip(fine.getShape(), block))
    if (size != kWholeDimension && extent % size != 0)
      return op->emitOpError() << "expected a tile of whole blocks of "
                               << formatShape(block) << ", but got " << fine;
  return success();
}

template <typename OpTy>
static LogicalResult checkWords(OpTy op, ShapedType plain) {
  if (op.straddlesWords())
    return op.emitOpError() << "expected a tile of elements that each lie in "
                               "one word, but got "
                            << plain;
  return checkWholeBlocks(op, plain, {1, op.getElementsPerWord()});
}

static LogicalResult checkStep(Operation *op, ArrayRef<int64_t> step) {
  if (*llvm::max_element(step) <= kMaxExtent)
    return success();
  return op->emitOpError() << "expected steps of at most " << kMaxExtent
                           << ", but got " << step;
}

static LogicalResult checkOp(Operation *op) {
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([](RolesOp roles) { return checkRoles(roles); })
      .Case<LoadOp, StoreOp, IndexOp, CopyElementsOp>(
          [](auto window) { return checkStep(window, window.getStep()); })
      .Case([](BlockBroadcastOp op) {
        return checkWholeBlocks(op, op.getType(), op.getBlock());
      })
      .Case<BlockFoldOp, BlockReduceOp>([](auto op) {
        return checkWholeBlocks(op, Reduction(op).getSourceType(),
                                op.getBlock());
      })
      .Case([](PackOp op) { return checkWords(op, op.getSource().getType()); })
      .Case([](UnpackOp op) { return checkWords(op, op.getType()); })
      .Case([](tensor::ExtractSliceOp op) {
        return op.hasUnitStride() && op->getNumOperands() == 1
                   ? success()
                   : op.emitOpError("expected static offsets and strides of 1");
      })
      .Default(success());
}

LogicalResult qgemm::checkKernel(gpu::GPUFuncOp kernel) {
  WarpRole role = WarpRole::of(&kernel.getBody());
  if (!kernel->getAttrOfType<IntegerAttr>(kWarpsAttr) || role.warps < 1 ||
      role.warps > 32 || role.teams > 8 || !llvm::isPowerOf2_64(role.teams) ||
      role.warps % role.teams != 0)
    return kernel.emitOpError() << "expected 1 to 32 warps that divide into 1, "
                                   "2, 4 or 8 teams, but got "
                                << role.warps << " and " << role.teams;
  if (failed(verifyDecisions(kernel)))
    return failure();
  if (kernel.front().getNumArguments() != kernel.getArgumentTypes().size())
    return kernel.emitOpError("expected no workgroup or private attributions");
  WalkResult walk =
      kernel.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (op != kernel && op->hasTrait<OpTrait::IsIsolatedFromAbove>() &&
            !isa<BlockFoldOp>(op))
          return op->emitOpError("expected to be outside a kernel");
        return failure(failed(checkRegions(op)) ||
                       failed(checkTiles(op, op->getResultTypes())) ||
                       failed(checkOp(op)));
      });
  return failure(walk.wasInterrupted());
}
