#include "BitFields.h"

#include "qgemm/Emission/PTXInstructions.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Longer chains than this are no decoding of codes.
constexpr unsigned kMaxDepth = 32;

static unsigned getWidth(Value value) {
  Type type = getElementTypeOrSelf(value);
  return type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 64;
}

Element qgemm::skipShuffles(Element element) {
  while (auto shuffle = element.vector.getDefiningOp<vector::ShuffleOp>()) {
    int64_t index = shuffle.getMask()[element.index];
    int64_t first = shuffle.getV1VectorType().getNumElements();
    if (index < 0)
      break;
    element = index < first ? Element{shuffle.getV1(), index}
                            : Element{shuffle.getV2(), index - first};
  }
  return element;
}

static std::optional<uint64_t> findConstant(Element element) {
  element = skipShuffles(element);
  if (auto cast = element.vector.getDefiningOp<arith::IndexCastOp>()) {
    std::optional<uint64_t> value = findConstant({cast.getIn(), element.index});
    unsigned width = std::min(getWidth(cast.getIn()), getWidth(cast));
    return value && llvm::isUIntN(width - 1, *value) ? value : std::nullopt;
  }
  DenseIntElementsAttr values;
  if (!matchPattern(element.vector, m_Constant(&values)))
    return std::nullopt;
  return values.getValues<APInt>()[element.index].getZExtValue();
}

/// Whether `bits` are those of a word from `start` on.
static bool continues(const Bits &bits, Bit start) {
  return start.word && llvm::all_of(bits, [&](Bit bit) {
           return bit.word == start.word && bit.position == start.position++;
         });
}

Expr BitTracer::constant(uint32_t value) {
  return {b, arith::ConstantIntOp::create(b, int32_t(value), 32)};
}

Bits BitTracer::traceScalar(Value scalar) {
  Value &word = words[scalar];
  if (!word)
    word = Expr(b, scalar).bits().resize(32);
  Bits bits;
  for (int position = 0; position < int(getWidth(scalar)); ++position)
    bits.push_back({word, position});
  return bits;
}

Bits BitTracer::trace(Element element, unsigned depth) {
  auto [vector, index] = skipShuffles(element);
  if (auto known = traced.find({vector, index}); known != traced.end())
    return known->second;
  Operation *op = vector.getDefiningOp();
  std::optional<Bits> bits;
  if (op && op->getNumOperands() > 0 && depth < kMaxDepth)
    bits = traceOp(op, index, depth + 1);
  if (!bits)
    bits = traceScalar(vector::ExtractOp::create(b, vector, index));
  return traced[{vector, index}] = *bits;
}

std::optional<Bits> BitTracer::traceOp(Operation *op, int64_t index,
                                       unsigned depth) {
  if (isa<vector::FromElementsOp>(op))
    return traceScalar(op->getOperand(index));
  if (!isa<vector::BitCastOp, arith::BitcastOp, arith::TruncIOp, arith::ExtUIOp,
           arith::ShLIOp, arith::ShRUIOp, arith::AndIOp, arith::OrIOp>(op))
    return std::nullopt;
  Value source = op->getOperand(0);
  int64_t width = getWidth(op->getResult(0)), from = getWidth(source);
  if (from > 32)
    return std::nullopt;
  Bits bits;
  if (isa<vector::BitCastOp>(op)) {
    for (int64_t at = index * width / from; at * from < (index + 1) * width;
         ++at)
      bits.append(trace({source, at}, depth));
    return Bits(ArrayRef(bits).slice(index * width % from, width));
  }

  bits = trace({source, index}, depth);
  if (isa<arith::OrIOp>(op)) {
    for (auto [bit, other] :
         llvm::zip(bits, trace({op->getOperand(1), index}, depth))) {
      if (bit.word && other.word)
        return std::nullopt;
      bit = other.word ? other : bit;
    }
  } else if (op->getNumOperands() == 2) {
    std::optional<uint64_t> amount = findConstant({op->getOperand(1), index});
    if (!amount && isa<arith::ShRUIOp>(op))
      return traceShift(bits, {op->getOperand(1), index});
    if (!amount || (!isa<arith::AndIOp>(op) && *amount >= uint64_t(width)))
      return std::nullopt;
    if (isa<arith::ShLIOp>(op))
      bits.insert(bits.begin(), *amount, Bit());
    else if (isa<arith::ShRUIOp>(op))
      bits.erase(bits.begin(), bits.begin() + *amount);
    else
      for (auto [position, bit] : llvm::enumerate(bits))
        bit = *amount >> position & 1 ? bit : Bit();
  }
  bits.resize(width);
  return bits;
}

/// Where a thread's place decides which part of each byte it takes, whole words
/// are shifted.
std::optional<Bits> BitTracer::traceShift(Bits bits, Element amount) {
  amount = skipShuffles(amount);
  auto cast = amount.vector.getDefiningOp<arith::IndexCastOp>();
  auto same = cast ? cast.getIn().getDefiningOp<vector::BroadcastOp>()
                   : vector::BroadcastOp();
  Bit start = bits.front();
  if (!same || !same.getSourceType().isIndex() || bits.size() != 8 ||
      start.position % 8 != 0 || !continues(bits, start))
    return std::nullopt;
  Value &word = shifted[{start.word, same.getSource()}];
  if (!word) {
    Expr count =
        Expr(b, same.getSource()).cast<arith::IndexCastOp>(b.getI32Type());
    word = count.create<arith::ShRUIOp>(start.word, count) &
           count.create<arith::ShRUIOp>(constant(0xFF), count) * 0x01010101;
  }
  for (Bit &bit : bits)
    bit.word = word;
  return bits;
}

std::optional<Expr> BitTracer::findField(ArrayRef<Bits> lanes) {
  Bit start = lanes.front().front(), next = start;
  for (const Bits &bits : lanes) {
    if (!continues(bits, next))
      return std::nullopt;
    next.position += int(bits.size());
  }
  return shiftLeft(start.word, -start.position);
}

Expr BitTracer::shiftLeft(Value word, int count) {
  return count >= 0 ? Expr(b, word) << count : Expr(b, word) >> -count;
}

/// Brings two fields to `place` in the two halves of a word by a permutation of
/// bytes, which the fields next to them can share.
std::optional<Expr> BitTracer::alignPair(Bit low, Bit high, int width,
                                         int place) {
  int inByte = low.position % 8, highInByte = high.position % 8;
  if (!low.word || !high.word ||
      (std::max(inByte, highInByte) + width > 8 && inByte + highInByte > 0) ||
      (low.word == high.word && high.position == low.position + 16))
    return std::nullopt;
  auto selectHalf = [](int byte) { return byte | (byte + 1) % 8 << 4; };
  Expr bytes = ptx::permuteBytes(
      {b, low.word}, shiftLeft(high.word, inByte - highInByte),
      selectHalf(low.position / 8) | selectHalf(4 + high.position / 8) << 8);
  return shiftLeft(bytes, place - inByte);
}

/// Likewise for a field in each byte, if those come from two words or from two
/// places in their bytes, and one shift would not do.
std::optional<Expr> BitTracer::alignBytes(ArrayRef<Bit> starts, int width,
                                          int place) {
  SmallVector<std::pair<Value, int>, 2> sources;
  int selector = 0;
  for (auto [lane, start] : llvm::enumerate(starts)) {
    std::pair source(start.word, start.position % 8);
    if (!start.word || source.second + width > 8)
      return std::nullopt;
    if (!llvm::is_contained(sources, source))
      sources.push_back(source);
    selector |= (start.position / 8 + (source == sources.front() ? 0 : 4))
                << 4 * lane;
  }
  if (sources.size() > 2 || selector == 0x3210)
    return std::nullopt;
  auto [first, inByte] = sources.front();
  auto [second, secondInByte] = sources.back();
  return shiftLeft(ptx::permuteBytes({b, first},
                                     shiftLeft(second, inByte - secondInByte),
                                     selector),
                   place - inByte);
}

Expr BitTracer::gather(ArrayRef<Bits> lanes, int laneWidth, int place,
                       uint32_t pattern) {
  // No instruction permutes halves of bytes.
  if (laneWidth == 4 && lanes.size() == 8) {
    std::array<SmallVector<Bits, 4>, 2> halves;
    for (auto [lane, bits] : llvm::enumerate(lanes))
      halves[lane % 2].push_back(bits);
    return gather(halves[0], 8, place, pattern) ^
           gather(halves[1], 8, place + 4);
  }
  std::optional<Expr> result;
  auto add = [&](Expr moved, uint32_t mask) {
    if (result || pattern)
      result = ptx::maskAndXor(moved, constant(mask),
                               result ? *result : constant(pattern));
    else
      result = mask == UINT32_MAX ? moved : moved & constant(mask);
  };

  int count = int(lanes.front().size());
  for (int first = 0, width = 0; first < count; first += width) {
    // A field is a range of bits that are neighbours in every lane's source.
    auto goesOn = [&](const Bits &lane) {
      Bit start = lane[first], next = lane[first + width];
      return next.word == start.word &&
             (!next.word || next.position == start.position + width);
    };
    for (width = 1; first + width < count && llvm::all_of(lanes, goesOn);)
      ++width;
    int target = place + first;
    uint32_t mask = llvm::maskTrailingOnes<uint32_t>(width) << target;

    if (lanes.size() == 2 && laneWidth == 16) {
      if (std::optional<Expr> pair =
              alignPair(lanes[0][first], lanes[1][first], width, target)) {
        add(*pair, mask | mask << 16);
        continue;
      }
    }
    if (lanes.size() == 4 && laneWidth == 8) {
      SmallVector<Bit, 4> starts = llvm::map_to_vector<4>(
          lanes, [&](const Bits &lane) { return lane[first]; });
      if (std::optional<Expr> bytes = alignBytes(starts, width, target)) {
        add(*bytes, mask * 0x01010101);
        continue;
      }
    }
    llvm::SmallMapVector<std::pair<Value, int>, uint32_t, 4> shifts;
    for (auto [lane, bits] : llvm::enumerate(lanes))
      if (Bit start = bits[first]; start.word)
        shifts[{start.word, int(lane) * laneWidth + target - start.position}] |=
            mask << lane * laneWidth;
    for (auto [shift, laneMasks] : shifts)
      add(shiftLeft(shift.first, shift.second), laneMasks);
  }
  return result ? *result : constant(pattern);
}
