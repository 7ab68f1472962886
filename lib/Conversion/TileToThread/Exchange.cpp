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

/// Replaces each value by what `merge` makes of those that other threads have:
/// the one that `findFirst` names, and those at `distances` after it.
void readOtherWarps(ImplicitLocOpBuilder &b, MutableArrayRef<Value> values,
                    function_ref<Value(Value)> findFirst,
                    ArrayRef<int64_t> distances,
                    function_ref<Value(ArrayRef<Value>)> merge) {
  Location loc = b.getLoc();
  auto i32 = [&](int64_t value) { return buildI32(b, loc, value); };
  int64_t threads = getRole(b).warps * kWarpSize;
  int64_t batch = std::min<int64_t>(values.size(), kExchangedRegisters);
  TemporaryArea area(b, batch * threads * kRegisterBytes, kRegisterBytes);
  auto locate = [&](Value thread, int64_t extra) {
    Value word = arith::AddIOp::create(b, thread, i32(extra));
    return buildByteOffset(b, loc, area.get(),
                           arith::MulIOp::create(b, word, i32(kRegisterBytes)));
  };
  Value self = buildThreadNumber(b);
  Value firstPartner = findFirst(self);
  for (; !values.empty();
       values = values.drop_front(std::min<size_t>(batch, values.size()))) {
    synchronizeRole(b);
    for (auto [i, value] : llvm::enumerate(values.take_front(batch)))
      LLVM::StoreOp::create(b, value, locate(self, i * threads));
    synchronizeRole(b);
    for (auto [i, value] : llvm::enumerate(values.take_front(batch))) {
      SmallVector<Value> partners;
      for (int64_t distance : distances)
        partners.push_back(LLVM::LoadOp::create(
            b, value.getType(), locate(firstPartner, i * threads + distance)));
      value = merge(partners);
    }
  }
}

void reduceWarps(ImplicitLocOpBuilder &b, MutableArrayRef<Value> values,
                 int64_t warpBits, Combine combine) {
  SmallVector<int64_t> distances;
  for (int64_t warp = 0; warp < getRole(b).warps; ++warp)
    if ((warp & ~warpBits) == 0)
      distances.push_back(warp * kWarpSize);
  readOtherWarps(
      b, values,
      [&](Value self) -> Value {
        return arith::AndIOp::create(
            b, self, buildI32(b, b.getLoc(), ~(warpBits * kWarpSize)));
      },
      distances,
      [&](ArrayRef<Value> partners) { return combineAll(partners, combine); });
}

/// Some bits of a column's number, by what they select.
struct OwnedBits {
  /// As bits of a register's column, and of a thread's number.
  int64_t registers = 0, threads = 0;
};

OwnedBits findOwners(LayoutAttr layout, int64_t bits) {
  OwnedBits owned;
  int64_t weight = 1;
  for (const LayoutDigit &digit : llvm::reverse(layout.getColumns())) {
    int64_t own = bits / weight % digit.extent;
    if (digit.owner == Owner::Reg)
      owned.registers |= own * weight;
    else
      owned.threads |=
          own * digit.stride * (digit.owner == Owner::Warp ? kWarpSize : 1);
    weight *= digit.extent;
  }
  return owned;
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

/// If the indices are 4-bit codes, values that have them in their lowest bits
/// and anything above.
SmallVector<Value> shiftCodes(ImplicitLocOpBuilder &b, Value indices) {
  constexpr int64_t kCodesInWord = 8;
  auto widened = indices.getDefiningOp<arith::ExtUIOp>();
  int64_t count = cast<VectorType>(indices.getType()).getNumElements();
  if (!widened || !getElementTypeOrSelf(widened.getIn()).isInteger(4))
    return {};
  if (auto cut = widened.getIn().getDefiningOp<arith::TruncIOp>())
    return vector::ToElementsOp::create(b,
                                        resize(b, cut.getIn(), b.getI32Type()))
        .getResults();
  if (count % kCodesInWord != 0)
    return {};
  Value words = vector::BitCastOp::create(
      b, VectorType::get(count / kCodesInWord, b.getI32Type()),
      widened.getIn());
  SmallVector<Value> codes;
  for (Value word : vector::ToElementsOp::create(b, words).getResults())
    for (int64_t code : llvm::seq(kCodesInWord))
      codes.push_back(b.createOrFold<arith::ShRUIOp>(
          word, buildI32(b, b.getLoc(), 4 * code)));
  return codes;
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

Value qgemm::exchangeFragment(ImplicitLocOpBuilder &b, Value fragment,
                              LayoutAttr layout, int64_t clear, int64_t flip) {
  if (!layout.coarsen({1, int64_t(llvm::NextPowerOf2(clear | flip))}))
    return {};
  OwnedBits cleared = findOwners(layout, clear);
  OwnedBits flipped = findOwners(layout, flip);
  SmallVector<Extents> all = layout.getRegisterOffsets();
  SmallVector<int64_t> picked;
  for (Extents own : all) {
    own[1] = (own[1] & ~cleared.registers) ^ flipped.registers;
    picked.push_back(llvm::find(all, own) - all.begin());
  }
  fragment = vector::ShuffleOp::create(b, fragment, fragment, picked);
  int64_t threadBits = cleared.threads | flipped.threads;
  if (threadBits == 0)
    return fragment;

  auto i32 = [&](int64_t value) { return buildI32(b, b.getLoc(), value); };
  auto findPartner = [&](Value self) -> Value {
    Value kept = arith::AndIOp::create(b, self, i32(~cleared.threads));
    return arith::XOrIOp::create(b, kept, i32(flipped.threads));
  };
  Value words = resize(b, fragment, b.getI32Type());
  SmallVector<Value> values =
      vector::ToElementsOp::create(b, words).getResults();
  if (threadBits >= kWarpSize) {
    readOtherWarps(b, values, findPartner, {0},
                   [](ArrayRef<Value> partners) { return partners.front(); });
  } else {
    Value partner = findPartner(buildThreadNumber(b));
    Value lane = arith::AndIOp::create(b, partner, i32(kWarpSize - 1));
    for (Value &value : values)
      value = NVVM::ShflOp::create(b, value.getType(), i32(-1), value, lane,
                                   i32(kWarpSize - 1), NVVM::ShflKind::idx,
                                   UnitAttr());
  }
  return resize(b, vector::FromElementsOp::create(b, words.getType(), values),
                getElementTypeOrSelf(fragment));
}

Value qgemm::lookUpFragment(ImplicitLocOpBuilder &b, Value table, int64_t count,
                            Value indices) {
  auto i32 = [&](int64_t value) { return buildI32(b, b.getLoc(), value); };
  Type element = cast<BufferType>(table.getType()).getElementType();
  Type bits = b.getIntegerType(element.getIntOrFloatBitWidth());
  Value pointer = castToPointer(b, b.getLoc(), table);
  // A shuffle reads five bits, so codes need no mask if the table repeats.
  SmallVector<Value> values = shiftCodes(b, indices);
  Value place = buildLaneNumber(b, b.getLoc());
  if (values.empty())
    values = vector::ToElementsOp::create(b, indices).getResults();
  else
    place = arith::AndIOp::create(b, place, i32(15));
  place = arith::MinUIOp::create(b, place, i32(count - 1));
  Value own = LLVM::LoadOp::create(
      b, bits, LLVM::GEPOp::create(b, pointer.getType(), bits, pointer, place));
  if (!bits.isInteger(32))
    own = arith::ExtUIOp::create(b, b.getI32Type(), own);
  for (Value &value : values)
    value = NVVM::ShflOp::create(b, own.getType(), i32(-1), own, value,
                                 i32(kWarpSize - 1), NVVM::ShflKind::idx,
                                 UnitAttr());
  return resize(b, vector::FromElementsOp::create(b, indices.getType(), values),
                element);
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
