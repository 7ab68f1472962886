// Lowers the ops on blocks and words, where one thread holds the whole vector.
#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERBLOCKSPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// For each element of a vector, row by row, a place in another.
using Places = SmallVector<int64_t>;

Value flatten(ImplicitLocOpBuilder &b, Value value) {
  auto type = cast<VectorType>(value.getType());
  return b.createOrFold<vector::ShapeCastOp>(
      VectorType::get(type.getNumElements(), type.getElementType()), value);
}

/// The bits of the flat `value`, as a vector of `element`.
Value reinterpret(ImplicitLocOpBuilder &b, Value value, Type element) {
  auto type = cast<VectorType>(value.getType());
  if (type.getElementType() == element)
    return value;
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return vector::BitCastOp::create(
      b, VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      value);
}

/// The elements of the flat `value` at `places`. The place after it is zero.
Value pick(ImplicitLocOpBuilder &b, Value value, ArrayRef<int64_t> places) {
  auto type = cast<VectorType>(value.getType());
  if (llvm::equal(places, llvm::seq(type.getNumElements())))
    return value;
  Value other = value;
  if (llvm::is_contained(places, type.getNumElements()))
    other = arith::ConstantOp::create(b, b.getZeroAttr(type));
  return vector::ShuffleOp::create(b, value, other, places);
}

Places findBlocks(ShapedType fine, ArrayRef<int64_t> block) {
  SmallVector<int64_t> from = computeStrides(fine.getShape());
  SmallVector<int64_t> to = computeStrides(countBlocks(fine.getShape(), block));
  return llvm::map_to_vector(
      llvm::seq(fine.getNumElements()), [&](int64_t place) {
        SmallVector<int64_t> index = delinearize(place, from);
        for (auto [at, extent] : llvm::zip_equal(index, block))
          at = extent == kWholeDimension ? 0 : at / extent;
        return linearize(index, to);
      });
}

/// Where the words of `packed` have the elements of `plain`, counting elements.
Places findStored(ShapedType plain, ShapedType packed, OrderAttr order,
                  int64_t perWord) {
  ArrayRef<int64_t> shape = plain.getShape();
  int64_t used = order ? order.getStoredShape(shape).back() : shape.back();
  int64_t room = packed.getShape().back() * perWord;
  auto constants = [&](ArrayRef<int64_t> numbers) {
    return getAffineConstantExprs(numbers, plain.getContext());
  };
  return llvm::map_to_vector(
      llvm::seq(plain.getNumElements()), [&](int64_t place) {
        if (order)
          place = cast<AffineConstantExpr>(
                      order.getOffset(
                          constants({place / shape[1], place % shape[1]}),
                          constants(shape)))
                      .getValue();
        return place / used * room + place % used;
      });
}

Value lower(ImplicitLocOpBuilder &b, BlockReduceOp op) {
  SmallVector<Value> totals(op.getType().getNumElements());
  ValueRange elements =
      vector::ToElementsOp::create(b, flatten(b, op.getSource())).getResults();
  for (auto [element, block] : llvm::zip_equal(
           elements, findBlocks(op.getSource().getType(), op.getBlock())))
    totals[block] = totals[block]
                        ? buildCombine(b, b.getLoc(), op.getCombiner(),
                                       totals[block], element)
                        : element;
  return vector::FromElementsOp::create(
      b, VectorType::get(totals.size(), b.getF32Type()), totals);
}

Value lower(ImplicitLocOpBuilder &b, BlockBroadcastOp op) {
  return pick(b, flatten(b, op.getSource()),
              findBlocks(op.getType(), op.getBlock()));
}

// Elements move as integers, because a float may have no zero.
Value lower(ImplicitLocOpBuilder &b, PackOp op) {
  ShapedType plain = op.getSource().getType(), packed = op.getType();
  int64_t perWord = op.getElementsPerWord();
  Places sources(packed.getNumElements() * perWord, plain.getNumElements());
  for (auto [source, place] :
       llvm::enumerate(findStored(plain, packed, op.getOrderAttr(), perWord)))
    sources[place] = static_cast<int64_t>(source);
  Value codes = reinterpret(b, flatten(b, op.getSource()),
                            b.getIntegerType(plain.getElementTypeBitWidth()));
  return reinterpret(b, pick(b, codes, sources), packed.getElementType());
}

Value lower(ImplicitLocOpBuilder &b, UnpackOp op) {
  ShapedType plain = op.getType(), packed = op.getSource().getType();
  Value stored =
      reinterpret(b, flatten(b, op.getSource()), plain.getElementType());
  return pick(
      b, stored,
      findStored(plain, packed, op.getOrderAttr(), op.getElementsPerWord()));
}

struct LowerBlocksPass : qgemm::impl::LowerBlocksPassBase<LowerBlocksPass> {
  void runOnOperation() override {
    bool hasChanged = false;
    getOperation().walk([&](Operation *each) {
      llvm::TypeSwitch<Operation *>(each)
          .Case<BlockBroadcastOp, BlockReduceOp, PackOp, UnpackOp>(
              [&](auto op) {
                auto type = dyn_cast<VectorType>(op.getType());
                if (!type)
                  return;
                ImplicitLocOpBuilder b(op.getLoc(), op);
                op.replaceAllUsesWith(
                    b.createOrFold<vector::ShapeCastOp>(type, lower(b, op)));
                op.erase();
                hasChanged = true;
              });
    });
    if (!hasChanged)
      markAllAnalysesPreserved();
  }
};

} // namespace
