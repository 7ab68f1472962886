#include "qgemm/Dialect/MemoryOps.h"

#include "qgemm/Dialect/Blocks.h"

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

LogicalResult LocalBufferOp::verify() {
  constexpr int64_t kMaxBytes = 1 << 24;
  if (getPitch() < getLength() || getBytes() > kMaxBytes)
    return emitOpError() << "expected a pitch of at least the length "
                         << getLength() << " and at most " << kMaxBytes
                         << " bytes, but got " << getPitch() << " and "
                         << getBytes();
  for (Operation *user : getResult().getUsers())
    if (!isa<LoadOp, StoreOp>(user) &&
        !(isa<ForTilesOp>(user) &&
          cast<ForTilesOp>(user).getStatus() != getResult()))
      return user->emitOpError("expected a buffer in global memory");
  return success();
}

LogicalResult PrologueOp::verify() {
  constexpr int64_t kMaxExtent = 1 << 15;
  if (llvm::all_of(getShape(), [](int64_t extent) {
        return llvm::isPowerOf2_64(extent) && extent <= kMaxExtent;
      }))
    return success();
  return emitOpError() << "expected a shape of powers of two up to "
                       << kMaxExtent << ", but got " << formatShape(getShape());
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
