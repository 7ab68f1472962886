#include "qgemm/Dialect/TileOps.h"

#include "qgemm/Dialect/Blocks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/TileOps.cpp.inc"

void QGemmDialect::registerTileOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/TileOps.cpp.inc"
      >();
}

/// No memory is nearly as large, and passes may still scale such a number.
static LogicalResult expectSmallConstants(Operation *op, StringRef name,
                                          AffineMap map) {
  constexpr int64_t kLimit = int64_t{1} << 52;
  bool isSmall = true;
  for (AffineExpr result : map.getResults())
    result.walk([&](AffineExpr part) {
      if (auto constant = dyn_cast<AffineConstantExpr>(part))
        isSmall &=
            constant.getValue() <= kLimit && constant.getValue() >= -kLimit;
    });
  // An index is a value of the program, and no address.
  if (isSmall || isa<IndexOp>(op))
    return success();
  return op->emitOpError() << "expected " << name
                           << " to have constants of at most 2^52, but got "
                           << AffineMapAttr::get(map);
}

static LogicalResult expectMap(Operation *op, StringRef name, AffineMap map,
                               unsigned dims, size_t symbols,
                               unsigned results) {
  if (map.getNumDims() == dims && map.getNumSymbols() == symbols &&
      map.getNumResults() == results)
    return expectSmallConstants(op, name, map);
  return op->emitOpError() << "expected " << name << " to have " << dims
                           << " dimensions, " << symbols << " symbols and "
                           << results << " results, but got "
                           << AffineMapAttr::get(map);
}

LogicalResult qgemm::verifyWindow(Operation *op, ValueRange symbols,
                                  AffineMap map, AffineMap limits) {
  return failure(
      failed(expectMap(op, "the map", map, 2, symbols.size(), 1)) ||
      failed(expectMap(op, "the limits", limits, 0, symbols.size(), 2)));
}

LogicalResult qgemm::verifyCoordinates(Operation *op, ValueRange coordinates) {
  if (!coordinates.empty() && coordinates.size() <= 5)
    return success();
  return op->emitOpError() << "expected 1 to 5 coordinates, but got "
                           << coordinates.size();
}

static LogicalResult expectElements(Operation *op, BufferType buffer,
                                    Type element) {
  if (buffer.getElementType() == element)
    return success();
  return op->emitOpError() << "expected the buffer's elements, "
                           << buffer.getElementType() << ", but got "
                           << element;
}

LogicalResult ForTilesOp::verify() {
  // The steps of two waves of tiles are counted in 32 bits.
  constexpr int64_t kMaxTileExtent = 1 << 15, kMaxSteps = 1 << 21;
  bool hasGroups = getDistribution().hasGroups();
  TypeRange types = getBody()->getArgumentTypes();
  if (types.size() != 2 + (hasGroups ? kGroupSymbols : 0) +
                          (getSteps() ? kShareArguments : 0) ||
      !llvm::all_of(types, [](Type type) { return type.isInteger(32); }))
    return emitOpError()
           << "expected the body to take an i32 row and column"
           << (hasGroups ? ", and its group's start, count and number" : "")
           << (getSteps() ? ", and its begin, end, place and sharers" : "");
  if (*llvm::max_element(getShape()) > kMaxTileExtent ||
      getShape()[1] % getParts() != 0)
    return emitOpError() << "expected a shape of up to " << kMaxTileExtent
                         << " that divides into " << getParts()
                         << " parts, but got " << formatShape(getShape());
  if (getSteps() && (!getDealing().scope || getSteps() > kMaxSteps))
    return emitOpError() << "expected steps, at most " << kMaxSteps
                         << ", only where blocks share tiles";
  if (failed(getDistribution().verifyLoop(*this)) ||
      failed(expectMap(*this, "the extents", getExtents(), 0,
                       getSymbols().size(), 2)))
    return failure();
  if (Dealing dealing = getDealing();
      dealing.band == 1 && !countTiles()[1].isMultipleOf(dealing.multicast))
    return emitOpError() << "expected columns of tiles that clusters of "
                         << dealing.multicast << " divide";
  return success();
}

std::array<AffineExpr, 2> ForTilesOp::countTiles() {
  int64_t multicast = std::min(getDealing().multicast, getDealing().band);
  return {getExtents().getResult(0).ceilDiv(getShape()[0] * multicast) *
              multicast,
          getExtents().getResult(1).ceilDiv(getShape()[1])};
}

Share ForTilesOp::getShare() {
  if (!getSteps())
    return {};
  ValueRange last = getBody()->getArguments().take_back(kShareArguments);
  return {Value(), last[0], last[1], last[2], last[3]};
}

LogicalResult CombineOp::verify() {
  if (getValues().empty() ||
      !llvm::equal(getValues().getTypes(), getBody()->getArgumentTypes()))
    return emitOpError("expected tiles, and a body that takes their types");
  if (getCombiner() != Combiner::Add &&
      llvm::any_of(getValues(), [](Value tile) {
        return getElementTypeOrSelf(tile).isInteger();
      }))
    return emitOpError("expected integers only to be added");
  auto tiles = (*this)->getParentOfType<ForTilesOp>();
  if (getScope() != Scope::Warps &&
      !(tiles && tiles.getSteps() && tiles.getDealing().scope == getScope()))
    return emitOpError() << "expected to be in a tile that blocks of a "
                         << stringifyScope(getScope()) << " share";
  bool isGrid = getScope() == Scope::Grid;
  if (bool(getPartials()) != isGrid || bool(getCounters()) != isGrid)
    return emitOpError(
        "expected partials and counters for a grid, and only then");
  return success();
}

static LogicalResult verifyOffsets(Operation *op, Value offsets,
                                   ShapedType tile) {
  if (!offsets)
    return success();
  auto type = cast<ShapedType>(offsets.getType());
  for (auto [coarse, fine] : llvm::zip(type.getShape(), tile.getShape()))
    if (coarse == 0 || fine % coarse != 0)
      return op->emitOpError() << "expected offsets for whole blocks of "
                               << tile << ", but got " << type;
  return success();
}

LogicalResult ReportOp::verify() {
  return expectElements(*this, getStatus().getType(), getCodeAttr().getType());
}

LogicalResult LoadOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())) ||
      failed(verifyOffsets(*this, getOffsets(), getType())))
    return failure();
  return expectElements(*this, getBuffer().getType(),
                        getType().getElementType());
}

LogicalResult StoreOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())) ||
      failed(verifyOffsets(*this, getOffsets(), getValue().getType())))
    return failure();
  return expectElements(*this, getBuffer().getType(),
                        getValue().getType().getElementType());
}

LogicalResult IndexOp::verify() {
  return expectMap(*this, "the map", getMap(), 2, getSymbols().size(), 1);
}

LogicalResult StageOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  Type stored = getBuffer().getType().getElementType();
  if (getType().getDense() ||
      getStorageBytes(stored) != getStorageBytes(getType().getElementType()))
    return emitOpError() << "expected a swizzled tile of elements as wide as "
                         << stored << ", but got " << getType();
  return success();
}

int64_t qgemm::evaluateAt(AffineExpr expr, ArrayRef<int64_t> dims) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  int64_t lhs = evaluateAt(binary.getLHS(), dims);
  int64_t rhs = evaluateAt(binary.getRHS(), dims);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return llvm::mod(lhs, rhs);
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(lhs, rhs);
  default:
    return llvm::divideCeilSigned(lhs, rhs);
  }
}

bool qgemm::canEvaluate(AffineExpr expr) {
  bool isPlain = true;
  expr.walk([&](AffineExpr part) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(part);
    if (binary && part.getKind() != AffineExprKind::Add &&
        part.getKind() != AffineExprKind::Mul) {
      auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
      isPlain &= divisor && divisor.getValue() > 0;
    }
    isPlain &= !isa<AffineSymbolExpr>(part);
  });
  return isPlain;
}

bool qgemm::movesBits(AffineExpr expr, int64_t count, int64_t limit) {
  // A single row may stand for all of the largest tile.
  constexpr int64_t kMaxCount = 256 * 256;
  if (!llvm::isPowerOf2_64(count) || count > kMaxCount || !canEvaluate(expr))
    return false;
  SmallVector<int64_t> values = {0};
  for (int64_t bit = 1; bit < count; bit *= 2) {
    int64_t moved = evaluateAt(expr, bit);
    if (moved < 0 || (moved & (moved - 1)) || (moved & values.back()))
      return false;
    for (int64_t lower = 0; lower < bit; ++lower)
      values.push_back(values[lower] | moved);
  }
  return values.back() < limit &&
         llvm::all_of(
             llvm::seq(count),
             [&](int64_t at) { return evaluateAt(expr, at) == values[at]; });
}

bool qgemm::movesBits(AffineExpr expr, Extents counts, int64_t limit) {
  if (counts[0] < 1 || counts[0] > kMaxExtent || counts[1] > kMaxExtent)
    return false;
  AffineExpr both = getAffineDimExpr(0, expr.getContext());
  if (counts[1] > 1)
    expr = expr.replaceDims({both % counts[0], both.floorDiv(counts[0])});
  return movesBits(expr, counts[0] * counts[1], limit);
}

LogicalResult GatherOp::verify() {
  SharedType tile = getTile().getType();
  int64_t band = getType().getDimSize(0) / tile.getRows();
  if (tile.getDense() || tile.getPackedBits() ||
      tile.getRun() != SharedType::kPlainRun || !llvm::isPowerOf2_64(band) ||
      tile.getRows() * band != getType().getDimSize(0) ||
      tile.getElementType() != getType().getElementType())
    return emitOpError() << "expected a swizzled tile in plain order, with the "
                            "rows and elements of the result, but got "
                         << tile;
  if (failed(expectMap(*this, "the columns", getColumns(), band > 1 ? 2 : 1, 0,
                       1)))
    return failure();
  if (!movesBits(getColumns().getResult(0), {getType().getDimSize(1), band},
                 tile.getColumns()))
    return emitOpError() << "expected a map that moves bits and stays below "
                         << tile.getColumns() << ", but got "
                         << getColumnsAttr();
  return success();
}

LogicalResult ColumnOp::verify() {
  RankedTensorType source = getSource().getType();
  if (getNumber() >= uint64_t(source.getDimSize(1)))
    return emitOpError() << "expected a column below " << source.getDimSize(1)
                         << ", but got " << getNumber();
  if (getType().getNumElements() != source.getDimSize(0) ||
      !llvm::is_contained(getType().getShape(), 1))
    return emitOpError() << "expected a row or a column of "
                         << source.getDimSize(0) << " elements, but got "
                         << getType();
  return success();
}

LogicalResult ConstantBufferOp::verify() {
  Type element = getValue().getElementType();
  if (!isa<DenseIntOrFPElementsAttr>(getValue()) ||
      !element.isIntOrIndexOrFloat() || getStorageBytes(element) > 8)
    return emitOpError("expected dense integers or floats of at most 64 bits");
  // A few characters could otherwise ask for any amount of memory.
  constexpr int64_t kMaxRepeats = 1 << 16;
  if (getValue().isSplat() && getValue().size() > kMaxRepeats)
    return emitOpError() << "expected one value at most " << kMaxRepeats
                         << " times, but got " << getValue().getType();
  return expectElements(*this, getType(), getStorageType(element));
}
