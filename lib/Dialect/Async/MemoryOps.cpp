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
  if (!tile.getDense() && tile.getRun() == SharedType::kPlainRun &&
      tile.getElementType() == element)
    return success();
  return op->emitOpError() << "expected a swizzled tile of " << element
                           << " in plain order, but got " << tile;
}

LogicalResult LocalStoreOp::verify() {
  RankedTensorType value = getValue().getType();
  if (value.getShape() != getAsTensor(getTile().getType()).getShape())
    return emitOpError() << "expected a tile of the shape of " << value
                         << ", but got " << getTile().getType();
  return expectPlain(*this, getTile().getType(), value.getElementType());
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
