#include "qgemm/Dialect/AsyncOps.h"

#include "qgemm/Dialect/Atoms.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/AsyncOps.cpp.inc"

void QGemmDialect::registerAsyncOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/AsyncOps.cpp.inc"
      >();
}

Filler qgemm::getFiller(Value ring) {
  auto create = ring.getDefiningOp<RingCreateOp>();
  return create ? create.getFiller() : Filler::Engine;
}

static LogicalResult expectTile(Operation *op, RingType ring, uint64_t tile) {
  if (tile < ring.getTiles().size())
    return success();
  return op->emitOpError() << "expected a tile number below "
                           << ring.getTiles().size() << ", but got " << tile;
}

LogicalResult CopyOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  return expectTile(*this, getRing().getType(), getTile());
}

LogicalResult CopyBoxOp::verify() {
  if (getCoordinates().empty() || getCoordinates().size() > 5)
    return emitOpError() << "expected 1 to 5 coordinates, but got "
                         << getCoordinates().size();
  if (failed(expectTile(*this, getRing().getType(), getTile())))
    return failure();
  uint64_t panels = getRing().getType().getTiles()[getTile()].countPanels();
  if (getEdge() && !getMissing())
    return emitOpError("expected 'missing' rows for the 'edge', but got none");
  if (getPanel() >= panels)
    return emitOpError() << "expected a panel below " << panels << ", but got "
                         << getPanel();
  return success();
}

LogicalResult RingSlotOp::verify() {
  if (failed(expectTile(*this, getRing().getType(), getTile())))
    return failure();
  SharedType expected = getRing().getType().getTiles()[getTile()];
  if (getType() != expected)
    return emitOpError() << "expected " << expected << ", but got "
                         << getType();
  return success();
}

static LogicalResult expectDense(Operation *op, SharedType tile, Type element) {
  if (tile.getDense() && tile.getElementType() == element)
    return success();
  return op->emitOpError() << "expected a dense tile of " << element
                           << ", but got " << tile;
}

LogicalResult CopyElementsOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  return expectDense(*this, getTile().getType(),
                     getBuffer().getType().getElementType());
}

LogicalResult ReadOp::verify() {
  SharedType tile = getTile().getType();
  if (getType().getNumElements() != tile.getRows() ||
      !llvm::is_contained(getType().getShape(), 1))
    return emitOpError() << "expected a row or a column of " << tile.getRows()
                         << " elements, but got " << getType();
  return expectDense(*this, tile, getType().getElementType());
}

LogicalResult MmaStartOp::verify() {
  const TensorAtom *atom = findTensorAtom(getAtom());
  if (atom && !atom->isAsync())
    return emitOpError() << "expected an asynchronous atom, but got "
                         << stringifyAtom(getAtom());
  Type rhs = getRhs().getType();
  // Words say nothing of their tile, so the narrowest one stands in.
  if (SharedType lhs = getLhs().getType(); atom && isa<VectorType>(rhs))
    rhs = RankedTensorType::get(
        {atom->unit[1], atom->getDepth(lhs.getElementType())},
        lhs.getElementType());
  return verifyMmaOperands(*this, getAtom(), getLhs().getType(), rhs, getFrom(),
                           getScales().getTypes(), getType());
}
