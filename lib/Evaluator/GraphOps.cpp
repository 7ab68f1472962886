// Products, packing and block primitives.
#include "Frame.h"

#include "qgemm/Dialect/GraphOps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

namespace {

/// Where the elements of a tensor lie among the words that it packs to.
class Packing {
public:
  Packing(ArrayRef<int64_t> shape, OrderAttr order, int64_t width,
          int64_t wordWidth)
      : shape(shape), stored(shape), width(width), wordWidth(wordWidth) {
    if (!order)
      return;
    digits.assign(order.getDigits());
    for (OrderDigit &digit : digits) {
      if (ShapedType::isStatic(digit.extent))
        continue;
      digit.extent = llvm::divideCeilSigned(shape[digit.dim], digit.stride);
      stored[digit.dim] = digit.extent * digit.stride;
    }
    if (digits.front().dim == 1)
      std::swap(stored[0], stored[1]);
  }

  Shape getPackedShape() const {
    Shape packed = stored;
    packed.back() = countRowWords();
    return packed;
  }

  /// The offset of the word in which an element starts, and its first bit
  /// there. What that has no room for is in the next word.
  std::pair<int64_t, int64_t> locate(int64_t element) const {
    if (!digits.empty()) {
      std::array<int64_t, 2> index = {element / shape[1], element % shape[1]};
      element = 0;
      for (const OrderDigit &digit : digits)
        element = element * digit.extent +
                  index[digit.dim] / digit.stride % digit.extent;
    }
    int64_t row = element / stored.back(),
            bit = element % stored.back() * width;
    return {row * countRowWords() + bit / wordWidth, bit % wordWidth};
  }

  bool overflows(int64_t bit) const { return bit + width > wordWidth; }
  int64_t getWordWidth() const { return wordWidth; }

private:
  int64_t countRowWords() const {
    return llvm::divideCeilSigned(stored.back() * width, wordWidth);
  }

  Shape shape, stored;
  SmallVector<OrderDigit> digits;
  int64_t width, wordWidth;
};

} // namespace

static FailureOr<Tensor> compute(Frame &frame, MatmulOp op) {
  Tensor lhs = frame.get(op.getLhs()), rhs = frame.get(op.getRhs());
  if (lhs.getShape()[1] != rhs.getShape()[1])
    return op.emitOpError() << "expected rhs to have the " << lhs.getShape()[1]
                            << " columns of lhs, but got " << rhs.getShape()[1];
  FailureOr<Tensor> result =
      createTensor(op, {lhs.getShape()[0], rhs.getShape()[0]});
  if (failed(result) ||
      failed(multiply(op.getLoc(), lhs, rhs, *result, frame.getStop())))
    return failure();
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, PackOp op) {
  Tensor source = frame.get(op.getSource());
  Packing packing(source.getShape(), op.getOrderAttr(),
                  source.getNumberType().getWidth(),
                  op.getType().getElementTypeBitWidth());
  FailureOr<Tensor> result = createTensor(op, packing.getPackedShape());
  if (failed(result))
    return failure();
  uint64_t mask = result->getNumberType().getMask();
  for (int64_t i = 0; i < source.size(); ++i) {
    auto [word, bit] = packing.locate(i);
    uint64_t bits = source.getBits(i);
    result->setBits(word, (result->getBits(word) | bits << bit) & mask);
    if (packing.overflows(bit))
      result->setBits(word + 1, bits >> (packing.getWordWidth() - bit));
  }
  return result;
}

static Shape getUnpackedShape(Frame &frame, UnpackOp op) {
  if (!op.getSizes().empty())
    return frame.getShape(op.getType(), op.getSizes());
  Shape shape(frame.get(op.getSource()).getShape());
  shape.back() *= op.getElementsPerWord();
  if (op.getOrder() && op.getOrder()->isTransposed())
    std::swap(shape[0], shape[1]);
  for (auto [extent, written] : llvm::zip_equal(shape, op.getType().getShape()))
    if (ShapedType::isStatic(written))
      extent = written;
  return shape;
}

static FailureOr<Tensor> compute(Frame &frame, UnpackOp op) {
  Tensor source = frame.get(op.getSource());
  FailureOr<Tensor> result = createTensor(op, getUnpackedShape(frame, op));
  if (failed(result))
    return failure();
  Packing packing(result->getShape(), op.getOrderAttr(),
                  result->getNumberType().getWidth(),
                  source.getNumberType().getWidth());
  if (failed(expectShape(op, "a packed tensor", packing.getPackedShape(),
                         source.getShape())))
    return failure();
  const NumberType &type = result->getNumberType();
  for (int64_t i = 0; i < result->size(); ++i) {
    auto [word, bit] = packing.locate(i);
    uint64_t bits = source.getBits(word) >> bit;
    if (packing.overflows(bit))
      bits |= source.getBits(word + 1) << (packing.getWordWidth() - bit);
    result->setBits(i, bits & type.getMask());
  }
  return result;
}

/// The identity of `combiner`, and its function.
static std::pair<double, double (*)(double, double)>
describe(Combiner combiner) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combiner) {
  case Combiner::Maximum:
    return {-kInfinity, eval::maximum};
  case Combiner::Minimum:
    return {kInfinity, eval::minimum};
  case Combiner::MaxNum:
    return {-kInfinity, eval::maxNum};
  case Combiner::MinNum:
    return {kInfinity, eval::minNum};
  default:
    return {0, [](double a, double b) { return a + b; }};
  }
}

static FailureOr<Tensor> compute(Frame &frame, BlockReduceOp op) {
  Tensor source = frame.get(op.getSource());
  SmallVector<int64_t> shape = countBlocks(source.getShape(), op.getBlock());
  FailureOr<Tensor> totals =
      Tensor::create(op.getLoc(), Float64Type::get(op.getContext()), shape);
  if (failed(totals))
    return failure();
  FailureOr<Tensor> result = createTensor(op, shape);
  if (failed(result))
    return failure();
  auto [identity, combine] = describe(op.getCombiner());
  for (int64_t i = 0; i < totals->size(); ++i)
    totals->set(i, identity);
  forEachInBlocks(
      source.getShape(), op.getBlock(),
      [&, combine = combine](int64_t element, int64_t block) {
        totals->set(block, combine(totals->get(block), source.get(element)));
      });
  for (int64_t i = 0; i < totals->size(); ++i)
    result->set(i, totals->get(i));
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, BlockBroadcastOp op) {
  Tensor source = frame.get(op.getSource());
  FailureOr<Tensor> result =
      createTensor(op, frame.getShape(op.getType(), op.getSizes()));
  if (failed(result) ||
      failed(expectShape(op, "one element per block: a source",
                         countBlocks(result->getShape(), op.getBlock()),
                         source.getShape())))
    return failure();
  forEachInBlocks(result->getShape(), op.getBlock(),
                  [&](int64_t element, int64_t block) {
                    result->setBits(element, source.getBits(block));
                  });
  return result;
}

std::optional<LogicalResult> eval::runGraphOp(Frame &frame, Operation *op) {
  return TypeSwitch<Operation *, std::optional<LogicalResult>>(op)
      .Case<BlockBroadcastOp, BlockReduceOp, MatmulOp, PackOp, UnpackOp>(
          [&](auto typed) {
            return frame.define(typed, compute(frame, typed));
          })
      .Default(std::nullopt);
}
