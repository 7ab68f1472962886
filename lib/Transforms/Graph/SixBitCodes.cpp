#include "SixBitCodes.h"

#include "qgemm/Dialect/Builders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kBits = 6, kCodes = 4, kBytes = 3;

static Value buildWord(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 32);
}

/// A tensor of `columns` elements in each row of `source`. For each, `count`
/// neighbours from `first` on are joined, lowest first, and `finish` takes that
/// i32 on.
static Value joinNeighbours(ImplicitLocOpBuilder &b, Value source,
                            AffineExpr first, int64_t count, int64_t columns,
                            Type element, function_ref<Value(Value)> finish) {
  auto from = cast<RankedTensorType>(source.getType());
  unsigned last = from.getRank() - 1, bits = from.getElementTypeBitWidth();
  AffineMap same = b.getMultiDimIdentityMap(from.getRank());
  SmallVector<AffineMap> maps;
  for (int64_t next = 0; next < count; ++next)
    maps.push_back(same.dropResult(last).insertResult(first + next, last));
  maps.push_back(same);
  SmallVector<int64_t> shape(from.getShape());
  shape.back() = columns;
  Value empty = tensor::EmptyOp::create(
      b, from.clone(shape, element), buildDynamicSizes(b, b.getLoc(), source));
  auto buildBody = [&](OpBuilder &, Location, ValueRange x) {
    Value word = buildWord(b, 0);
    for (auto [number, piece] : llvm::enumerate(x.drop_back())) {
      Value wide = arith::ExtUIOp::create(
          b, b.getI32Type(),
          b.createOrFold<arith::BitcastOp>(b.getIntegerType(bits), piece));
      word = arith::OrIOp::create(
          b, word,
          arith::ShLIOp::create(b, wide, buildWord(b, int64_t(number) * bits)));
    }
    linalg::YieldOp::create(b, finish(word));
  };
  return linalg::GenericOp::create(
             b, empty.getType(), SmallVector<Value>(count, source), empty, maps,
             SmallVector<utils::IteratorType>(from.getRank(),
                                              utils::IteratorType::parallel),
             buildBody)
      .getResult(0);
}

/// A byte has bits of two codes.
static Value expand(ImplicitLocOpBuilder &b, PackOp op) {
  unsigned last = op.getType().getRank() - 1;
  auto takeByte = [&](Value pair) -> Value {
    Value column = arith::IndexCastOp::create(b, b.getI32Type(),
                                              linalg::IndexOp::create(b, last));
    Value skipped = arith::MulIOp::create(
        b, arith::RemUIOp::create(b, column, buildWord(b, kBytes)),
        buildWord(b, 8 - kBits));
    return arith::TruncIOp::create(b, b.getI8Type(),
                                   arith::ShRUIOp::create(b, pair, skipped));
  };
  return joinNeighbours(
      b, op.getSource(), (b.getAffineDimExpr(last) * kCodes).floorDiv(kBytes),
      /*count=*/2, op.getType().getDimSize(last), b.getI8Type(), takeByte);
}

/// Three bytes become a word with a code in each byte, so each is read once.
static Value expand(ImplicitLocOpBuilder &b, UnpackOp op) {
  ShapedType type = op.getType();
  unsigned last = type.getRank() - 1;
  auto spread = [&](Value codes) {
    Value word = buildWord(b, 0);
    for (int64_t code = 0; code < kCodes; ++code)
      word = arith::OrIOp::create(
          b, word,
          arith::AndIOp::create(
              b,
              arith::ShLIOp::create(b, codes, buildWord(b, code * (8 - kBits))),
              buildWord(b, ((1 << kBits) - 1) << 8 * code)));
    return word;
  };
  Value words = joinNeighbours(
      b, op.getSource(), b.getAffineDimExpr(last) * kBytes, kBytes,
      type.getDimSize(last) / kCodes, b.getI32Type(), spread);
  // Only the result's type may know its other extents.
  SmallVector<int64_t> shape(type.getShape());
  shape.back() /= kCodes;
  words =
      b.createOrFold<tensor::CastOp>(type.clone(shape, b.getI32Type()), words);
  Value bytes = UnpackOp::create(b, type.clone(b.getI8Type()), words,
                                 OrderAttr(), op.getSizes());
  return b.createOrFold<arith::BitcastOp>(
      type,
      arith::TruncIOp::create(b, type.clone(b.getIntegerType(kBits)), bytes));
}

Value qgemm::expandSixBitCodes(OpBuilder &builder, Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), builder);
  if (auto pack = dyn_cast<PackOp>(op); pack && pack.straddlesWords())
    return b.createOrFold<tensor::CastOp>(pack.getType(), expand(b, pack));
  auto unpack = dyn_cast<UnpackOp>(op);
  return unpack && unpack.straddlesWords() ? expand(b, unpack) : Value();
}
