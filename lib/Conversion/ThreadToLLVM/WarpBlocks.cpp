#include "WarpBlocks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The layouts of a matrix and of its blocks, in which a thread holds the
/// blocks of its own elements.
struct Blocking {
  /// Keeps the grain of `layout` where the blocks line up with the squares.
  Blocking(const WarpLayout &layout, ArrayRef<int64_t> extents)
      : fine(layout), coarse(layout) {
    for (unsigned axis : {0, 1}) {
      int64_t extent = layout.shape[axis];
      block[axis] = extents[axis] == kWholeDimension
                        ? extent
                        : std::min(extents[axis], extent);
      int64_t span = block[axis] * fine.grain[axis];
      if (kSquare % span != 0 && span % kSquare != 0)
        fine.grain[axis] = kSquare;
      coarse.grain[axis] = std::min(block[axis] * fine.grain[axis], kSquare);
      coarse.shape[axis] = llvm::divideCeilSigned(extent, block[axis]);
    }
  }

  Extents findBlock(Extents offset) const {
    return {offset[0] / block[0], offset[1] / block[1]};
  }

  WarpLayout fine, coarse;
  Extents block = {};
};

WarpShare reduce(ImplicitLocOpBuilder &b, const WarpShare &source,
                 ArrayRef<int64_t> block,
                 function_ref<Value(Value, Value)> combine) {
  Blocking blocking(source.layout, block);
  const WarpLayout &fine = blocking.fine;
  WarpElements totals;
  for (auto [offset, element] :
       split(b, {moveShare(b, source, fine.getAxes(), fine), fine})) {
    Value &total = totals[blocking.findBlock(offset)];
    total = total ? combine(total, element) : element;
  }
  for (unsigned axis : {1, 0}) {
    for (int64_t step = std::max(fine.grain[axis], kLaneSteps[axis]);
         step < blocking.coarse.grain[axis]; step *= 2) {
      Value partner = arith::XOrIOp::create(
          b, buildLane(b),
          arith::ConstantIndexOp::create(b, step / kLaneSteps[axis] *
                                                kLaneStrides[axis]));
      for (Value &total : llvm::make_second_range(totals))
        total = combine(total, buildShuffle(b, total, partner));
    }
  }
  return join(b, totals, blocking.coarse);
}

Value repeat(ImplicitLocOpBuilder &b, const WarpLayout &layout,
             ArrayRef<int64_t> block, ShareBuilder buildSource) {
  Blocking blocking(layout, block);
  WarpElements blocks =
      split(b, {buildSource(blocking.coarse), blocking.coarse});
  WarpElements elements;
  for (Extents offset : blocking.fine.getOffsets())
    elements[offset] = blocks.at(blocking.findBlock(offset));
  return moveShare(b, join(b, elements, blocking.fine), layout.getAxes(),
                   layout);
}

/// Integers of the most neighbours in a word that a thread holds: one or two.
struct Pieces {
  Pieces(const WarpLayout &plain, Type element, int64_t elementsPerWord) {
    int64_t length =
        plain.grain[1] == 1 && elementsPerWord > 1 ? kLaneSteps[1] : 1;
    layout = Blocking(plain, {1, length}).coarse;
    bits = length * element.getIntOrFloatBitWidth();
    perWord = elementsPerWord / length;
    type = layout.getShareType(IntegerType::get(element.getContext(), bits));
  }

  /// The first bit of each in its word, as a share of `words`.
  Value buildShifts(ImplicitLocOpBuilder &b, VectorType words) const {
    auto constant = [&](int64_t number) -> Value {
      return arith::ConstantIndexOp::create(b, number);
    };
    Value corner = buildCorner(b, layout.grain)[1];
    WarpElements shifts;
    for (Extents offset : layout.getOffsets()) {
      Value column = arith::AddIOp::create(b, corner, constant(offset[1]));
      Value within = arith::RemUIOp::create(b, column, constant(perWord));
      shifts[offset] = arith::IndexCastOp::create(
          b, words.getElementType(),
          arith::MulIOp::create(b, within, constant(bits)));
    }
    return join(b, shifts, layout).vector;
  }

  WarpLayout layout;
  int64_t bits, perWord;
  VectorType type;
};

} // namespace

WarpShare qgemm::reduceShare(ImplicitLocOpBuilder &b, BlockReduceOp op,
                             const WarpShare &source) {
  return reduce(b, source, op.getBlock(), [&](Value lhs, Value rhs) {
    return buildCombine(b, b.getLoc(), op.getCombiner(), lhs, rhs);
  });
}

Value qgemm::broadcastShare(ImplicitLocOpBuilder &b, BlockBroadcastOp op,
                            const WarpLayout &layout,
                            ShareBuilder buildSource) {
  return repeat(b, layout, op.getBlock(), buildSource);
}

WarpShare qgemm::packShare(ImplicitLocOpBuilder &b, PackOp op,
                           const WarpShare &source) {
  Type element = getElementTypeOrSelf(source.vector),
       word = op.getType().getElementType();
  Pieces pieces(source.layout, element, op.getElementsPerWord());
  VectorType words = pieces.type.clone(word);
  if (pieces.perWord == 1)
    return {vector::BitCastOp::create(b, words, source.vector), pieces.layout};
  Value wide = arith::ExtUIOp::create(
      b, words, vector::BitCastOp::create(b, pieces.type, source.vector));
  Value placed = arith::ShLIOp::create(b, wide, pieces.buildShifts(b, words));
  return reduce(b, {placed, pieces.layout}, {1, pieces.perWord},
                [&](Value lhs, Value rhs) -> Value {
                  return arith::OrIOp::create(b, lhs, rhs);
                });
}

Value qgemm::unpackShare(ImplicitLocOpBuilder &b, UnpackOp op,
                         const WarpLayout &layout, ShareBuilder buildSource) {
  Type element = op.getType().getElementType();
  Pieces pieces(layout, element, op.getElementsPerWord());
  Value share = repeat(b, pieces.layout, {1, pieces.perWord}, buildSource);
  if (pieces.perWord > 1) {
    Value shifts = pieces.buildShifts(b, cast<VectorType>(share.getType()));
    share = arith::TruncIOp::create(b, pieces.type,
                                    arith::ShRUIOp::create(b, share, shifts));
  }
  return vector::BitCastOp::create(b, layout.getShareType(element), share);
}
