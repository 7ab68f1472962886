#include "qgemm/Dialect/MemoryOps.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/MemoryOps.cpp.inc"

void QGemmDialect::registerMemoryOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/MemoryOps.cpp.inc"
      >();
}

static LogicalResult expectPlain(Operation *op, SharedType tile, Type element) {
  if (!tile.getDense() && !tile.isShort() && !tile.getPackedBits() &&
      tile.getRun() == SharedType::kPlainRun &&
      tile.getElementType() == element)
    return success();
  return op->emitOpError() << "expected a swizzled tile of " << element
                           << " in plain order, but got " << tile;
}

static LogicalResult expectRoom(Operation *op, RankedTensorType value,
                                SharedType tile) {
  if (value.getShape() != ArrayRef<int64_t>{tile.getRows(), tile.getColumns()})
    return op->emitOpError() << "expected a tile of the shape of " << value
                             << ", but got " << tile;
  return expectPlain(op, tile, value.getElementType());
}

LogicalResult LocalStoreOp::verify() {
  return expectRoom(*this, getValue().getType(), getTile().getType());
}

LogicalResult ShareOp::verify() {
  return expectRoom(*this, getValue().getType(), getType());
}

LogicalResult CopyOutOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  return expectPlain(*this, getTile().getType(),
                     getBuffer().getType().getElementType());
}

LogicalResult CopyOutBoxOp::verify() {
  return verifyCoordinates(*this, getCoordinates());
}
