// The verifiers of the ops that multiply tiles.
#include "qgemm/Dialect/Blocks.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

RankedTensorType qgemm::getAsTensor(Type tile) {
  auto shared = dyn_cast<SharedType>(tile);
  if (!shared)
    return cast<RankedTensorType>(tile);
  Extents shape = {shared.getRows() * shared.countHolders(),
                   shared.getColumns()};
  if (shared.getTransposed())
    std::swap(shape[0], shape[1]);
  return RankedTensorType::get(shape, shared.getElementType());
}

static LogicalResult verifyMmaPlace(Operation *op, MmaAtom atom, Type tile,
                                    unsigned side) {
  StringRef name = side == 0 ? "lhs" : "rhs";
  auto shared = dyn_cast<SharedType>(tile);
  if (atom.readsShared(side) ? !shared : !isa<RankedTensorType>(tile))
    return op->emitOpError()
           << "expected " << name << " in "
           << (atom.readsShared(side) ? "shared memory" : "registers")
           << " for " << stringifyAtom(atom.getKind()) << ", but got " << tile;
  if (shared && shared.getDense())
    return op->emitOpError("expected swizzled operands, but got a dense one");
  if (shared && shared.getTransposed() &&
      !atom.readsTransposed(shared.getElementType()))
    return op->emitOpError()
           << "expected " << name << " with K last for "
           << stringifyAtom(atom.getKind()) << ", but got " << tile;
  if (shared && shared.getPaired() && (side == 0 || !atom.pairsBlocks()))
    return op->emitOpError()
           << "expected a whole " << name << " for "
           << stringifyAtom(atom.getKind()) << ", but got " << tile;
  if (shared && side == 0 && shared.getRun() != SharedType::kPlainRun)
    return op->emitOpError() << "expected lhs in plain order, but got a run of "
                             << shared.getRun();
  if (int64_t rows = getAsTensor(tile).getDimSize(0);
      rows == 0 || rows % atom.getUnit()[side] != 0)
    return op->emitOpError()
           << "expected " << name << " to have a multiple of "
           << atom.getUnit()[side] << " rows, but got " << rows;
  return success();
}

static LogicalResult verifyMmaScales(Operation *op, MmaAtom atom,
                                     TypeRange scales,
                                     ArrayRef<RankedTensorType> sides) {
  if (scales.size() != (atom.takesScales() ? 2 : 0))
    return op->emitOpError()
           << "expected " << (atom.takesScales() ? "two" : "no")
           << " tiles of scales for " << stringifyAtom(atom.getKind())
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

LogicalResult qgemm::verifyMmaOperands(Operation *op, MmaAtom atom,
                                       Type lhsTile, Type rhsTile, int64_t from,
                                       TypeRange scales, Type given) {
  StringRef name = stringifyAtom(atom.getKind());
  if (atom.isElementwise())
    return op->emitOpError() << "expected a tensor-core atom, but got " << name;
  if (failed(verifyMmaPlace(op, atom, lhsTile, 0)) ||
      failed(verifyMmaPlace(op, atom, rhsTile, 1)))
    return failure();
  RankedTensorType lhs = getAsTensor(lhsTile), rhs = getAsTensor(rhsTile);
  if (!atom.accepts(lhs.getElementType(), rhs.getElementType()))
    return op->emitOpError()
           << "expected operands that " << name << " multiplies, but got "
           << lhs.getElementType() << " and " << rhs.getElementType();
  if (failed(verifyMmaScales(op, atom, scales, {lhs, rhs})))
    return failure();
  if (Type sum = atom.getSumType(lhs.getElementType()); sum != given)
    return op->emitOpError()
           << "expected a result of " << sum << ", but got " << given;
  int64_t all = lhs.getDimSize(1), depth = rhs.getDimSize(1);
  int64_t unit = atom.getDepth(lhs.getElementType());
  if (atom.readsShared(0) == atom.readsShared(1) && depth != all)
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
    if (parent->hasAttr(kWarpsAttr))
      return op.emitOpError() << "expected an atom in a kernel with "
                              << kWarpsAttr << ", but got none";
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
                         << ", but got "
                         << stringifyAtom(getAtomAttr().getKind());
  Type lhs = getLhs().getType(), rhs = getRhs().getType();
  if (failed(verifyMmaOperands(*this, getAtomAttr(), lhs, rhs, getFrom(),
                               getScales().getTypes(),
                               getType().getElementType())))
    return failure();
  return expectResultShape(*this, getAsTensor(lhs), getAsTensor(rhs));
}

/// Whether the extents of `tile` divide those of `whole`.
static bool isCoarser(Type tile, ShapedType whole) {
  auto type = dyn_cast<RankedTensorType>(tile);
  return type && type.getNumElements() > 0 &&
         whole.getDimSize(0) % type.getDimSize(0) == 0 &&
         whole.getDimSize(1) % type.getDimSize(1) == 0;
}

LogicalResult AccumulateOp::verify() {
  MmaAtom atom = getAtom();
  std::array<SmallVector<Value>, 2> factors = {
      {{getLhsScales()}, {getRhsScales(), getRhsOffsets()}}};
  for (SmallVector<Value> &side : factors)
    llvm::erase(side, Value());
  bool hasFactors = !factors[0].empty() || !factors[1].empty();
  bool isFloat = getType().getElementType().isF32();
  if (getStrict() && !(atom.isElementwise() && isFloat))
    return emitOpError("expected an elementwise atom and f32 with 'strict'");
  if (atom.isElementwise()) {
    for (Type type : {getLhs().getType(), getRhs().getType()})
      if (!isCoarser(type, getType()) ||
          getElementTypeOrSelf(type) != getType().getElementType())
        return emitOpError() << "expected operands that broadcast to "
                             << getType() << ", but got " << type;
    if (hasFactors || getPromote() || getFrom() != 0 || getDepth() != 1)
      return emitOpError("expected one column and no factors");
    return success();
  }
  RankedTensorType lhs = getAsTensor(getLhs().getType()),
                   rhs = getAsTensor(getRhs().getType());
  auto all = uint64_t(lhs.getDimSize(1));
  uint64_t group = getPromote() ? getPromote() : getDepth();
  if (lhs.getDimSize(0) != getType().getDimSize(0) ||
      rhs.getDimSize(0) != getType().getDimSize(1) ||
      uint64_t(rhs.getDimSize(1)) != all || getFrom() + getDepth() > all ||
      getFrom() % group != 0 || getDepth() % group != 0 ||
      ((atom.readsShared(1) || atom.takesScales()) && group != all))
    return emitOpError() << "expected whole sums of " << group
                         << " columns of operands that give " << getType()
                         << ", but got " << lhs << " and " << rhs;
  if (atom.takesScales() ? getPromote() || getRhsOffsets()
      : getPromote()     ? !isFloat || (getRhsOffsets() && atom.readsShared(1))
                         : hasFactors)
    return emitOpError(
        "expected the factors that its atom and 'promote' allow");
  for (unsigned side = 0; getPromote() && side < 2; ++side)
    for (Type type : ValueRange(factors[side]).getTypes())
      if (auto tile = cast<ShapedType>(type);
          !tile.getElementType().isF32() || tile.getNumElements() == 0 ||
          (atom.readsShared(side) && group == all
               ? !isCoarser(type, getType())
               : getType().getDimSize(side) % tile.getDimSize(0) != 0))
        return emitOpError() << "expected factors of f32 that broadcast to "
                             << getType() << ", but got " << type;
  return success();
}
