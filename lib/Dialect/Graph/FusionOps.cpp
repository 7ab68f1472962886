#include "qgemm/Dialect/FusionOps.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/FusionOps.cpp.inc"

void QGemmDialect::registerFusionOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/FusionOps.cpp.inc"
      >();
}

LogicalResult FusionOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getValues().empty() ||
      !llvm::equal(yield.getValues().getTypes(), getResultTypes()))
    return emitOpError("expected the body to yield one value per result, of "
                       "the result's type");
  // What an op's body takes from around it is read as a scalar.
  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    if (op->getBlock() == getBody() ||
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
      return WalkResult::advance();
    return op->emitOpError("expected scalars in the body of a fused op");
  });
  return failure(walk.wasInterrupted());
}

bool ProductOp::promotesEachStep() {
  auto lhs = cast<ShapedType>(getLhs().getType());
  int64_t limit = getType().getElementType().isF32()
                      ? getMmaAtom().getPromotionDepth(lhs.getElementType())
                      : 0;
  return (!getBlock() &&
          (getLhsScales() || getRhsScales() || getRhsOffsets())) ||
         (limit && (lhs.isDynamicDim(1) || lhs.getDimSize(1) > limit));
}

Type ProductOp::getPackedCodes(unsigned side) {
  return (side == 0 ? getLhsCodes() : getRhsCodes()).value_or(Type());
}

Type ProductOp::getCodeType(unsigned side) {
  Type packed = getPackedCodes(side);
  return packed ? packed : getElementTypeOrSelf(getOperand(side));
}

AffineExpr ProductOp::countCodes(unsigned side, AffineExpr columns) {
  Type packed = getPackedCodes(side);
  return packed ? (columns * 8).floorDiv(packed.getIntOrFloatBitWidth())
                : columns;
}

Type ProductOp::getSumType() { return getMmaAtom().getSumType(getCodeType(0)); }

SmallVector<Value, 2> ProductOp::getFactors(unsigned side) {
  SmallVector<Value, 2> factors = {getLhsScales()};
  if (side == 1)
    factors = {getRhsScales(), getRhsOffsets()};
  llvm::erase(factors, Value());
  return factors;
}

static LogicalResult verifyCodes(ProductOp op, MmaAtom atom, unsigned side) {
  auto operand = cast<ShapedType>(op.getOperand(side).getType());
  Type packed = op.getPackedCodes(side);
  if (!packed)
    return isNarrowFloat(operand.getElementType())
               ? op.emitOpError() << "expected narrow codes to be packed in "
                                     "bytes, but got "
                                  << operand
               : success();
  int64_t bytes = operand.getRank() > 0 ? operand.getShape().back() : 0;
  if (!isNarrowFloat(packed) || !atom.readsShared(side) ||
      (side == 1 && op.getDecodes()) ||
      !operand.getElementType().isInteger(8) || bytes < 1 ||
      bytes > kMaxExtent ||
      bytes % (kPaddedCodes * packed.getIntOrFloatBitWidth() / 8) != 0)
    return op.emitOpError()
           << "expected stored bytes with a multiple of " << kPaddedCodes
           << " codes of FP4 or FP6 in each row, but got " << packed << " in "
           << operand;
  return success();
}

/// That of an operand, with K in codes.
static SmallVector<int64_t> getCodeShape(ProductOp op, unsigned side) {
  SmallVector<int64_t> shape(
      cast<ShapedType>(op.getOperand(side).getType()).getShape());
  if (Type packed = op.getPackedCodes(side))
    shape.back() = shape.back() * 8 / packed.getIntOrFloatBitWidth();
  return shape;
}

static LogicalResult verifyGroupsAndShapes(ProductOp op) {
  GroupingAttr grouping = op.getGroupingAttr();
  if (bool(grouping) != bool(op.getGroups()))
    return op.emitOpError("expected both groups and a grouping, or neither");
  int64_t rank = grouping ? 3 : 2;
  SmallVector<Value> weights = op.getFactors(1);
  weights.push_back(op.getRhs());
  for (Value value : weights)
    if (cast<ShapedType>(value.getType()).getRank() != rank)
      return op.emitOpError() << "expected rhs and its factors of rank " << rank
                              << ", but got " << value.getType();
  auto repeat = int64_t(op.getRepeat());
  bool hasIndices = grouping && grouping.getKind() == GroupKind::Indices;
  if (repeat < 1 || repeat > (hasIndices ? kMaxExtent : 1))
    return op.emitOpError() << "expected rows that only repeat under indices, "
                               "but got a repeat of "
                            << repeat;
  SmallVector<int64_t> lhs = getCodeShape(op, 0), rhs = getCodeShape(op, 1);
  if (repeat > 1)
    lhs[0] = ShapedType::kDynamic;
  SmallVector<int64_t, 2> rows(grouping ? grouping.getRowRank() : 1,
                               ShapedType::kDynamic);
  return failure(
      (grouping && failed(verifyGroups(op, grouping, op.getGroups().getType(),
                                       rhs[0], rows))) ||
      failed(verifyProductShapes(op, lhs, ArrayRef(rhs).take_back(2),
                                 op.getType().getShape())));
}

static LogicalResult verifyScales(ProductOp op, MmaAtom atom) {
  auto isBits = [](Value scales) {
    return scales && getElementTypeOrSelf(scales).isInteger();
  };
  if (!atom.takesScales())
    return op.getBlock() || isBits(op.getLhsScales()) ||
                   isBits(op.getRhsScales())
               ? op.emitOpError() << "expected scales of f32 and no block for "
                                  << stringifyAtom(op.getAtom())
               : success();
  Type element = op.getCodeType(0);
  if (!isBits(op.getLhsScales()) || !isBits(op.getRhsScales()) ||
      op.getRhsOffsets() || !op.getType().getElementType().isF32() ||
      !isScaleBlock(element, int64_t(op.getBlock())) ||
      op.getDepth() != uint64_t(atom.getMaxDepth(element)))
    return op.emitOpError()
           << "expected scales of i8 on both sides, a block of "
           << (element.isInteger() ? "8 or 16" : "32") << ", a depth of "
           << atom.getMaxDepth(element) << " and a result of f32 for "
           << stringifyAtom(op.getAtom());
  return success();
}

LogicalResult ProductOp::verify() {
  MmaAtom atom = getMmaAtom();
  if (!atom)
    return emitOpError("expected a context with qgemm's atoms");
  auto lhs = cast<ShapedType>(getLhs().getType());
  auto rhs = cast<ShapedType>(getRhs().getType());
  if (failed(verifyCodes(*this, atom, 0)) ||
      failed(verifyCodes(*this, atom, 1)) ||
      failed(verifyGroupsAndShapes(*this)))
    return failure();
  Type element = getCodeType(0), sum = getType().getElementType();
  if (sum.isInteger() && (!element.isInteger() || promotesEachStep()))
    return emitOpError("expected integers and no scales for a result of i32");
  if (failed(verifyScales(*this, atom)))
    return failure();
  if (getStrict() && (!atom.isElementwise() || !sum.isF32()))
    return emitOpError("expected fma and a result of f32 with 'strict'");
  if (getDecodes() && atom.getSumStorage() != Storage::Tensor)
    return emitOpError("expected sums in tensor memory with 'decodes'");
  if (atom.isElementwise()) {
    if (element != sum || rhs.getElementType() != sum || getDepth() != 1 ||
        promotesEachStep())
      return emitOpError() << "expected " << sum
                           << " operands, depth 1 and no scales for fma";
    return success();
  }
  if (!atom.accepts(element, getCodeType(1)))
    return emitOpError() << "expected operands that "
                         << stringifyAtom(getAtom()) << " multiplies, but got "
                         << element << " and " << getCodeType(1);
  if (lhs.getDimSize(1) == 0)
    return emitOpError("expected a K of 1 or more");
  if (lhs.isDynamicDim(1) &&
      (atom.takesScales() || atom.getSumStorage() == Storage::Tensor))
    return emitOpError() << "expected a static K for "
                         << stringifyAtom(getAtom());
  if (getRhsOffsets() && atom.readsShared(1))
    return emitOpError() << "expected no offsets for "
                         << stringifyAtom(getAtom());
  int64_t most =
      atom.getMaxDepth(element) * (getDecodes() && promotesEachStep() ? 2 : 1);
  if (!llvm::isPowerOf2_64(getDepth()) ||
      getDepth() < uint64_t(atom.getDepth(element)) ||
      getDepth() > uint64_t(most))
    return emitOpError() << "expected a step of a power of two from "
                         << atom.getDepth(element) << " to " << most
                         << " elements, but got " << getDepth();
  return success();
}
