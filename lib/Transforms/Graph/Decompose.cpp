#include "Decompose.h"

#include "Generics.h"

#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Where a tensor goes along one dimension of another. A dynamic size stands
/// for all of it.
struct Span {
  int64_t offset, size, stride = 1;
};

/// Selects between `source` and `into`. The source lacks the `dropped`
/// dimensions.
Value buildInsert(ImplicitLocOpBuilder &b, Value source, Value into,
                  ArrayRef<Span> spans,
                  const llvm::SmallBitVector &dropped = {}) {
  if (llvm::is_contained(cast<ShapedType>(source.getType()).getShape(), 0))
    return into;
  SmallVector<AffineExpr> index, misses;
  for (auto [dim, span, extent] :
       llvm::enumerate(spans, cast<ShapedType>(into.getType()).getShape())) {
    AffineExpr at = b.getAffineDimExpr(dim);
    if (ShapedType::isStatic(span.size) && span.size != extent) {
      // Wrapping keeps the reads at other elements inside the source.
      int64_t period = span.size * span.stride;
      AffineExpr own =
          (at + llvm::mod(-span.offset, period)).floorDiv(span.stride) %
          span.size;
      misses.push_back(span.offset - 1 - at);
      misses.push_back(at - span.offset - period);
      if (span.stride > 1)
        misses.push_back(
            (at + llvm::mod(-span.offset, span.stride)) % span.stride - 1);
      at = own;
    }
    if (dropped.empty() || !dropped[dim])
      index.push_back(at);
  }
  Location loc = b.getLoc();
  return buildParallel(
      b, source, AffineMap::get(spans.size(), 0, index, b.getContext()), into,
      [&](OpBuilder &body, ValueRange x) {
        SmallVector<Value> point;
        for (size_t dim = 0; dim < spans.size(); ++dim)
          point.push_back(linalg::IndexOp::create(body, loc, dim));
        Value element = x[0];
        Value zero = arith::ConstantIndexOp::create(body, loc, 0);
        for (AffineExpr miss : misses) {
          Value isInside = arith::CmpIOp::create(
              body, loc, arith::CmpIPredicate::slt,
              affine::expandAffineExpr(body, loc, miss, point, {}), zero);
          element = arith::SelectOp::create(body, loc, isInside, element, x[1]);
        }
        return element;
      });
}

SmallVector<Span> spanWhole(Value source) {
  return llvm::map_to_vector(cast<ShapedType>(source.getType()).getShape(),
                             [](int64_t size) { return Span{0, size}; });
}

FailureOr<Value> build(ImplicitLocOpBuilder &b, tensor::ConcatOp op) {
  uint64_t dim = op.getDim();
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, op.getLoc(), op.getInputs().front());
  int64_t total = 0;
  for (Value input : op.getInputs()) {
    int64_t size = cast<ShapedType>(input.getType()).getDimSize(dim);
    if (ShapedType::isDynamic(size) || size > kMaxExtent)
      return op.emitOpError("is not supported: expected static extents in the "
                            "dimension that it joins, but got ")
             << input.getType();
    total += size;
  }
  sizes[dim] = b.getIndexAttr(total);
  Value whole =
      tensor::EmptyOp::create(b, sizes, op.getType().getElementType());
  int64_t offset = 0;
  for (Value input : op.getInputs()) {
    SmallVector<Span> spans(sizes.size(), {0, ShapedType::kDynamic});
    spans[dim] = {offset, cast<ShapedType>(input.getType()).getDimSize(dim)};
    whole = buildInsert(b, input, whole, spans);
    offset += spans[dim].size;
  }
  return whole;
}

FailureOr<Value> build(ImplicitLocOpBuilder &b, tensor::PadOp op) {
  Value fill = op.getConstantPaddingValue();
  SmallVector<Span> spans = spanWhole(op.getSource());
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, op.getLoc(), op.getSource());
  for (auto [span, size, low, high] :
       llvm::zip(spans, sizes, op.getMixedLowPad(), op.getMixedHighPad())) {
    int64_t before = getConstantIntValue(low).value_or(-1);
    int64_t after = getConstantIntValue(high).value_or(-1);
    if (before == 0 && after == 0)
      continue;
    if (std::min({before, after, span.size}) < 0 ||
        std::max({before, after, span.size}) > kMaxExtent)
      return op.emitOpError("is not supported: expected constant amounts of 0 "
                            "or more, and only around static extents");
    span.offset = before;
    size = b.getIndexAttr(before + span.size + after);
  }
  if (!fill)
    return op.emitOpError(
        "is not supported: expected one value for all of the padding");
  if (op->isAncestor(fill.getParentBlock()->getParentOp()))
    fill = b.clone(*fill.getDefiningOp())->getResult(0);
  return buildInsert(b, op.getSource(), tensor::SplatOp::create(b, fill, sizes),
                     spans);
}

FailureOr<Value> build(ImplicitLocOpBuilder &b, tensor::InsertSliceOp op) {
  SmallVector<Span> spans;
  for (auto [offset, size, stride, extent] :
       llvm::zip(op.getMixedOffsets(), op.getStaticSizes(),
                 op.getMixedStrides(), op.getType().getShape())) {
    Span span = {getConstantIntValue(offset).value_or(-1), size,
                 getConstantIntValue(stride).value_or(0)};
    if (ShapedType::isDynamic(size)
            ? span.offset != 0 || span.stride != 1 ||
                  ShapedType::isStatic(extent)
            : span.offset < 0 || span.stride < 1 || extent < 0 ||
                  std::max({span.offset, size, span.stride}) > kMaxExtent ||
                  span.offset + (size - 1) * span.stride >= extent)
      return op.emitOpError(
          "is not supported: expected each dimension to be a constant slice "
          "within a static extent, or all of a dynamic one");
    spans.push_back(span);
  }
  return buildInsert(b, op.getSource(), op.getDest(), spans,
                     op.getDroppedDims());
}

/// Computes in f32, and rounds once.
FailureOr<Value> build(ImplicitLocOpBuilder &b, linalg::SoftmaxOp op) {
  auto type = cast<ShapedType>(op.getInput().getType());
  Type element = type.getElementType();
  if (!isa<Float32Type, Float16Type, BFloat16Type>(element) ||
      getElementTypeOrSelf(op.getOutput()) != element)
    return op.emitOpError("is not supported: expected an input and a result "
                          "of the same type, f32, f16 or bf16");
  SmallVector<int64_t> block(type.getRank(), 1);
  block[op.getDimension()] = kWholeDimension;
  Value x = op.getInput();
  if (!element.isF32())
    x = arith::ExtFOp::create(b, type.clone(b.getF32Type()), x);
  auto reduce = [&](Combiner combiner, Value terms) {
    return buildBlockBroadcast(b, b.getLoc(),
                               BlockReduceOp::create(b, combiner, terms, block),
                               block, op.getInput());
  };
  x = math::ExpOp::create(
      b, arith::SubFOp::create(b, x, reduce(Combiner::Maximum, x)));
  x = arith::DivFOp::create(b, x, reduce(Combiner::Add, x));
  return element.isF32() ? x : arith::TruncFOp::create(b, type, x);
}

} // namespace

LogicalResult qgemm::decompose(Operation *op) {
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<tensor::ConcatOp, tensor::PadOp, tensor::InsertSliceOp,
            linalg::SoftmaxOp>([&](auto typed) {
        if (op->getNumResults() != 1)
          return success();
        ImplicitLocOpBuilder b(op->getLoc(), op);
        FailureOr<Value> built = build(b, typed);
        if (failed(built))
          return failure();
        Value old = op->getResult(0);
        old.replaceAllUsesWith(
            b.createOrFold<tensor::CastOp>(old.getType(), *built));
        op->erase();
        return success();
      })
      .Default(success());
}
