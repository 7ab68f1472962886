// Turns a gather from a swizzled tile into one thread's loads.
//
// Layouts, storage orders and swizzles all just move and mix bits, so an
// element's address is the xor of a part for its thread and one for its
// register.
#include "Fragments.h"

#include "qgemm/Emission/PTXInstructions.h"
#include "qgemm/Emission/Threads.h"

#include <map>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int kLaneBits = 5, kThreadBits = 10;

class Gatherer {
public:
  Gatherer(ImplicitLocOpBuilder &b, GatherOp op, LayoutAttr layout)
      : b(b), tile(op.getTile().getType()),
        columns(op.getColumns().getResult(0)),
        bytes(getStorageBytes(tile.getElementType())), layout(layout),
        band(layout.getShape()[0] / tile.getRows()),
        base(castToPointer(b, b.getLoc(), op.getTile())) {
    for (int bit = 0; bit < kThreadBits; ++bit)
      threadParts.push_back(
          locate({evaluateAt(getThreadOffset(layout, 0), 1 << bit),
                  evaluateAt(getThreadOffset(layout, 1), 1 << bit)}));
    width = findWidth(merge(threadParts));
    if (!op.getFirst())
      return;
    first = buildSwizzledOffset(
        b, tile, i32(0), arith::MulIOp::create(b, op.getFirst(), i32(bytes)));
    // It may have any bit that the map does not set.
    int64_t mapped = evaluateAt(columns, {layout.getShape()[1] - 1, band - 1});
    width = std::min(width, bytes << llvm::countr_one<uint64_t>(mapped));
  }

  Value build(VectorType type, std::optional<unsigned> side) {
    if (!canMix(threadParts) || (first && !llvm::isPowerOf2_64(tile.getRows())))
      return {};
    SmallVector<int64_t> places = llvm::map_to_vector(
        layout.getRegisterOffsets(), [&](Extents at) { return locate(at); });
    SmallVector<int64_t> inWord = takePartsInWord(places);
    SetVector<int64_t> chunks;
    for (int64_t place : places)
      chunks.insert(place / width * width);
    if (side)
      chunks = groupAsFragments(chunks.getArrayRef(), *side);
    SmallVector<Value> words = loadMatrices(chunks.getArrayRef());
    if (words.empty())
      words = loadChunks(chunks.getArrayRef());
    // Pairs of narrow codes are cheapest to decode 16 bits apart.
    bool keepsHalves = llvm::count(places, places.front()) > 1;
    if (!inWord.empty())
      words = pickBytes(words, inWord, keepsHalves ? 0x6240 : 0x6420);

    Value all = vector::FromElementsOp::create(
        b, VectorType::get(int64_t(words.size()), words.front().getType()),
        words);
    int64_t kept = inWord.empty() ? bytes : 2;
    all = vector::BitCastOp::create(
        b,
        VectorType::get(int64_t(chunks.size()) * width / kept,
                        type.getElementType()),
        all);
    for (int64_t &place : places) {
      int64_t chunk =
          llvm::find(chunks, place / width * width) - chunks.begin();
      place = (chunk * width + place % width) / kept;
      if (!inWord.empty() && keepsHalves)
        place = (place & ~3) | (place & 1) << 1 | (place & 2) >> 1;
    }
    return vector::ShuffleOp::create(b, all, all, places);
  }

private:
  static int64_t findWidth(int64_t varying) {
    return int64_t{1} << llvm::countr_zero<uint64_t>(varying | kVectorBytes);
  }

  /// Threads that take single bytes of the same words load those words instead,
  /// several at a time. Returns what each bit of the thread's number then does
  /// to its place in a word, or nothing.
  SmallVector<int64_t> takePartsInWord(ArrayRef<int64_t> places) {
    int64_t varying = merge(threadParts), wider = findWidth(varying & ~3);
    if (first || width > 1 || wider < 8 || (varying & merge(places) & 3) != 0)
      return {};
    width = wider;
    return llvm::map_to_vector(threadParts, [](int64_t &part) {
      return std::exchange(part, part & ~3) & 3;
    });
  }

  /// Keeps a byte of each half of each word, those of two words in `order`.
  SmallVector<Value> pickBytes(ArrayRef<Value> words, ArrayRef<int64_t> parts,
                               int64_t order) {
    Expr own = {b, mixParts(i32(0), parts)};
    Expr selector = own * 0x1111 + double(order & ~(merge(parts) * 0x1111));
    SmallVector<Value> picked;
    for (size_t next = 0; next < words.size(); next += 2)
      picked.push_back(ptx::permuteBytes({b, words[next]},
                                         Expr(b, words[next + 1]), selector));
    return picked;
  }

  /// Puts two words each of two rows together, in the order of the registers
  /// that one or two instructions take.
  SetVector<int64_t> groupAsFragments(ArrayRef<int64_t> chunks,
                                      unsigned side) const {
    size_t perRow = layout.getShape()[1] * bytes / kVectorBytes;
    if (width != 4 || perRow < 2 || chunks.size() % (2 * perRow) != 0)
      return {chunks.begin(), chunks.end()};
    size_t second = side == 0 ? 1 : perRow, third = side == 0 ? perRow : 1;
    SetVector<int64_t> grouped;
    for (size_t row = 0; row < chunks.size(); row += 2 * perRow)
      for (size_t at = row; at < row + perRow; at += 2)
        for (size_t next : {size_t{0}, second, third, perRow + 1})
          grouped.insert(chunks[at + next]);
    return grouped;
  }

  /// As if the rows were a power of two, so that panels have bits of their own.
  int64_t locate(Extents at) const {
    int64_t byte = evaluateAt(columns, {at[1], at[0] % band}) * bytes,
            width = tile.getPanelBytes();
    if (tile.isShort())
      return tile.locate(at[0] / band, byte);
    return tile.locate(at[0] / band, byte % width) +
           byte / width * getPanelPitch();
  }

  int64_t getPanelPitch() const {
    return int64_t(llvm::bit_ceil<uint64_t>(tile.getRows())) *
           tile.getPanelBytes();
  }

  /// Whether threads only differ in bits that mean what they seem to.
  bool canMix(ArrayRef<int64_t> parts) const {
    return llvm::isPowerOf2_64(tile.getRows()) ||
           merge(parts) < getPanelPitch();
  }

  static int64_t merge(ArrayRef<int64_t> parts) {
    return llvm::accumulate(parts, int64_t{0}, std::bit_or());
  }

  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }

  Value mixParts(Value start, ArrayRef<int64_t> parts) {
    Value thread = buildThreadNumber(b);
    for (auto [bit, part] : llvm::enumerate(parts)) {
      Value isSet = arith::AndIOp::create(
          b, arith::ShRUIOp::create(b, thread, i32(bit)), i32(1));
      start = arith::XOrIOp::create(b, start,
                                    arith::MulIOp::create(b, isSet, i32(part)));
    }
    return start;
  }

  /// The address of `place`, when bit `n` of the thread's number xors it with
  /// `parts[n]`. What no thread changes is added last, as a constant.
  Value buildAddress(ArrayRef<int64_t> parts, int64_t place) {
    Value &own = threadOffsets[SmallVector<int64_t>(parts)];
    if (!own)
      own = mixParts(first ? first : i32(0), parts);
    int64_t padding = place / getPanelPitch() *
                      (getPanelPitch() - tile.getRows() * tile.getPanelBytes());
    int64_t varying =
        merge(parts) | (first ? SharedType::kMaxPanelBytes - 1 : 0);
    Value mixed = arith::XOrIOp::create(b, own, i32(place & varying));
    return buildByteOffset(b, b.getLoc(),
                           buildByteOffset(b, b.getLoc(), base, mixed),
                           i32((place & ~varying) - padding));
  }

  SmallVector<Value> loadChunks(ArrayRef<int64_t> chunks) {
    int64_t wordBytes = std::min<int64_t>(width, 4);
    auto type =
        VectorType::get(width / wordBytes, b.getIntegerType(8 * wordBytes));
    SmallVector<Value> words;
    for (int64_t chunk : chunks) {
      Value loaded = LLVM::LoadOp::create(
          b, type, buildAddress(threadParts, chunk), width);
      llvm::append_range(words,
                         vector::ToElementsOp::create(b, loaded).getResults());
    }
    return words;
  }

  /// If each four lanes take the four words of 16 bytes, one instruction loads
  /// up to four words. Eight lanes give the addresses for each. Otherwise the
  /// result is empty.
  SmallVector<Value> loadMatrices(ArrayRef<int64_t> chunks) {
    ArrayRef<int64_t> others = ArrayRef(threadParts).drop_front(2);
    if (first || threadParts[0] != 4 || threadParts[1] != 8 ||
        (merge(others) | merge(chunks)) % kVectorBytes != 0 ||
        chunks.size() < 2)
      return {};
    size_t count = std::min<size_t>(chunks.size(), 4);
    SmallVector<int64_t> parts(others.take_front(3));
    parts.append(
        {chunks[0] ^ chunks[1], count > 2 ? chunks[0] ^ chunks[2] : 0});
    llvm::append_range(parts, ArrayRef(threadParts).drop_front(kLaneBits));
    for (auto [number, chunk] : llvm::enumerate(chunks))
      if (chunks.size() % count != 0 || !canMix(parts) ||
          chunk != (chunks[number - number % count] ^ chunks[0] ^
                    chunks[number % count]) ||
          (count == 4 && chunks[3] != (chunks[0] ^ chunks[1] ^ chunks[2])))
        return {};

    Type type = LLVM::LLVMStructType::getLiteral(
        b.getContext(), SmallVector<Type>(count, b.getI32Type()));
    SmallVector<Value> words;
    for (size_t next = 0; next < chunks.size(); next += count) {
      Value loaded = NVVM::LdMatrixOp::create(
          b, type, buildAddress(parts, chunks[next]), count,
          NVVM::MMALayout::row,
          NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
          NVVM::LdStMatrixEltType::B16);
      for (int64_t word = 0; word < int64_t(count); ++word)
        words.push_back(LLVM::ExtractValueOp::create(b, loaded, word));
    }
    return words;
  }

  ImplicitLocOpBuilder &b;
  SharedType tile;
  AffineExpr columns;
  int64_t bytes;
  LayoutAttr layout;
  /// The rows of the result in one of the tile.
  int64_t band;
  Value base;
  /// What the first column does to an address; null for column 0.
  Value first;
  /// What each bit of the thread's number does to an address.
  SmallVector<int64_t> threadParts;
  /// The widest load that is aligned in every thread.
  int64_t width;
  std::map<SmallVector<int64_t>, Value> threadOffsets;
};

/// The side of the MMA that takes `tile` as it is, if there is one.
std::optional<unsigned> findSide(Value tile) {
  if (tile.use_empty())
    return std::nullopt;
  OpOperand &use = *tile.use_begin();
  if (isa<arith::BitcastOp, tensor::ExtractSliceOp>(use.getOwner()))
    return findSide(use.getOwner()->getResult(0));
  if (isa<MmaOp>(use.getOwner()) && use.getOperandNumber() < 2)
    return use.getOperandNumber();
  return std::nullopt;
}

} // namespace

Value qgemm::buildGather(ImplicitLocOpBuilder &b, GatherOp op,
                         LayoutAttr layout, VectorType type) {
  // Only the rows' most significant digit may be of any extent.
  if (!llvm::all_of(
          layout.getRows().drop_front(layout.getRows().empty() ? 0 : 1),
          [](LayoutDigit digit) { return llvm::isPowerOf2_64(digit.extent); }))
    return {};
  bool isLate = op->getParentOp()->hasAttr(kLateOperandsAttr);
  return Gatherer(b, op, layout)
      .build(type, isLate ? findSide(op->getResult(0)) : std::nullopt);
}
