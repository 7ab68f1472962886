// A matmul takes its scales apart only if its operand is the `qgemm.dequantize`
// itself, so the views between the two move to the codes and scales.
#include "Origin.h"
#include "Raise.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

namespace {

/// The block that `block` becomes if `shape` collapses to one dimension. It
/// must be 1 in the outer dimensions, and span the inner ones.
std::optional<int64_t> collapseBlock(ArrayRef<int64_t> shape,
                                     ArrayRef<int64_t> block) {
  auto spans = [&](size_t dim) {
    return block[dim] == kWholeDimension ||
           (shape[dim] > 0 && block[dim] >= shape[dim]);
  };
  size_t partial = shape.size();
  while (partial > 0 && spans(partial - 1))
    --partial;
  if (partial-- == 0)
    return kWholeDimension;
  ArrayRef<int64_t> inner = shape.drop_front(partial + 1);
  bool isFirst = true;
  for (size_t dim = 0; dim < partial; ++dim) {
    if (shape[dim] != 1 && block[dim] != 1)
      return std::nullopt;
    isFirst &= shape[dim] == 1;
  }
  bool divides = block[partial] == 1 ||
                 (shape[partial] > 0 && shape[partial] % block[partial] == 0);
  int64_t size = block[partial];
  for (int64_t extent : inner)
    if (extent <= 0 || extent > kMaxExtent || (size *= extent) > kMaxExtent)
      return std::nullopt;
  return isFirst || divides ? std::optional(size) : std::nullopt;
}

Value rebuild(ImplicitLocOpBuilder &builder, DequantizeOp op,
              ArrayRef<int64_t> block, function_ref<Value(Value)> view) {
  auto viewPerBlock = [&](Value tensor) {
    return tensor && cast<ShapedType>(tensor.getType()).getRank() > 0
               ? view(tensor)
               : tensor;
  };
  Value codes = view(op.getCodes()), scales = viewPerBlock(op.getScales());
  Value zeroPoints = viewPerBlock(op.getZeroPoints());
  Value offsets = viewPerBlock(op.getOffsets());
  FormatAttr format = op.getFormat();
  return DequantizeOp::create(
      builder,
      cast<ShapedType>(codes.getType()).clone(op.getType().getElementType()),
      codes, scales, zeroPoints, op.getGlobal(), offsets,
      getFormat(format.getCodeType(), format.getIsUnsigned(), block, scales,
                zeroPoints, op.getGlobal(), offsets));
}

Value sink(ImplicitLocOpBuilder &builder, linalg::TransposeOp view,
           DequantizeOp op) {
  SmallVector<Axis> axes;
  for (int64_t dim : view.getPermutation())
    axes.push_back({unsigned(dim)});
  return rebuild(
      builder, op,
      applyPermutation(op.getFormat().getBlock(), view.getPermutation()),
      [&](Value tensor) {
        return Domain(tensor).build(builder, Element(tensor), axes);
      });
}

Value sink(ImplicitLocOpBuilder &builder, tensor::CollapseShapeOp view,
           DequantizeOp op) {
  BlockShape block;
  for (ArrayRef<int64_t> dims : view.getReassociationIndices()) {
    std::optional<int64_t> size = collapseBlock(
        op.getType().getShape().slice(dims.front(), dims.size()),
        op.getFormat().getBlock().slice(dims.front(), dims.size()));
    if (!size)
      return nullptr;
    block.push_back(*size);
  }
  return rebuild(builder, op, block, [&](Value tensor) {
    return builder.createOrFold<tensor::CollapseShapeOp>(
        tensor, view.getReassociationIndices());
  });
}

bool isView(Operation *op) {
  return isa_and_present<linalg::TransposeOp, tensor::CollapseShapeOp>(op);
}

/// Sinks the first of the views that lead to `operand`.
bool sinkFirstView(PatternRewriter &rewriter, Value operand) {
  Operation *view = nullptr;
  while (isView(operand.getDefiningOp())) {
    view = operand.getDefiningOp();
    operand = view->getOperand(0);
  }
  auto op = operand.getDefiningOp<DequantizeOp>();
  if (!view || !op)
    return false;
  ImplicitLocOpBuilder builder(op.getLoc(), view, rewriter.getListener());
  auto transpose = dyn_cast<linalg::TransposeOp>(view);
  Value sunk = transpose
                   ? sink(builder, transpose, op)
                   : sink(builder, cast<tensor::CollapseShapeOp>(view), op);
  if (!sunk)
    return false;
  auto type = cast<ShapedType>(view->getResult(0).getType());
  rewriter.replaceOp(view, castShape(builder, sunk, type.getShape()));
  return true;
}

LogicalResult sinkViews(MatmulOp op, PatternRewriter &rewriter) {
  bool hasChanged = false;
  for (unsigned side : {0, 1})
    while (sinkFirstView(rewriter, op->getOperand(side)))
      hasChanged = true;
  return success(hasChanged);
}

/// The tensor cores read packed codes only if nothing follows their unpacking.
LogicalResult collapseWords(tensor::CollapseShapeOp op,
                            PatternRewriter &rewriter) {
  auto unpack = op.getSrc().getDefiningOp<UnpackOp>();
  if (!unpack || unpack.getOrder() || !unpack.getSizes().empty() ||
      op.getType().getRank() == 0)
    return failure();
  int64_t length = unpack.getType().getShape().back();
  if (ShapedType::isDynamic(length) || length % unpack.getElementsPerWord() ||
      (unpack.straddlesWords() &&
       ShapedType::isDynamic(op.getType().getShape().back())))
    return failure();
  Value words = rewriter.createOrFold<tensor::CollapseShapeOp>(
      op.getLoc(), unpack.getSource(), op.getReassociationIndices());
  rewriter.replaceOpWithNewOp<UnpackOp>(op, op.getType(), words, OrderAttr(),
                                        ValueRange());
  return success();
}

/// Codes that were widened before they were divided into blocks are raised as
/// a copy that divides them. Collapsing that gives the codes again.
LogicalResult collapseCopy(tensor::CollapseShapeOp op,
                           PatternRewriter &rewriter) {
  auto copy = op.getSrc().getDefiningOp<linalg::GenericOp>();
  if (!copy || copy.getNumDpsInputs() != 1 || copy.getNumDpsInits() != 1 ||
      copy.getInputs().front().getType() != op.getType() ||
      !copy.getIndexingMapsArray().back().isIdentity() ||
      copy.getBody()->back().getOperand(0) != copy.getBody()->getArgument(0))
    return failure();
  ArrayRef<int64_t> shape = op.getSrcType().getShape();
  for (auto [dims, read] :
       llvm::zip_equal(op.getReassociationIndices(),
                       copy.getIndexingMapsArray().front().getResults())) {
    ArrayRef<int64_t> extents = shape.slice(dims.front(), dims.size());
    if (dims.size() > 1 && ShapedType::isDynamicShape(extents))
      return failure();
    AffineExpr place = rewriter.getAffineDimExpr(dims.front());
    for (int64_t dim : llvm::drop_begin(dims))
      place = place * shape[dim] + rewriter.getAffineDimExpr(dim);
    if (simplifyAffineExpr(place - read, shape.size(), 0) != 0)
      return failure();
  }
  rewriter.replaceOp(op, copy.getInputs());
  return success();
}

} // namespace

void recognition::populateSinkViewsPatterns(RewritePatternSet &patterns) {
  patterns.add(sinkViews);
  patterns.add(collapseWords);
  patterns.add(collapseCopy);
}
