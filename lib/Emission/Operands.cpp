// Computes a tensor-core operand a word at a time.
#include "qgemm/Emission/Operands.h"

#include "BitFields.h"
#include "CodeTables.h"

#include "qgemm/Emission/PTXInstructions.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <array>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The elements of one vector that make up a word.
struct Lanes {
  Value vector;
  SmallVector<int64_t, 4> indices;

  Lanes of(Value other) const { return {other, indices}; }
  Type getType() const { return getElementTypeOrSelf(vector); }
  int getWidth() const { return int(getType().getIntOrFloatBitWidth()); }
};

Lanes skipShuffles(const Lanes &lanes) {
  Lanes source;
  for (int64_t index : lanes.indices) {
    Element element = qgemm::skipShuffles({lanes.vector, index});
    if (source.vector && source.vector != element.vector)
      return lanes;
    source.vector = element.vector;
    source.indices.push_back(element.index);
  }
  return source;
}

/// Integers that an op widens, or converts to floats.
struct Integers {
  SmallVector<Bits, 4> lanes;
  bool isSigned;

  int getWidth() const { return int(lanes.front().size()); }
  /// What flipping the sign bit adds, which makes the integers unsigned.
  uint32_t getBias() const { return isSigned ? 1U << (getWidth() - 1) : 0; }
};

uint32_t repeat(uint32_t lane, int width) {
  return lane * (UINT32_MAX / llvm::maskTrailingOnes<uint32_t>(width));
}

class Packer {
public:
  explicit Packer(ImplicitLocOpBuilder &b) : b(b), tracer(b) {}

  /// The lanes as a vector of 32 bits.
  Expr pack(Lanes lanes, unsigned depth = 0) {
    lanes = skipShuffles(lanes);
    std::array<int64_t, 4> indices = {};
    llvm::copy(lanes.indices, indices.begin());
    auto key = std::tuple_cat(std::tuple(lanes.vector), indices);
    if (Value known = packed.lookup(key))
      return {b, known};
    std::optional<Expr> word;
    if (Operation *op = lanes.vector.getDefiningOp(); op && depth < kMaxDepth)
      word = repeatOp(op, lanes, depth + 1);
    if (!word)
      word = fromWord(tracer.gather(trace(lanes), lanes.getWidth()), lanes);
    packed[key] = *word;
    return *word;
  }

  /// The E2M1 codes and E8M0 scales whose products in bf16 `lanes` are.
  static std::optional<std::array<Lanes, 2>> findMicroscaled(Lanes lanes) {
    lanes = skipShuffles(lanes);
    auto product = lanes.vector.getDefiningOp<arith::MulFOp>();
    if (!product || !lanes.getType().isBF16())
      return std::nullopt;
    std::array<Lanes, 2> sources;
    for (auto [source, factor] : llvm::zip(sources, product->getOperands())) {
      source = skipShuffles(lanes.of(factor));
      auto convert = source.vector.getDefiningOp<ConvertOp>();
      if (!convert)
        return std::nullopt;
      source.vector = convert.getSource();
    }
    if (!isa<Float4E2M1FNType>(sources[0].getType()) ||
        !isa<Float8E8M0FNUType>(sources[1].getType()) ||
        !llvm::all_equal(sources[1].indices))
      return std::nullopt;
    return sources;
  }

  /// A scale up to 1 has room for the 2^126 that placed codes lack, which saves
  /// a multiplication. Larger scales are rare. They count as 2^128 times too
  /// small at first, and a branch makes up for that.
  SmallVector<Value> packMicroscaled(ArrayRef<Lanes> all) {
    constexpr int kFraction = 7, kTopBit = 7;
    SmallVector<Value> words;
    SmallVector<Lanes> scales;
    llvm::SmallMapVector<Value, uint32_t, 4> topBits;
    for (const Lanes &lanes : all) {
      auto [codes, own] = *findMicroscaled(lanes);
      Bit top = trace(own).front()[kTopBit];
      topBits[top.word] |= top.word ? 1U << top.position : 0;
      Expr factor = withNeighbour(own, [&](const Lanes &both) {
        SmallVector<Bits, 4> bits = trace(both);
        for (Bits &each : bits)
          each.pop_back();
        return fromWord(tracer.gather(bits, 16, kFraction) +
                            tracer.constant(repeat(126 << kFraction, 16)),
                        lanes);
      });
      words.push_back(placeFp4(codes, lanes) * factor);
      scales.push_back(own);
    }
    Expr large = tracer.constant(0);
    for (auto [word, mask] : topBits)
      if (word)
        large = large | (Expr(b, word) & tracer.constant(mask));
    auto branch = scf::IfOp::create(b, ValueRange(words).getTypes(), large > 0,
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, words);
    b.setInsertionPointToStart(branch.thenBlock());
    for (auto [word, lanes, own] : llvm::zip(words, all, scales)) {
      SmallVector<Bits, 4> bits = trace(own);
      for (Bits &each : bits)
        each = {each[kTopBit]};
      // 2^64 or 1. The second time, the scale's NaN comes with it.
      Expr half = fromWord(tracer.gather(bits, 16, kFraction + 6) +
                               tracer.constant(repeat(127 << kFraction, 16)),
                           lanes);
      word = Expr(b, word) * half * fma(decodeExponents(own, lanes), 0, half);
    }
    scf::YieldOp::create(b, words);
    return branch.getResults();
  }

  SmallVector<Bits, 4> trace(const Lanes &lanes) {
    return llvm::map_to_vector<4>(lanes.indices, [&](int64_t index) {
      return tracer.trace({lanes.vector, index});
    });
  }

  /// The lanes of the narrowest codes, before anything is computed from them.
  static Lanes findCodes(Lanes lanes) {
    while (true) {
      lanes = skipShuffles(lanes);
      Operation *op = lanes.vector.getDefiningOp();
      if (isa_and_present<arith::SelectOp>(op))
        lanes = lanes.of(op->getOperand(1));
      else if (lanes.getWidth() == 8 && !lanes.getType().isInteger())
        return lanes;
      else if (isa_and_present<arith::SubFOp, arith::MulFOp, arith::SubIOp,
                               arith::ExtSIOp, ConvertOp>(op))
        lanes = lanes.of(op->getOperand(0));
      else
        return lanes;
    }
  }

private:
  static constexpr unsigned kMaxDepth = 32;

  static VectorType getVectorType(const Lanes &lanes) {
    return VectorType::get(int64_t(lanes.indices.size()), lanes.getType());
  }

  Expr fromWord(Expr word, const Lanes &lanes) {
    word = word.resize(lanes.indices.size() * lanes.getWidth());
    return word.create<vector::BitCastOp>(
        getVectorType(lanes),
        Expr::fromElements(VectorType::get(1, word.type()), word));
  }

  Expr extract(const Lanes &lanes) {
    return Expr::fromElements(
        getVectorType(lanes),
        llvm::map_to_vector(lanes.indices, [&](int64_t index) {
          return Expr(b, vector::ExtractOp::create(b, lanes.vector, index));
        }));
  }

  static bool hasNeighbour(const Lanes &lanes) {
    return (lanes.indices.front() | 1) <
           cast<VectorType>(lanes.vector.getType()).getNumElements();
  }

  /// A scale is computed with its neighbour; repeating it then costs nothing.
  static Expr withNeighbour(const Lanes &scale,
                            function_ref<Expr(const Lanes &)> compute) {
    if (!hasNeighbour(scale))
      return compute(scale);
    int64_t first = scale.indices.front();
    Expr both = compute({scale.vector, {first & ~1, first | 1}});
    return both.create<vector::ShuffleOp>(
        both, both, ArrayRef<int64_t>{first & 1, first & 1});
  }

  std::optional<Expr> repeatOp(Operation *op, const Lanes &lanes,
                               unsigned depth) {
    auto operand = [&](unsigned number) {
      return pack(lanes.of(op->getOperand(number)), depth);
    };
    if (lanes.getWidth() == 16 && llvm::all_equal(lanes.indices) &&
        isa<ConvertOp, arith::MulFOp>(op) && hasNeighbour(lanes))
      return withNeighbour(
          lanes, [&](const Lanes &both) { return pack(both, depth); });
    if (auto convert = dyn_cast<ConvertOp>(op);
        convert && lanes.getWidth() == 16 && !lanes.getType().isInteger())
      return decode(convert, lanes);
    if (std::optional<Expr> bytes = lookUp(lanes))
      return bytes;
    if (isa<arith::ExtSIOp, arith::SubIOp>(op) && lanes.getWidth() == 8)
      if (std::optional<Expr> bytes = widenToBytes(op, lanes))
        return bytes;
    if (isa<arith::MulFOp>(op))
      if (std::optional<Expr> tiny = findTinyFp4(op, lanes))
        return tiny;
    if (isa<arith::SubFOp>(op))
      if (std::optional<Expr> difference = subtractZeros(op, lanes, depth))
        return difference;
    // One instruction rounds both, and leaves them in their word.
    if (isa<arith::TruncFOp>(op) && lanes.getWidth() == 16) {
      Expr wide = extract(lanes.of(op->getOperand(0)));
      Operation *pair = b.clone(*op);
      pair->setOperand(0, wide);
      pair->getResult(0).setType(getVectorType(lanes));
      return Expr(b, pair->getResult(0));
    }
    if (auto select = dyn_cast<arith::SelectOp>(op);
        select && isa<VectorType>(select.getCondition().getType())) {
      Lanes conditions = skipShuffles(lanes.of(select.getCondition()));
      Value condition =
          llvm::all_equal(conditions.indices)
              ? vector::ExtractOp::create(b, conditions.vector,
                                          conditions.indices.front())
              : Value(extract(conditions));
      Expr inside = operand(1);
      return inside.create<arith::SelectOp>(condition, inside, operand(2));
    }
    if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::SubIOp,
             arith::XOrIOp>(op))
      return std::nullopt;
    Expr lhs = operand(0), rhs = operand(1);
    Operation *narrow = b.clone(*op);
    narrow->setOperands({lhs, rhs});
    narrow->getResult(0).setType(lhs.type());
    return Expr(b, narrow->getResult(0));
  }

  /// Two or four neighbouring 8-bit floats that a table gives.
  std::optional<Expr> lookUp(Lanes lanes) {
    lanes = skipShuffles(lanes);
    int64_t first = lanes.indices.front(),
            count = int64_t(lanes.indices.size());
    if (first % count != 0 ||
        !llvm::equal(lanes.indices, llvm::seq(first, first + count)))
      return std::nullopt;
    std::optional<Expr> word =
        lookUpCodes(b, tracer, lanes.vector, first / 4 * 4);
    if (!word)
      return std::nullopt;
    return fromWord(*word >> first % 4 * 8, lanes);
  }

  std::optional<Integers> findIntegers(Lanes lanes) {
    lanes = skipShuffles(lanes);
    Operation *op = lanes.vector.getDefiningOp();
    if (!isa_and_present<ConvertOp, arith::ExtSIOp, arith::ExtUIOp>(op))
      return std::nullopt;
    Lanes source = lanes.of(op->getOperand(0));
    if (!source.getType().isInteger() || source.getWidth() > 32)
      return std::nullopt;
    auto convert = dyn_cast<ConvertOp>(op);
    Integers integers = {trace(source), convert ? !convert.getIsUnsigned()
                                                : isa<arith::ExtSIOp>(op)};
    while (!integers.isSigned && integers.getWidth() > 1 &&
           llvm::none_of(integers.lanes,
                         [](const Bits &bits) { return bits.back().word; }))
      for (Bits &bits : integers.lanes)
        bits.pop_back();
    return integers;
  }

  static int countFractionBits(const Lanes &lanes) {
    return int(cast<FloatType>(lanes.getType()).getFPMantissaWidth()) - 1;
  }

  /// The bits of the float whose bit `place` counts 1.
  static uint32_t getUnitPattern(const Lanes &lanes, int place = 0) {
    int fraction = countFractionBits(lanes) - place;
    APFloat unit(cast<FloatType>(lanes.getType()).getFloatSemantics(),
                 uint64_t{1} << fraction);
    return repeat(unit.bitcastToAPInt().getZExtValue(), 16);
  }

  /// Integers in the fraction of that float, and what it has added to them. If
  /// it has room, they keep their place in a byte, which saves a shift.
  std::pair<Expr, double> placeInFraction(const Integers &integers,
                                          const Lanes &lanes) {
    int fraction = countFractionBits(lanes);
    int place = integers.lanes.front().front().position % 8;
    if (place + integers.getWidth() > fraction)
      place = 0;
    Expr word = tracer.gather(integers.lanes, 16, place,
                              getUnitPattern(lanes, place) |
                                  repeat(integers.getBias() << place, 16));
    return {fromWord(word, lanes),
            (1U << (fraction - place)) + integers.getBias()};
  }

  /// The top bit has no room in the fraction. It goes to the exponent of the
  /// float that is subtracted, which doubles it.
  Expr decodeWithTopBit(const Integers &integers, const Lanes &lanes) {
    int fraction = countFractionBits(lanes);
    uint32_t top = repeat(1U << fraction, 16), unit = getUnitPattern(lanes);
    SmallVector<Bits, 4> rests = integers.lanes, tops;
    for (Bits &bits : rests)
      tops.push_back({bits.pop_back_val()});
    Expr low = tracer.gather(rests, 16, 0, unit);
    Expr high =
        tracer.gather(tops, 16, fraction, unit | (integers.isSigned ? 0 : top));
    Expr value = fromWord(low, lanes) - fromWord(high, lanes);
    return integers.isSigned ? value : value + (1U << fraction);
  }

  /// E2M1's bits straddle the wide float's exponent and fraction, which gives
  /// its subnormal for free. The value is then too small by a power of two.
  Expr placeFp4(const Lanes &codes, const Lanes &lanes) {
    SmallVector<Bits, 4> bits = trace(codes);
    int low = countFractionBits(lanes) - 1, sign = 12;
    uint32_t magnitudes = repeat(7U << low, 16), signs = repeat(0x8000, 16);
    std::optional<Expr> word;
    Bit start = bits[0][0], other = bits[1][0];
    if (start.word == other.word && other.position == start.position + 16 &&
        start.position % 4 == 0 && tracer.findField(bits[0]) &&
        tracer.findField(bits[1])) {
      // One word has room for the signs and magnitudes of two pairs.
      int apart = low + 4 <= sign ? 4 : 8, upper = start.position | apart;
      Expr both = ptx::selectBits(signs | signs >> apart,
                                  tracer.shiftLeft(start.word, sign - upper),
                                  tracer.shiftLeft(start.word, low - upper));
      word = both << (upper - start.position) &
             tracer.constant(magnitudes | signs);
    } else if (low + 4 <= sign) {
      // One multiplication makes two copies that do not overlap.
      int place = bits.front().front().position % 8 == 4 ? 4 : 0;
      word = tracer.gather(bits, 16, place) *
                 ((1U << (sign - place)) + (1U << (low - place))) &
             tracer.constant(magnitudes | signs);
    } else {
      Expr high = tracer.gather(bits, 16, sign);
      word = (high >> (sign - low) & tracer.constant(magnitudes)) |
             (high & tracer.constant(signs));
    }
    return fromWord(*word, lanes);
  }

  static double getSmallestNormal(const Lanes &lanes) {
    return APFloat::getSmallestNormalized(
               cast<FloatType>(lanes.getType()).getFloatSemantics())
        .convertToDouble();
  }

  /// Codes that `op` multiplies by that power of two need no more work.
  std::optional<Expr> findTinyFp4(Operation *op, const Lanes &lanes) {
    Lanes floats = skipShuffles(lanes.of(op->getOperand(0)));
    auto convert = floats.vector.getDefiningOp<ConvertOp>();
    APFloat factor(0.0);
    if (lanes.getWidth() != 16 || !convert ||
        !isa<Float4E2M1FNType>(getElementTypeOrSelf(convert.getSource())) ||
        !matchPattern(op->getOperand(1), m_ConstantFloat(&factor)) ||
        factor.convertToDouble() != getSmallestNormal(lanes))
      return std::nullopt;
    return placeFp4(floats.of(convert.getSource()), lanes);
  }

  /// E8M0 is the exponent of bf16, but for its two ends: 0 is a subnormal, and
  /// 255 is no infinity but NaN.
  Expr decodeExponents(const Lanes &codes, const Lanes &lanes) {
    int fraction = countFractionBits(lanes);
    Expr value = fromWord(tracer.gather(trace(codes), 16, fraction), lanes);
    return fma(value, 0, max(value, getSmallestNormal(lanes) / 2));
  }

  Expr decode(ConvertOp op, const Lanes &lanes) {
    Lanes codes = lanes.of(op.getSource());
    if (isa<Float4E2M1FNType>(codes.getType()))
      return placeFp4(codes, lanes) * (1 / getSmallestNormal(lanes));
    if (isa<Float8E8M0FNUType>(codes.getType()) && lanes.getType().isBF16())
      return decodeExponents(codes, lanes);
    if (std::optional<Integers> integers = findIntegers(lanes)) {
      int fraction = countFractionBits(lanes);
      if (integers->getWidth() <= fraction) {
        auto [biased, bias] = placeInFraction(*integers, lanes);
        return biased - bias;
      }
      if (integers->getWidth() == fraction + 1 &&
          !(getUnitPattern(lanes) >> fraction & 1))
        return decodeWithTopBit(*integers, lanes);
    }
    std::optional<Expr> source = lookUp(codes);
    if (!source)
      source =
          codes.getWidth() == 8 || codes.getWidth() == 16
              ? fromWord(tracer.gather(trace(codes), codes.getWidth()), codes)
              : extract(codes);
    Operation *narrow = b.clone(*op);
    narrow->setOperand(0, *source);
    narrow->getResult(0).setType(getVectorType(lanes));
    return {b, narrow->getResult(0)};
  }

  /// Takes the zero point away together with the bias, if their sum is exact.
  std::optional<Expr> subtractZeros(Operation *op, const Lanes &lanes,
                                    unsigned depth) {
    if (lanes.getWidth() != 16)
      return std::nullopt;
    Lanes subtrahend = lanes.of(op->getOperand(1));
    std::optional<Integers> codes = findIntegers(lanes.of(op->getOperand(0)));
    std::optional<Integers> zeros = findIntegers(subtrahend);
    int fraction = countFractionBits(lanes);
    if (!codes || !zeros ||
        std::max(codes->getWidth(), zeros->getWidth()) > fraction ||
        codes->getBias() + (1U << zeros->getWidth()) - zeros->getBias() >
            1U << fraction)
      return std::nullopt;
    auto [biased, bias] = placeInFraction(*codes, lanes);
    return biased - (pack(subtrahend, depth) + bias);
  }

  /// With 128 added, no byte of the difference borrows from its neighbour.
  std::optional<Expr> widenToBytes(Operation *op, const Lanes &lanes) {
    bool hasZeros = isa<arith::SubIOp>(op);
    std::optional<Integers> codes =
        findIntegers(hasZeros ? lanes.of(op->getOperand(0)) : lanes);
    std::optional<Integers> zeros;
    if (hasZeros)
      zeros = findIntegers(lanes.of(op->getOperand(1)));
    if (!codes || codes->getWidth() > 6 ||
        (hasZeros && (!zeros || zeros->getWidth() > 6)))
      return std::nullopt;
    auto gatherUnsigned = [&](const Integers &integers) {
      return tracer.gather(integers.lanes, 8, 0, repeat(integers.getBias(), 8));
    };
    uint32_t middle = repeat(0x80, 8);
    Expr shift = tracer.constant(middle - repeat(codes->getBias(), 8));
    if (zeros)
      shift = shift + tracer.constant(repeat(zeros->getBias(), 8)) -
              gatherUnsigned(*zeros);
    return fromWord((gatherUnsigned(*codes) + shift) ^ tracer.constant(middle),
                    lanes);
  }

  ImplicitLocOpBuilder &b;
  BitTracer tracer;
  DenseMap<std::tuple<Value, int64_t, int64_t, int64_t, int64_t>, Value> packed;
};

Lanes getLanes(Value fragment, int64_t first, int64_t stride) {
  Lanes lanes = {fragment, {}};
  for (int lane = 0; lane < 32 / lanes.getWidth(); ++lane)
    lanes.indices.push_back(first + lane * stride);
  return lanes;
}

Lanes getLanesOfWord(Value fragment, int64_t number, int64_t stride) {
  int64_t range =
      stride * 32 / getElementTypeOrSelf(fragment).getIntOrFloatBitWidth();
  return getLanes(fragment, number / stride * range + number % stride, stride);
}

Value toWord(Expr lanes) {
  auto type = VectorType::get(1, lanes.builder().getI32Type());
  return lanes.create<vector::BitCastOp>(type, lanes).elements().front();
}

int64_t countWords(Value fragment) {
  auto type = cast<VectorType>(fragment.getType());
  return llvm::divideCeilSigned(
      type.getNumElements() * type.getElementTypeBitWidth(), 32);
}

} // namespace

SmallVector<Value> qgemm::packOperand(ImplicitLocOpBuilder &b, Value fragment,
                                      int64_t stride) {
  Packer packer(b);
  return llvm::map_to_vector(llvm::seq(countWords(fragment)), [&](int64_t i) {
    return toWord(packer.pack(getLanesOfWord(fragment, i, stride)));
  });
}

bool qgemm::gainsFromBranch(Value fragment, int64_t stride) {
  return llvm::all_of(llvm::seq(countWords(fragment)), [&](int64_t i) {
    return Packer::findMicroscaled(getLanesOfWord(fragment, i, stride));
  });
}

SmallVector<Value> qgemm::packWithBranch(ImplicitLocOpBuilder &b,
                                         Value fragment, int64_t stride,
                                         ArrayRef<int64_t> numbers) {
  SmallVector<Lanes> all = llvm::map_to_vector(numbers, [&](int64_t number) {
    return getLanesOfWord(fragment, number, stride);
  });
  return llvm::map_to_vector(Packer(b).packMicroscaled(all),
                             [&](Value lanes) { return toWord({b, lanes}); });
}

int64_t qgemm::findCheapestStride(ImplicitLocOpBuilder &b, Value fragment,
                                  int64_t count) {
  Packer packer(b);
  for (int64_t stride = 1;; stride *= 2) {
    Lanes lanes = getLanes(fragment, 0, stride);
    Lanes codes = Packer::findCodes(lanes);
    // The hardware converts 8-bit floats in neighbouring pairs.
    bool isFloat = codes.getWidth() == 8 && !codes.getType().isInteger();
    if (lanes.indices.back() >= count || codes.getWidth() > 8 ||
        (isFloat && lanes.getWidth() == 8))
      return 1;
    SmallVector<Bits, 4> bits = packer.trace(codes);
    if (bits[0][0].word == bits[1][0].word &&
        bits[1][0].position ==
            bits[0][0].position + (isFloat ? 8 : lanes.getWidth()))
      return stride;
  }
}
