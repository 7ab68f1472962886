#include "KernelChecks.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/GraphOps.h"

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

static LogicalResult checkBuiltFor(ForTilesOp op, ScheduleAttr schedule) {
  SmallVector<int64_t> scheduled = {schedule.getRows(), schedule.getColumns(),
                                    schedule.getParts()};
  ArrayRef<int64_t> built = op.getBuiltFor().value_or(scheduled);
  if (built == ArrayRef(scheduled))
    return success();
  return op.emitOpError()
         << "expected a schedule with the rows, columns and parts " << built
         << ", but got " << ArrayRef(scheduled);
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

static LogicalResult checkStep(Operation *op, ArrayRef<int64_t> step) {
  if (*llvm::max_element(step) <= kMaxExtent)
    return success();
  return op->emitOpError() << "expected steps of at most " << kMaxExtent
                           << ", but got " << step;
}

static LogicalResult checkOp(Operation *op, ScheduleAttr schedule) {
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](ForTilesOp loop) { return checkBuiltFor(loop, schedule); })
      .Case<LoadOp, StoreOp, IndexOp, CopyElementsOp>(
          [](auto window) { return checkStep(window, window.getStep()); })
      .Case([](BlockBroadcastOp op) {
        return checkWholeBlocks(op, op.getType(), op.getBlock());
      })
      .Case([](BlockReduceOp op) {
        return checkWholeBlocks(op, op.getSource().getType(), op.getBlock());
      })
      .Case([](PackOp op) {
        return checkWholeBlocks(op, op.getSource().getType(),
                                {1, op.getElementsPerWord()});
      })
      .Case([](UnpackOp op) {
        return checkWholeBlocks(op, op.getType(), {1, op.getElementsPerWord()});
      })
      .Case([](tensor::ExtractSliceOp op) {
        return op.hasUnitStride() && op->getNumOperands() == 1
                   ? success()
                   : op.emitOpError("expected static offsets and strides of 1");
      })
      .Default(success());
}

LogicalResult qgemm::checkKernel(gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
  if (!schedule.isComplete())
    return kernel.emitOpError()
           << "expected a schedule with every field, but got " << schedule;
  if (schedule.getWarps() % schedule.countTeams() != 0)
    return kernel.emitOpError()
           << "expected warps that divide into " << schedule.countTeams()
           << " teams, but got " << schedule.getWarps();
  if (kernel.front().getNumArguments() != kernel.getArgumentTypes().size())
    return kernel.emitOpError("expected no workgroup or private attributions");
  WalkResult walk =
      kernel.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (op != kernel && op->hasTrait<OpTrait::IsIsolatedFromAbove>())
          return op->emitOpError("expected to be outside a kernel");
        return failure(failed(checkRegions(op)) ||
                       failed(checkTiles(op, op->getResultTypes())) ||
                       failed(checkOp(op, schedule)));
      });
  return failure(walk.wasInterrupted());
}
