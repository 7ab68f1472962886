#include "CopiesOut.h"

#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

/// A thread's groups of copies are its own, so one thread starts and awaits
/// all.
static void lower(CopyOutBoxOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Location loc = op.getLoc();
  SharedType tile = op.getTile().getType();
  enterIf(b, buildIsFirstThread(b));
  Value source = castToPointer(b, loc, op.getTile());
  SmallVector<Value> coordinates = op.getCoordinates();
  for (int64_t panel = 0; panel < tile.countPanels(); ++panel) {
    coordinates.front() = arith::AddIOp::create(
        b, op.getCoordinates().front(),
        buildI32(b, loc, panel * tile.getColumns() / tile.countPanels()));
    NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
        b, castToPointer(b, loc, op.getTarget()),
        buildByteOffset(
            b, loc, source,
            buildI32(b, loc, tile.locate(0, panel * tile.getPanelBytes()))),
        coordinates, /*l2CacheHint=*/Value(), NVVM::TMAStoreMode::TILE,
        /*predicate=*/Value());
  }
  NVVM::CpAsyncBulkCommitGroupOp::create(b);
  op.erase();
}

static void lower(CopyOutWaitOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  enterIf(b, buildIsFirstThread(b));
  NVVM::CpAsyncBulkWaitGroupOp::create(b, op.getPending(), b.getUnitAttr());
  op.erase();
}

LogicalResult qgemm::lowerCopiesOut(gpu::GPUFuncOp kernel) {
  for (CopyOutBoxOp op : collectOps<CopyOutBoxOp>(kernel))
    lower(op);
  for (CopyOutWaitOp op : collectOps<CopyOutWaitOp>(kernel))
    lower(op);
  for (LocalAllocOp op : collectOps<LocalAllocOp>(kernel)) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    if (failed(replaceCasts(
            op, ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                  op.getType().getBytes(), kSwizzleAlignment))))
      return failure();
    op.erase();
  }
  return success();
}
