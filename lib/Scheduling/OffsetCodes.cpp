#include "OffsetCodes.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/QuantOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr unsigned kMaxCodeBits = 8;
static constexpr unsigned kSumBits = 32;

unsigned Element::getWidth() const {
  return getElementTypeOrSelf(source).getIntOrFloatBitWidth();
}

static std::pair<int64_t, int64_t> getRange(Element element) {
  if (!element)
    return {0, 0};
  unsigned width = element.getWidth();
  if (APInt value; matchPattern(element.source, m_ConstantInt(&value))) {
    int64_t number = value.getSExtValue();
    if (element.isUnsigned && number < 0)
      number += int64_t{1} << width;
    return {number, number};
  }
  if (element.isUnsigned)
    return {0, llvm::maxUIntN(width)};
  return {llvm::minIntN(width), llvm::maxIntN(width)};
}

int64_t OffsetCodes::getMaxMagnitude() const {
  auto [least, greatest] = getRange(codes);
  auto [leastZero, greatestZero] = getRange(zero);
  return std::max(greatest - leastZero, greatestZero - least);
}

// While a match runs, an Element may also be a value in a linalg body. Its map
// then gives the loops.

static bool isInBody(Value value) {
  return isa<linalg::LinalgOp>(value.getParentRegion()->getParentOp());
}

/// Where `element` finds the entry of its block in `perBlock`.
static Element readBlock(Element element, Value perBlock,
                         ArrayRef<int64_t> block, ArrayRef<int64_t> shape) {
  SmallVector<AffineExpr> index;
  if (cast<ShapedType>(perBlock.getType()).getRank() != 0)
    for (auto [at, size, extent] :
         llvm::zip(element.map.getResults(), block, shape)) {
      bool spans = size == kWholeDimension ||
                   (ShapedType::isStatic(extent) && size >= extent);
      index.push_back(spans ? at * 0 : at.floorDiv(size));
    }
  return {perBlock, AffineMap::get(2, 0, index, perBlock.getContext()),
          element.isUnsigned};
}

/// The same element one step earlier, if it is only moved to where it is.
static Element stepBack(Element element) {
  Value value = element.source;
  bool isUnsigned = element.isUnsigned;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto op = dyn_cast<linalg::LinalgOp>(argument.getOwner()->getParentOp());
    if (!op)
      return {};
    OpOperand *operand = op.getMatchingOpOperand(argument);
    return {operand->get(),
            op.getMatchingIndexingMap(operand).compose(element.map),
            isUnsigned};
  }
  if (auto op = value.getDefiningOp<tensor::SplatOp>())
    return {op.getInput(), element.map, isUnsigned};
  if (auto op = value.getDefiningOp<BlockBroadcastOp>())
    return readBlock(element, op.getSource(), op.getBlock(),
                     op.getType().getShape());
  auto op = value.getDefiningOp<linalg::LinalgOp>();
  if (!op || !op.isAllParallelLoops())
    return {};
  auto result = cast<OpResult>(value);
  AffineMap output = op.getIndexingMapMatchingResult(result);
  if (!output.isPermutation())
    return {};
  return {op.getBlock()->back().getOperand(result.getResultNumber()),
          inversePermutation(output).compose(element.map), isUnsigned};
}

static Operation *skipMoves(Element &element) {
  while (Element earlier = stepBack(element))
    element = earlier;
  return element.source.getDefiningOp();
}

/// The same number before it was moved or extended. Null if a linalg body
/// computes it and no tensor holds it.
static Element findOrigin(Element element) {
  Element origin;
  while (element) {
    Value value = element.source;
    if (!isInBody(value) || matchPattern(value, m_Constant()))
      origin = element;
    Operation *op = value.getDefiningOp();
    bool keepsValue =
        isa_and_present<arith::ExtUIOp>(op) ||
        (isa_and_present<arith::ExtSIOp>(op) && !element.isUnsigned);
    element = keepsValue ? Element{op->getOperand(0), element.map,
                                   isa<arith::ExtUIOp>(op)}
                         : stepBack(element);
  }
  return origin;
}

static bool isConstantAlongRows(Element &element) {
  DenseElementsAttr constant;
  if (matchPattern(element.source, m_Constant(&constant)) && constant.isSplat())
    element.map = {};
  if (!isa<TensorType>(element.source.getType()))
    element.map = {};
  return !element.map || !element.map.isFunctionOfDim(1);
}

static std::optional<OffsetCodes> matchDequantize(DequantizeOp op,
                                                  Element element) {
  FormatAttr format = op.getFormat();
  // Any other result type is a rounding, which has to stay.
  if (!op.getType().getElementType().isF32() ||
      !format.getCodeType().isInteger() || op.getOffsets() ||
      isa_and_present<FloatType>(format.getZeroType()))
    return std::nullopt;
  element.isUnsigned = format.getIsUnsigned();
  auto read = [&](Value perBlock) {
    return readBlock(element, perBlock, format.getBlock(),
                     op.getType().getShape());
  };
  OffsetCodes found = {{op.getCodes(), element.map, element.isUnsigned}};
  if (op.getZeroPoints())
    found.zero = read(op.getZeroPoints());
  found.scales.push_back(read(op.getScales()));
  if (op.getGlobal())
    found.scales.push_back(read(op.getGlobal()));
  return found;
}

static std::optional<OffsetCodes> matchArithmetic(Element element) {
  Element inner = element;
  Operation *op = skipMoves(inner);
  while (isa_and_present<arith::ExtSIOp>(op)) {
    inner.source = op->getOperand(0);
    op = skipMoves(inner);
  }
  if (isa_and_present<arith::SubIOp>(op) && inner.getWidth() > kMaxCodeBits) {
    OffsetCodes found = {findOrigin({op->getOperand(0), inner.map}),
                         findOrigin({op->getOperand(1), inner.map})};
    // Only a difference of the sum's own width may wrap.
    if (found.codes && found.zero &&
        (inner.getWidth() == kSumBits ||
         found.getMaxMagnitude() <= llvm::maxIntN(inner.getWidth())))
      return found;
    return std::nullopt;
  }
  if (element.getWidth() <= kMaxCodeBits)
    return OffsetCodes{element};
  return OffsetCodes{findOrigin(element)};
}

std::optional<OffsetCodes> qgemm::matchOffsetCodes(Value matrix) {
  Element element = {matrix,
                     AffineMap::getMultiDimIdentityMap(2, matrix.getContext())};
  std::optional<OffsetCodes> found;
  if (getElementTypeOrSelf(matrix).isInteger())
    found = matchArithmetic(element);
  else if (auto op = dyn_cast_if_present<DequantizeOp>(skipMoves(element)))
    found = matchDequantize(op, element);
  if (!found || found->codes.getWidth() > kMaxCodeBits ||
      (found->zero && !isConstantAlongRows(found->zero)) ||
      !llvm::all_of(found->scales, isConstantAlongRows))
    return std::nullopt;
  if (getRange(found->zero) == std::pair<int64_t, int64_t>())
    found->zero = {};
  return found;
}
