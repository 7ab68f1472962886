// Moves and combines elements between the registers, lanes and warps of a tile.
#include "Fragments.h"

#include "qgemm/Emission/Threads.h"

#include "qgemm/Dialect/AsyncOps.h"

#include <map>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using Combine = function_ref<Value(Value, Value)>;

constexpr int64_t kExchangedRegisters = 4;
constexpr int64_t kRegisterBytes = 4;

/// For each register of `fine`, the register of its block in the coarse layout.
SmallVector<int64_t> mapToBlocks(LayoutAttr fine, Extents block) {
  std::map<Extents, int64_t> coarse;
  for (Extents offset : fine.coarsen(block).getRegisterOffsets())
    coarse.emplace(offset, coarse.size());
  return llvm::map_to_vector(fine.getRegisterOffsets(), [&](Extents offset) {
    return coarse[{offset[0] / block[0], offset[1] / block[1]}];
  });
}

Value combineAll(ArrayRef<Value> values, Combine combine) {
  if (values.size() == 1)
    return values.front();
  size_t half = values.size() / 2;
  Value first = combineAll(values.take_front(half), combine);
  return combine(first, combineAll(values.drop_front(half), combine));
}

void reduceLanes(ImplicitLocOpBuilder &b, MutableArrayRef<Value> values,
                 int64_t laneBits, Combine combine) {
  auto i32 = [&](int64_t value) { return buildI32(b, b.getLoc(), value); };
  for (int64_t bit = 1; bit < kWarpSize; bit *= 2)
    if (laneBits & bit)
      for (Value &value : values)
        value = combine(value,
                        NVVM::ShflOp::create(b, value.getType(), i32(-1), value,
                                             i32(bit), i32(kWarpSize - 1),
                                             NVVM::ShflKind::bfly, UnitAttr()));
}

void reduceWarps(ImplicitLocOpBuilder &b, MutableArrayRef<Value> values,
                 int64_t warpBits, Combine combine) {
  Location loc = b.getLoc();
  auto i32 = [&](int64_t value) { return buildI32(b, loc, value); };
  int64_t warps = getRole(b).warps, threads = warps * kWarpSize;
  int64_t batch = std::min<int64_t>(values.size(), kExchangedRegisters);
  TemporaryArea area(b, batch * threads * kRegisterBytes, kRegisterBytes);
  auto locate = [&](Value thread, int64_t extra) {
    Value word = arith::AddIOp::create(b, thread, i32(extra));
    return buildByteOffset(b, loc, area.get(),
                           arith::MulIOp::create(b, word, i32(kRegisterBytes)));
  };
  Value self = buildThreadNumber(b);
  Value firstPartner =
      arith::AndIOp::create(b, self, i32(~(warpBits * kWarpSize)));
  for (; !values.empty();
       values = values.drop_front(std::min<size_t>(batch, values.size()))) {
    synchronizeRole(b);
    for (auto [i, value] : llvm::enumerate(values.take_front(batch)))
      LLVM::StoreOp::create(b, value, locate(self, i * threads));
    synchronizeRole(b);
    for (auto [i, value] : llvm::enumerate(values.take_front(batch))) {
      SmallVector<Value> partners;
      for (int64_t warp = 0; warp < warps; ++warp)
        if ((warp & ~warpBits) == 0)
          partners.push_back(LLVM::LoadOp::create(
              b, value.getType(),
              locate(firstPartner, i * threads + warp * kWarpSize)));
      value = combineAll(partners, combine);
    }
  }
}

/// Where in its word each element of a fragment lies, in bits.
Value buildShifts(ImplicitLocOpBuilder &b, LayoutAttr plain, int64_t perWord,
                  int64_t bits) {
  Value first = buildThreadOffset(b, plain, 1);
  AffineExpr column = b.getAffineDimExpr(0);
  SmallVector<Value> shifts;
  for (Extents offset : plain.getRegisterOffsets())
    shifts.push_back(buildAffineI32(
        b, b.getLoc(), (column + offset[1]) % perWord * bits, first, {}));
  return vector::FromElementsOp::create(
      b, VectorType::get(int64_t(shifts.size()), b.getI32Type()), shifts);
}

/// Changes the element type, keeping the low bits or adding zero bits.
Value resize(ImplicitLocOpBuilder &b, Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  unsigned from = type.getElementTypeBitWidth(),
           to = element.getIntOrFloatBitWidth();
  vector =
      arith::BitcastOp::create(b, type.clone(b.getIntegerType(from)), vector);
  if (from < to)
    vector =
        arith::ExtUIOp::create(b, type.clone(b.getIntegerType(to)), vector);
  if (from > to)
    vector =
        arith::TruncIOp::create(b, type.clone(b.getIntegerType(to)), vector);
  return arith::BitcastOp::create(b, type.clone(element), vector);
}

} // namespace

Value qgemm::broadcastFragment(ImplicitLocOpBuilder &b, Value coarse,
                               LayoutAttr fine, Extents block) {
  return vector::ShuffleOp::create(b, coarse, coarse, mapToBlocks(fine, block));
}

Value qgemm::sliceFragment(ImplicitLocOpBuilder &b, Value whole,
                           LayoutAttr from, LayoutAttr to,
                           ArrayRef<int64_t> offset) {
  if (getThreadOffset(from, 0) != getThreadOffset(to, 0) ||
      getThreadOffset(from, 1) != getThreadOffset(to, 1))
    return {};
  SmallVector<Extents> all = from.getRegisterOffsets();
  SmallVector<int64_t> picked;
  for (Extents own : to.getRegisterOffsets()) {
    const Extents *found =
        llvm::find(all, Extents{own[0] + offset[0], own[1] + offset[1]});
    if (found == all.end())
      return {};
    picked.push_back(found - all.begin());
  }
  return vector::ShuffleOp::create(b, whole, whole, picked);
}

Value qgemm::reduceFragment(ImplicitLocOpBuilder &b, Value fragment,
                            LayoutAttr fine, Extents block, Combine combine) {
  LayoutAttr coarse = fine.coarsen(block);
  SmallVector<SmallVector<Value>> blocks(coarse.getRegisterOffsets().size());
  for (auto [owner, element] :
       llvm::zip(mapToBlocks(fine, block),
                 vector::ToElementsOp::create(b, fragment).getResults()))
    blocks[owner].push_back(element);
  SmallVector<Value> values =
      llvm::map_to_vector(blocks, [&](ArrayRef<Value> elements) {
        return combineAll(elements, combine);
      });

  auto getMergedBits = [&](Owner owner) {
    return fine.getUsedBits(owner) & ~coarse.getUsedBits(owner);
  };
  reduceLanes(b, values, getMergedBits(Owner::Lane), combine);
  if (int64_t warpBits = getMergedBits(Owner::Warp))
    reduceWarps(b, values, warpBits, combine);
  return vector::FromElementsOp::create(
      b, VectorType::get(int64_t(values.size()), values.front().getType()),
      values);
}

Value qgemm::packFragment(ImplicitLocOpBuilder &b, Value elements,
                          LayoutAttr plain, VectorType words) {
  int64_t bits = getElementTypeOrSelf(elements).getIntOrFloatBitWidth();
  int64_t perWord = words.getElementTypeBitWidth() / bits;
  if (plain.getRun() % perWord == 0)
    return vector::BitCastOp::create(b, words, elements);
  Value placed = arith::ShLIOp::create(b, resize(b, elements, b.getI32Type()),
                                       buildShifts(b, plain, perWord, bits));
  Value merged =
      reduceFragment(b, placed, plain, {1, perWord}, [&](Value x, Value y) {
        return arith::OrIOp::create(b, x, y).getResult();
      });
  return resize(b, merged, words.getElementType());
}

Value qgemm::unpackFragment(ImplicitLocOpBuilder &b, Value words,
                            LayoutAttr plain, VectorType elements) {
  int64_t bits = elements.getElementTypeBitWidth();
  int64_t perWord = getElementTypeOrSelf(words).getIntOrFloatBitWidth() / bits;
  if (plain.getRun() % perWord == 0)
    return vector::BitCastOp::create(b, elements, words);
  Value each = broadcastFragment(b, resize(b, words, b.getI32Type()), plain,
                                 {1, perWord});
  return resize(
      b, arith::ShRUIOp::create(b, each, buildShifts(b, plain, perWord, bits)),
      elements.getElementType());
}
