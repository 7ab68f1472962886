#include "TileBuilder.h"
#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLACEOPERANDSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Null if no tensor map can bring the tile of `op`.
GatherOp readThroughShared(LoadOp op, unsigned side, bool multicast) {
  BufferType buffer = op.getBuffer().getType();
  if (op.getOffsets() || op.getStep()[0] != 1 ||
      !isa<BlockArgument>(op.getBuffer()) ||
      !getConstant(op.getLimits().getResult(1)) ||
      buffer.getAlignment() < kVectorBytes)
    return {};
  Type element = buffer.getElementType();
  int64_t rows = op.getType().getDimSize(0), step = op.getStep()[1];
  int64_t depth = op.getType().getDimSize(1) * step;
  AffineExpr allRows = op.getLimits().getResult(0);
  std::optional<StepWindow> window =
      describeSteps(op.getMap().getResult(0), allRows,
                    getConstant(op.getLimits().getResult(1)).value_or(1), depth,
                    getStorageBytes(element));
  if (!window || rows % window->rowMultiple != 0 ||
      !SharedType::canHaveHeight(rows))
    return {};

  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineExpr at = b.getAffineDimExpr(0);
  Value column = buildAffineI32(
      b, b.getLoc(), at.floorDiv(depth) * window->columns, op.getColumn(), {});
  unsigned symbols = op.getSymbols().size();
  Value staged = StageOp::create(
      b,
      SharedType::get(b.getContext(), rows, window->columns, element,
                      SharedType::kPlainRun, /*dense=*/false),
      op.getBuffer(), op.getRow(), column, op.getSymbols(),
      AffineMap::get(2, symbols, window->offset),
      AffineMap::get(0, symbols,
                     {allRows, b.getAffineConstantExpr(window->extent)},
                     b.getContext()),
      side == 1 && multicast);
  return GatherOp::create(
      b, op.getType(), staged,
      AffineMap::get(1, 0, window->column.replace(at, at * step)));
}

void stageLoads(scf::ForOp loop, bool multicast) {
  for (LoadOp op : llvm::to_vector(loop.getOps<LoadOp>())) {
    std::optional<uint64_t> side = op.getSide();
    GatherOp gather =
        side ? readThroughShared(op, *side, multicast) : GatherOp();
    if (!gather)
      continue;
    op.replaceAllUsesWith(gather.getResult());
    op.erase();
    // Elements that are read as they are stored are zero past K already.
    for (Operation *user : llvm::to_vector(gather->getUsers()))
      if (isa<arith::SelectOp>(user) && user->hasAttr(kClearsTailAttr) &&
          gather.getColumns().isIdentity() &&
          gather.getType() == user->getResultTypes()[0])
        user->replaceAllUsesWith(gather);
  }
}

LogicalResult placeOperands(gpu::GPUFuncOp kernel) {
  bool stages = takeDecision(kernel, Decision::StageOperands);
  bool isLate = takeDecision(kernel, Decision::LateOperands);
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    scf::ForOp loop = findKLoop(tiles);
    if (loop && stages)
      stageLoads(loop, tiles.getDealing().multicast > 1);
    if (loop && isLate)
      loop->setAttr(kLateOperandsAttr, UnitAttr::get(kernel.getContext()));
  }
  kernel.walk([](arith::SelectOp op) { op->removeAttr(kClearsTailAttr); });
  if (stages)
    removeRedundantOps(kernel);
  return success();
}

struct PlaceOperands : qgemm::impl::PlaceOperandsPassBase<PlaceOperands> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), placeOperands)))
      signalPassFailure();
  }
};

} // namespace
