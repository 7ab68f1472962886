// Constants and the tensor dialect.
#include "Frame.h"

#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/Reshapes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

static FailureOr<Tensor> generate(Value value, ArrayRef<int64_t> shape,
                                  function_ref<Bits(int64_t)> getElement) {
  FailureOr<Tensor> result = createTensor(value, shape);
  if (succeeded(result))
    for (int64_t i = 0; i < result->size(); ++i)
      result->setBits(i, getElement(i));
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, arith::ConstantOp op) {
  auto fill = [&](const APInt &bits) {
    return generate(op, {}, [&](int64_t) { return bits.getZExtValue(); });
  };
  if (auto number = dyn_cast<IntegerAttr>(op.getValue()))
    return fill(number.getValue());
  if (auto number = dyn_cast<FloatAttr>(op.getValue()))
    return fill(number.getValue().bitcastToAPInt());
  DenseIntOrFPElementsAttr dense = getDenseNumbers(op.getValue());
  if (!dense)
    return op.emitOpError("expected a number, dense<...> elements or a "
                          "resource with all its bytes");
  ArrayRef<int64_t> shape = dense.getType().getShape();
  if (isa<FloatType>(dense.getElementType())) {
    auto numbers = dense.getValues<APFloat>();
    return generate(op, shape, [&](int64_t i) {
      return numbers[i].bitcastToAPInt().getZExtValue();
    });
  }
  auto numbers = dense.getValues<APInt>();
  return generate(op, shape,
                  [&](int64_t i) { return numbers[i].getZExtValue(); });
}

static FailureOr<Tensor> compute(Frame &frame, tensor::EmptyOp op) {
  return createTensor(op, frame.getShape(op.getType(), op.getDynamicSizes()));
}

static FailureOr<Tensor> compute(Frame &frame, tensor::SplatOp op) {
  Bits bits = frame.get(op.getInput()).getBits(0);
  return generate(op, frame.getShape(op.getType(), op.getDynamicSizes()),
                  [&](int64_t) { return bits; });
}

static FailureOr<Tensor> compute(Frame &frame, tensor::FromElementsOp op) {
  return generate(op, op.getType().getShape(), [&](int64_t i) {
    return frame.get(op.getElements()[i]).getBits(0);
  });
}

static FailureOr<Tensor> compute(Frame &frame, tensor::CastOp op) {
  return frame.get(op.getSource());
}

static FailureOr<Tensor> compute(Frame &frame, tensor::DimOp op) {
  Tensor source = frame.get(op.getSource());
  int64_t dim = frame.getInteger(op.getIndex());
  if (dim < 0 || dim >= source.getRank())
    return op.emitOpError() << "expected a dimension below the rank "
                            << source.getRank() << ", but got " << dim;
  return generate(op, {}, [&](int64_t) { return source.getShape()[dim]; });
}

/// Reads the element of `source` whose coordinates `getIndex` gives.
static FailureOr<Bits> extract(Operation *op, const Tensor &source,
                               function_ref<int64_t(size_t)> getIndex) {
  int64_t offset = 0;
  for (auto [dim, extent] : llvm::enumerate(source.getShape())) {
    int64_t index = getIndex(dim);
    if (index < 0 || index >= extent)
      return op->emitOpError()
             << "expected an index below " << extent << " in dimension " << dim
             << ", but got " << index;
    offset = offset * extent + index;
  }
  return source.getBits(offset);
}

static FailureOr<Tensor> compute(Frame &frame, tensor::ExtractOp op) {
  FailureOr<Bits> bits =
      extract(op, frame.get(op.getTensor()), [&](size_t dim) {
        return frame.getInteger(op.getIndices()[dim]);
      });
  if (failed(bits))
    return failure();
  return generate(op, {}, [&](int64_t) { return *bits; });
}

Kernel eval::buildExtractKernel(Operation *op, const Tensor &source) {
  return [=](ArrayRef<const Batch *> indices, Batch &result, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      FailureOr<Bits> bits = extract(op, source, [&](size_t dim) {
        return static_cast<int64_t>((*indices[dim])[i]);
      });
      if (failed(bits))
        return failure();
      result[i] = *bits;
    }
    return success();
  };
}

static bool isSliceInside(int64_t offset, int64_t size, int64_t step,
                          int64_t extent) {
  if (size <= 0)
    return size == 0 && offset >= 0;
  int64_t last = 0;
  return !llvm::MulOverflow(size - 1, step, last) &&
         !llvm::AddOverflow(last, offset, last) &&
         std::min(offset, last) >= 0 && std::max(offset, last) < extent;
}

namespace {

struct Slice {
  Shape offsets, sizes, steps;

  static Slice of(Frame &frame, OffsetSizeAndStrideOpInterface op) {
    return {frame.getIntegers(op.getMixedOffsets()),
            frame.getIntegers(op.getMixedSizes()),
            frame.getIntegers(op.getMixedStrides())};
  }

  static Slice at(const Shape &offsets, const Tensor &part) {
    return {offsets, Shape(part.getShape()), Shape(offsets.size(), 1)};
  }

  LogicalResult verify(Operation *op, const Tensor &whole) const {
    for (auto [dim, extent] : llvm::enumerate(whole.getShape()))
      if (!isSliceInside(offsets[dim], sizes[dim], steps[dim], extent))
        return op->emitOpError()
               << "expected a slice within the " << extent
               << " elements of dimension " << dim << ", but got offset "
               << offsets[dim] << ", size " << sizes[dim] << " and stride "
               << steps[dim];
    return success();
  }

  Shape getShape(const llvm::SmallBitVector &dropped) const {
    Shape shape;
    for (auto [dim, size] : llvm::enumerate(sizes))
      if (!dropped[dim])
        shape.push_back(size);
    return shape;
  }

  /// The offset in `whole` of the element at `index`, which then moves on.
  int64_t takeNext(Shape &index, const Tensor &whole) const {
    int64_t offset = 0;
    for (auto [dim, extent] : llvm::enumerate(whole.getShape()))
      offset = offset * extent + offsets[dim] + index[dim] * steps[dim];
    advance(index, sizes);
    return offset;
  }

  LogicalResult write(Operation *op, const Tensor &part, Tensor &whole) const {
    if (failed(verify(op, whole)))
      return failure();
    Shape index(sizes.size(), 0);
    for (int64_t i = 0; i < part.size(); ++i)
      whole.setBits(takeNext(index, whole), part.getBits(i));
    return success();
  }
};

} // namespace

static FailureOr<Tensor> compute(Frame &frame, tensor::ExtractSliceOp op) {
  Tensor source = frame.get(op.getSource());
  Slice slice = Slice::of(frame, op);
  if (failed(slice.verify(op, source)))
    return failure();
  Shape index(slice.sizes.size(), 0);
  return generate(op, slice.getShape(op.getDroppedDims()), [&](int64_t) {
    return source.getBits(slice.takeNext(index, source));
  });
}

static FailureOr<Tensor> compute(Frame &frame, tensor::InsertSliceOp op) {
  Tensor source = frame.get(op.getSource());
  Slice slice = Slice::of(frame, op);
  FailureOr<Tensor> result = frame.get(op.getDest()).clone(op.getLoc());
  if (failed(result) ||
      failed(expectShape(op, "a source", slice.getShape(op.getDroppedDims()),
                         source.getShape())) ||
      failed(slice.write(op, source, *result)))
    return failure();
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, tensor::ConcatOp op) {
  uint64_t dim = op.getDim();
  Shape shape(frame.get(op.getInputs().front()).getShape());
  Shape each = shape, offsets(shape.size(), 0);
  for (Value input : op.getInputs().drop_front())
    shape[dim] += frame.get(input).getShape()[dim];
  FailureOr<Tensor> result = createTensor(op, shape);
  for (Value input : op.getInputs()) {
    Tensor part = frame.get(input);
    each[dim] = part.getShape()[dim];
    if (failed(result) ||
        failed(expectShape(op, "an input", each, part.getShape())) ||
        failed(Slice::at(offsets, part).write(op, part, *result)))
      return failure();
    offsets[dim] += each[dim];
  }
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, tensor::PadOp op) {
  Value fill = op.getConstantPaddingValue();
  if (!fill)
    return op.emitOpError("expected one value for all of the padding");
  if (!frame.has(fill) && failed(frame.run(fill.getDefiningOp())))
    return failure();
  Tensor source = frame.get(op.getSource());
  Shape shape(source.getShape()), low = frame.getIntegers(op.getMixedLowPad());
  Shape high = frame.getIntegers(op.getMixedHighPad());
  for (auto [extent, before, after] : llvm::zip(shape, low, high)) {
    if (std::min(before, after) < 0 || std::max(before, after) > kMaxExtent)
      return op.emitOpError() << "expected amounts of 0 to " << kMaxExtent
                              << ", but got " << before << " and " << after;
    extent += before + after;
  }
  Bits bits = frame.get(fill).getBits(0);
  FailureOr<Tensor> result = generate(op, shape, [&](int64_t) { return bits; });
  if (failed(result) ||
      failed(Slice::at(low, source).write(op, source, *result)))
    return failure();
  return result;
}

static Shape collapse(ArrayRef<int64_t> shape,
                      ArrayRef<ReassociationIndices> groups) {
  Shape collapsed;
  for (const ReassociationIndices &group : groups)
    collapsed.push_back(
        computeProduct(shape.slice(group.front(), group.size())));
  return collapsed;
}

static FailureOr<Tensor> compute(Frame &frame, tensor::CollapseShapeOp op) {
  if (failed(verifyReshapes(op)))
    return failure();
  Tensor source = frame.get(op.getSrc());
  return source.reshape(
      collapse(source.getShape(), op.getReassociationIndices()));
}

static FailureOr<Tensor> compute(Frame &frame, tensor::ExpandShapeOp op) {
  if (failed(verifyReshapes(op)))
    return failure();
  Tensor source = frame.get(op.getSrc());
  Shape shape = frame.getIntegers(op.getMixedOutputShape());
  FailureOr<Tensor> view = Tensor::borrow(
      op.getLoc(), op.getType().getElementType(), shape, nullptr);
  if (failed(view))
    return failure();
  if (collapse(shape, op.getReassociationIndices()) != source.getShape() ||
      view->size() != source.size())
    return op.emitOpError() << "expected an output shape that splits "
                            << formatShape(source.getShape()) << ", but got "
                            << formatShape(shape);
  return source.reshape(shape);
}

std::optional<LogicalResult> eval::runTensorOp(Frame &frame, Operation *op) {
  return TypeSwitch<Operation *, std::optional<LogicalResult>>(op)
      .Case<arith::ConstantOp, tensor::CastOp, tensor::CollapseShapeOp,
            tensor::ConcatOp, tensor::DimOp, tensor::EmptyOp,
            tensor::ExpandShapeOp, tensor::ExtractOp, tensor::ExtractSliceOp,
            tensor::FromElementsOp, tensor::InsertSliceOp, tensor::PadOp,
            tensor::SplatOp>([&](auto typed) {
        return frame.define(op->getResult(0), compute(frame, typed));
      })
      .Default(std::nullopt);
}
