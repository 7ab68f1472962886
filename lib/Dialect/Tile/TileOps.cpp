#include "qgemm/Dialect/TileOps.h"

#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Dialect/Blocks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static ParseResult parseAtom(OpAsmParser &parser, AtomAttr &attr) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (failed(parser.parseOptionalKeyword(&name)))
    return success();
  std::optional<Atom> atom = symbolizeAtom(name);
  if (!atom)
    return parser.emitError(loc)
           << "expected an atom or an operand, but got '" << name << "'";
  attr = AtomAttr::get(parser.getContext(), *atom);
  return success();
}

static void printAtom(OpAsmPrinter &printer, Operation *, AtomAttr attr) {
  if (attr)
    printer << ' ' << stringifyAtom(attr.getValue());
}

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

static LogicalResult expectElements(Operation *op, BufferType buffer,
                                    Type element) {
  if (buffer.getElementType() == element)
    return success();
  return op->emitOpError() << "expected the buffer's elements, "
                           << buffer.getElementType() << ", but got "
                           << element;
}

LogicalResult ForTilesOp::verify() {
  GroupingAttr grouping = getGroupingAttr();
  TypeRange types = getBody()->getArgumentTypes();
  if (types.size() != (grouping ? 2 + kGroupSymbols : 2) ||
      !llvm::all_of(types, [](Type type) { return type.isInteger(32); }))
    return emitOpError() << "expected the body to take an i32 row and column"
                         << (grouping
                                 ? ", and its group's start, count and number"
                                 : "");
  if (bool(grouping) != bool(getGroups()) ||
      bool(grouping) != bool(getStatus()))
    return emitOpError("expected groups, a grouping and a status, or none");
  if (grouping) {
    Type entry = getGroups().getType().getElementType();
    bool hasIndices = grouping.getKind() == GroupKind::Indices;
    uint64_t spare = grouping.getKind() == GroupKind::Offsets ? 1 : 0;
    if (getExperts() < 1 || getExperts() > GroupingAttr::kMaxGroups ||
        !(entry.isInteger(32) || (hasIndices && entry.isInteger(64))) ||
        (!hasIndices && getEntries() - getExperts() > spare))
      return emitOpError() << "expected 1 to " << GroupingAttr::kMaxGroups
                           << " groups with an integer each, but got "
                           << getExperts() << " with " << getEntries() << " of "
                           << entry;
  }
  return expectMap(*this, "the extents", getExtents(), 0, getSymbols().size(),
                   2);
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

RankedTensorType qgemm::getAsTensor(Type tile) {
  if (auto shared = dyn_cast<SharedType>(tile))
    return RankedTensorType::get({shared.getRows(), shared.getColumns()},
                                 shared.getElementType());
  return cast<RankedTensorType>(tile);
}

static LogicalResult verifyMmaPlace(Operation *op, const TensorAtom &atom,
                                    Type tile, unsigned side) {
  StringRef name = side == 0 ? "lhs" : "rhs";
  auto shared = dyn_cast<SharedType>(tile);
  if (atom.inRegisters[side] ? !isa<RankedTensorType>(tile) : !shared)
    return op->emitOpError()
           << "expected " << name << " in "
           << (atom.inRegisters[side] ? "registers" : "shared memory")
           << " for " << stringifyAtom(atom.atom) << ", but got " << tile;
  if (shared && shared.getDense())
    return op->emitOpError("expected swizzled operands, but got a dense one");
  if (shared && side == 0 && shared.getRun() != SharedType::kPlainRun)
    return op->emitOpError() << "expected lhs in plain order, but got a run of "
                             << shared.getRun();
  if (int64_t rows = getAsTensor(tile).getDimSize(0);
      rows == 0 || rows % atom.unit[side] != 0)
    return op->emitOpError() << "expected " << name << " to have a multiple of "
                             << atom.unit[side] << " rows, but got " << rows;
  return success();
}

static LogicalResult verifyMmaScales(Operation *op, const TensorAtom &atom,
                                     TypeRange scales,
                                     ArrayRef<RankedTensorType> sides) {
  if (scales.size() != (atom.takesScales() ? 2 : 0))
    return op->emitOpError()
           << "expected " << (atom.takesScales() ? "two" : "no")
           << " tiles of scales for " << stringifyAtom(atom.atom)
           << ", but got " << scales.size();
  for (auto [type, side] : llvm::zip(scales, sides)) {
    auto tile = dyn_cast<RankedTensorType>(type);
    auto first = dyn_cast<RankedTensorType>(scales.front());
    int64_t count = tile && first ? first.getDimSize(1) : 0;
    if (tile &&
        (count == 0 || count % 4 != 0 ||
         tile.getShape() != ArrayRef<int64_t>{side.getDimSize(0), count} ||
         side.getDimSize(1) % count != 0 ||
         !isScaleBlock(side.getElementType(), side.getDimSize(1) / count)))
      return op->emitOpError() << "expected whole words of scales for the "
                                  "blocks of each row of "
                               << side << ", but got " << tile;
  }
  return success();
}

LogicalResult qgemm::verifyMmaOperands(Operation *op, Atom atom, Type lhsTile,
                                       Type rhsTile, int64_t from,
                                       TypeRange scales, Type result) {
  const TensorAtom *row = findTensorAtom(atom);
  StringRef name = stringifyAtom(atom);
  if (!row)
    return op->emitOpError() << "expected a tensor-core atom, but got " << name;
  if (failed(verifyMmaPlace(op, *row, lhsTile, 0)) ||
      failed(verifyMmaPlace(op, *row, rhsTile, 1)))
    return failure();
  RankedTensorType lhs = getAsTensor(lhsTile), rhs = getAsTensor(rhsTile);
  if (!row->accepts(lhs.getElementType(), rhs.getElementType()))
    return op->emitOpError()
           << "expected operands that " << name << " multiplies, but got "
           << lhs.getElementType() << " and " << rhs.getElementType();
  if (failed(verifyMmaScales(op, *row, scales, {lhs, rhs})))
    return failure();
  if (Type sum = row->getSumType(lhs.getElementType());
      sum != getElementTypeOrSelf(result))
    return op->emitOpError() << "expected a result of " << sum << ", but got "
                             << getElementTypeOrSelf(result);
  int64_t all = lhs.getDimSize(1), depth = rhs.getDimSize(1);
  int64_t unit = row->getDepth(lhs.getElementType());
  if (row->inRegisters[0] == row->inRegisters[1] && depth != all)
    return op->emitOpError() << "expected rhs to have the " << all
                             << " columns of lhs, but got " << depth;
  if (depth == 0 || depth % unit != 0 || from < 0 || from % unit != 0 ||
      from > all - depth)
    return op->emitOpError()
           << "expected whole steps of " << unit << " within the " << all
           << " columns of lhs, but got " << depth << " from " << from;
  return success();
}

static LogicalResult expectResultShape(MmaOp op, ShapedType lhs,
                                       ShapedType rhs) {
  Extents shape = {lhs.getDimSize(0), rhs.getDimSize(0)};
  if (op.getType().getShape() == ArrayRef(shape))
    return success();
  return op.emitOpError() << "expected a result of shape " << formatShape(shape)
                          << ", but got "
                          << formatShape(op.getType().getShape());
}

static bool canWarpMultiply(Type lhs, Type rhs) {
  auto isFp8 = llvm::IsaPred<Float8E4M3FNType, Float8E5M2Type>;
  return (isFp8(lhs) && isFp8(rhs)) ||
         (lhs == rhs &&
          (lhs.isF16() || lhs.isBF16() || lhs.isSignlessInteger(8)));
}

static LogicalResult verifyWarpForm(MmaOp op) {
  for (Operation *parent = op->getParentOp(); parent;
       parent = parent->getParentOp())
    if (parent->hasAttr(ScheduleAttr::kAttrName))
      return op.emitOpError() << "expected an atom in a kernel with a "
                              << ScheduleAttr::kAttrName << ", but got none";
  for (Type type :
       {op.getLhs().getType(), op.getRhs().getType(), Type(op.getType())})
    if (auto matrix = dyn_cast<VectorType>(type);
        !matrix || matrix.getRank() != 2)
      return op.emitOpError()
             << "expected vectors of rank 2 without an atom, but got " << type;
  if (!op.getScales().empty())
    return op.emitOpError("expected no scales without an atom");
  if (op.getFrom() != 0)
    return op.emitOpError() << "expected no 'from' without an atom, but got "
                            << op.getFromAttr().getInt();
  auto lhs = cast<VectorType>(op.getLhs().getType());
  auto rhs = cast<VectorType>(op.getRhs().getType());
  if (!canWarpMultiply(lhs.getElementType(), rhs.getElementType()))
    return op.emitOpError()
           << "expected two operands of f16, of bf16, of i8, or of f8E4M3FN or "
              "f8E5M2, but got "
           << lhs.getElementType() << " and " << rhs.getElementType();
  if (Type sum = getAccumulatorType(lhs.getElementType());
      sum != op.getType().getElementType())
    return op.emitOpError() << "expected a result of " << sum << ", but got "
                            << op.getType().getElementType();
  int64_t m = lhs.getDimSize(0), n = rhs.getDimSize(0), k = lhs.getDimSize(1);
  if (rhs.getDimSize(1) != k)
    return op.emitOpError() << "expected rhs to have the " << k
                            << " columns of lhs, but got " << rhs.getDimSize(1);
  if (m % 16 != 0 || n % 8 != 0 || k % 16 != 0)
    return op.emitOpError()
           << "expected M, N and K to be multiples of 16, 8 and 16, but got "
           << m << ", " << n << " and " << k;
  return expectResultShape(op, lhs, rhs);
}

LogicalResult MmaOp::verify() {
  if (isWarpForm())
    return verifyWarpForm(*this);
  if (isa<VectorType>(getType()))
    return emitOpError() << "expected no atom for a result of " << getType()
                         << ", but got " << stringifyAtom(getAtom());
  Type lhs = getLhs().getType(), rhs = getRhs().getType();
  if (failed(verifyMmaOperands(*this, getAtom(), lhs, rhs, getFrom(),
                               getScales().getTypes(), getType())))
    return failure();
  return expectResultShape(*this, getAsTensor(lhs), getAsTensor(rhs));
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
  constexpr int64_t kMaxCount = 4096;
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

LogicalResult GatherOp::verify() {
  SharedType tile = getTile().getType();
  if (tile.getDense() || tile.getRun() != SharedType::kPlainRun ||
      tile.getRows() != getType().getDimSize(0) ||
      tile.getElementType() != getType().getElementType())
    return emitOpError() << "expected a swizzled tile in plain order, with the "
                            "rows and elements of the result, but got "
                         << tile;
  if (failed(expectMap(*this, "the columns", getColumns(), 1, 0, 1)))
    return failure();
  if (!movesBits(getColumns().getResult(0), getType().getDimSize(1),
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
