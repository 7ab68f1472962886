// Moves and combines elements between the registers, lanes and warps of a tile.
#include "Fragments.h"

#include "qgemm/Emission/PTXInstructions.h"
#include "qgemm/Emission/Threads.h"

#include "qgemm/Dialect/AsyncOps.h"

#include <map>
#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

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

/// The byte at which a table of words has the entry of each index.
SmallVector<Value> locateEntries(ImplicitLocOpBuilder &b, Value indices) {
  constexpr int64_t kCodesInWord = 8;
  auto widened = indices.getDefiningOp<arith::ExtUIOp>();
  int64_t count = cast<VectorType>(indices.getType()).getNumElements();
  SmallVector<Value> offsets;
  if (!widened || !getElementTypeOrSelf(widened.getIn()).isInteger(4) ||
      widened.getIn().getDefiningOp<arith::TruncIOp>() ||
      count % kCodesInWord != 0) {
    for (Value index : vector::ToElementsOp::create(b, indices).getResults())
      offsets.push_back((Expr(b, index) & (kWarpSize - 1)) << 2);
    return offsets;
  }
  // Two masks make a byte of each code of a word.
  constexpr int64_t kOffsets = 0x3C3C3C3C, kZerosAbove = 0x4440;
  Value words = vector::BitCastOp::create(
      b, VectorType::get(count / kCodesInWord, b.getI32Type()),
      widened.getIn());
  for (Value word : vector::ToElementsOp::create(b, words).getResults()) {
    std::array halves = {(Expr(b, word) << 2) & kOffsets,
                         (Expr(b, word) >> 2) & kOffsets};
    for (int64_t code : llvm::seq(kCodesInWord))
      offsets.push_back(ptx::permuteBytes(halves[code % 2], 0,
                                          double(kZerosAbove | code >> 1)));
  }
  return offsets;
}

} // namespace

Value qgemm::resizeElements(ImplicitLocOpBuilder &b, Value vector,
                            Type element) {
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

SmallVector<int64_t> qgemm::mapToBlocks(LayoutAttr fine, Extents block) {
  std::map<Extents, int64_t> coarse;
  for (Extents offset : fine.coarsen(block).getRegisterOffsets())
    coarse.emplace(offset, coarse.size());
  return llvm::map_to_vector(fine.getRegisterOffsets(), [&](Extents offset) {
    return coarse[{offset[0] / block[0], offset[1] / block[1]}];
  });
}

Value qgemm::readLane(ImplicitLocOpBuilder &b, Value word, Value lane,
                      NVVM::ShflKind kind) {
  return NVVM::ShflOp::create(
      b, word.getType(), buildI32(b, b.getLoc(), -1), word, lane,
      buildI32(b, b.getLoc(), kWarpSize - 1), kind, UnitAttr());
}

void qgemm::readOtherThreads(ImplicitLocOpBuilder &b, ArrayRef<Value> words,
                             size_t width, Value first,
                             ArrayRef<Partner> partners,
                             function_ref<void(ArrayRef<Value>)> take) {
  constexpr size_t kExchangedRegisters = 4;
  constexpr int64_t kRegisterBytes = 4;
  Location loc = b.getLoc();
  auto i32 = [&](int64_t value) { return buildI32(b, loc, value); };
  int64_t threads = getRole(b).warps * kWarpSize;
  size_t batch = std::min(
      words.size(), std::max<size_t>(kExchangedRegisters / width, 1) * width);
  // So many words move as one vector.
  auto run =
      int64_t(std::gcd(std::gcd(batch, words.size()), kExchangedRegisters));
  auto type = VectorType::get(run, b.getI32Type());
  int64_t bytes = run * kRegisterBytes;
  TemporaryArea area(b, int64_t(batch) * threads * kRegisterBytes, bytes);
  auto locate = [&](Value thread, size_t word, Partner partner) -> Value {
    Value at = arith::AddIOp::create(
        b, thread, i32(int64_t(word) / run * threads + partner.distance));
    at = buildByteOffset(b, loc, area.get(),
                         arith::MulIOp::create(b, at, i32(bytes)));
    return partner.block
               ? NVVM::MapaOp::create(b, getClusterPointerType(b.getContext()),
                                      at, i32(*partner.block))
               : at;
  };
  bool isRemote = partners.front().block.has_value();
  Value self = buildThreadNumber(b);
  while (!words.empty()) {
    ArrayRef<Value> own = words.take_front(batch);
    words = words.drop_front(own.size());
    synchronizeRole(b);
    SmallVector<Value> bits = llvm::map_to_vector(own, [&](Value word) {
      return b.createOrFold<arith::BitcastOp>(b.getI32Type(), word);
    });
    for (size_t start = 0; start < own.size(); start += run)
      LLVM::StoreOp::create(b,
                            vector::FromElementsOp::create(
                                b, type, ArrayRef(bits).slice(start, run)),
                            locate(self, start, {}), bytes);
    isRemote ? synchronizeCluster(b) : synchronizeRole(b);
    // For each state, the words of all partners.
    SmallVector<SmallVector<Value>> theirs(own.size() / width);
    for (Partner partner : partners) {
      for (size_t start = 0; start < own.size(); start += run) {
        Value loaded =
            LLVM::LoadOp::create(b, type, locate(first, start, partner), bytes);
        for (auto [at, word] : llvm::enumerate(
                 vector::ToElementsOp::create(b, loaded).getResults()))
          theirs[(start + at) / width].push_back(
              b.createOrFold<arith::BitcastOp>(own[start + at].getType(),
                                               word));
      }
    }
    llvm::for_each(theirs, take);
    // No block may write the area again, or end, while another reads it.
    if (isRemote)
      synchronizeCluster(b);
  }
}

void qgemm::synchronizeCluster(ImplicitLocOpBuilder &b) {
  NVVM::ClusterArriveOp::create(b, UnitAttr());
  NVVM::ClusterWaitOp::create(b, UnitAttr());
}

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

Value qgemm::shareTable(ImplicitLocOpBuilder &b, Value table, int64_t count) {
  Location loc = b.getLoc();
  Type element = cast<BufferType>(table.getType()).getElementType();
  Type bits = b.getIntegerType(element.getIntOrFloatBitWidth());
  Value pointer = castToPointer(b, loc, table), thread = buildThreadNumber(b);
  Value shared = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                   4 * kWarpSize, /*alignment=*/4);
  Value isFirstWarp = arith::CmpIOp::create(
      b, arith::CmpIPredicate::ult, thread, buildI32(b, loc, kWarpSize));
  buildIf(b, isFirstWarp, [&] {
    Value place =
        arith::MinUIOp::create(b, thread, buildI32(b, loc, count - 1));
    Value entry = LLVM::LoadOp::create(
        b, bits,
        LLVM::GEPOp::create(b, pointer.getType(), bits, pointer, place));
    if (!bits.isInteger(32))
      entry = arith::ExtUIOp::create(b, b.getI32Type(), entry);
    LLVM::StoreOp::create(
        b, entry, buildByteOffset(b, loc, shared, Expr(b, thread) << 2));
  });
  synchronizeRole(b);
  return shared;
}

Value qgemm::lookUpFragment(ImplicitLocOpBuilder &b, Value shared,
                            Value indices, Type element) {
  SmallVector<Value> values = locateEntries(b, indices);
  for (Value &value : values)
    value = LLVM::LoadOp::create(b, b.getI32Type(),
                                 buildByteOffset(b, b.getLoc(), shared, value));
  return resizeElements(
      b, vector::FromElementsOp::create(b, indices.getType(), values), element);
}

Value qgemm::packFragment(ImplicitLocOpBuilder &b, Value elements,
                          LayoutAttr plain, VectorType words) {
  int64_t bits = getElementTypeOrSelf(elements).getIntOrFloatBitWidth();
  int64_t perWord = words.getElementTypeBitWidth() / bits;
  if (plain.getRun() % perWord == 0)
    return vector::BitCastOp::create(b, words, elements);
  Value placed =
      arith::ShLIOp::create(b, resizeElements(b, elements, b.getI32Type()),
                            buildShifts(b, plain, perWord, bits));
  Value merged =
      reduceFragment(b, placed, plain, {1, perWord}, [&](Value x, Value y) {
        return arith::OrIOp::create(b, x, y).getResult();
      });
  return resizeElements(b, merged, words.getElementType());
}

Value qgemm::unpackFragment(ImplicitLocOpBuilder &b, Value words,
                            LayoutAttr plain, VectorType elements) {
  int64_t bits = elements.getElementTypeBitWidth();
  int64_t perWord = getElementTypeOrSelf(words).getIntOrFloatBitWidth() / bits;
  if (plain.getRun() % perWord == 0)
    return vector::BitCastOp::create(b, elements, words);
  Value each = broadcastFragment(b, resizeElements(b, words, b.getI32Type()),
                                 plain, {1, perWord});
  return resizeElements(
      b, arith::ShRUIOp::create(b, each, buildShifts(b, plain, perWord, bits)),
      elements.getElementType());
}
