#include "Codes.h"
#include "qgemm/Emission/PTXInstructions.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr uint32_t kF32Exponent = 0x7F800000;
constexpr uint32_t kByteSigns = 0x80808080;
constexpr unsigned kF32Mantissa = 23;

/// What the encoders need to know about a float type.
struct Limits {
  explicit Limits(Type type) {
    const llvm::fltSemantics &semantics =
        cast<FloatType>(type).getFloatSemantics();
    mantissaBits = APFloat::semanticsPrecision(semantics) - 1;
    minExponent = APFloat::semanticsMinExponent(semantics);
    APFloat value = APFloat::getLargest(semantics);
    largest = value.convertToDouble();
    largestCode = value.bitcastToAPInt().getZExtValue();
    lastStep = std::ldexp(1.0, ilogb(value) - mantissaBits);
  }

  int mantissaBits, minExponent;
  uint32_t largestCode;
  double largest;
  /// The distance from `largest` to its neighbour.
  double lastStep;
};

} // namespace

static Expr makePair(Expr low, Expr high) {
  return Expr::fromElements(VectorType::get(2, low.type()), {low, high});
}

static Expr pairToWord(Expr pair) {
  return pair.create<LLVM::BitcastOp>(pair.builder().getI32Type(), pair);
}

static Expr wordToHalves(Expr word) {
  return word.create<LLVM::BitcastOp>(
      VectorType::get(2, word.builder().getF16Type()), word);
}

/// One byte of each of four words, numbered from the lowest.
static Expr gatherByte(ArrayRef<Expr> words, unsigned byte) {
  unsigned selector = 0x40 + 0x11 * byte;
  Expr low = ptx::permuteBytes(words[0], getOrZero(words, 1), selector);
  if (words.size() <= 2)
    return low;
  Expr high = ptx::permuteBytes(words[2], getOrZero(words, 3), selector);
  return ptx::permuteBytes(low, high, 0x5410);
}

//===----------------------------------------------------------------------===//
// Encoding
//===----------------------------------------------------------------------===//

static Expr encodeInHardware(ArrayRef<Expr> values, Type type,
                             Rounding rounding = Rounding::NearestEven,
                             bool saturate = true) {
  SmallVector<Expr> pairs;
  for (unsigned i = 0; i < values.size(); i += 2)
    pairs.push_back(ptx::encodePair(values[i], getOrZero(values, i + 1), type,
                                    rounding, saturate));
  if (type.getIntOrFloatBitWidth() == 8)
    return pairToWord(makePair(pairs[0], getOrZero(pairs, 1)));
  for (Expr &pair : pairs)
    pair = pair.resize(32);
  return gatherByte(pairs, 0);
}

static Expr encodeWide(ArrayRef<Expr> values, const Encoding &encoding) {
  SmallVector<Expr> clamped(values);
  if (encoding.saturate) {
    double largest = Limits(encoding.type).largest;
    for (Expr &x : clamped)
      x = replaceIf(abs(x) > largest, copySign(x.constant(largest), x), x);
  }
  if (clamped.size() == 1)
    return clamped[0].cast<LLVM::FPTruncOp>(encoding.type).bits().resize(32);
  return pairToWord(
      makePair(clamped[0], clamped[1]).cast<LLVM::FPTruncOp>(encoding.type));
}

static Expr encodeFp8InHardware(ArrayRef<Expr> values,
                                const Encoding &encoding) {
  Expr word = encodeInHardware(values, encoding.type);
  if (encoding.saturate)
    return word;
  // The instruction saturates. The next code is the infinity or the NaN.
  Limits limits(encoding.type);
  double tie = limits.largest + limits.lastStep / 2;
  for (auto [i, x] : llvm::enumerate(values)) {
    Expr overflows = limits.largestCode % 2 ? abs(x) >= tie : abs(x) > tie;
    word = replaceIf(overflows, word + (1u << 8 * i), word);
  }
  return word;
}

/// The power of two whose steps a magnitude is rounded to.
static Expr findBinade(Expr magnitude, const Limits &limits) {
  return max((magnitude.bits() & kF32Exponent).asF32(),
             std::ldexp(1.0, limits.minExponent));
}

static Expr encodeFp8InSoftware(ArrayRef<Expr> values,
                                const Encoding &encoding) {
  Limits limits(encoding.type);
  double limit = limits.largest + (encoding.saturate ? 0 : limits.lastStep);
  double nan = limits.largest + (0x7F - limits.largestCode) * limits.lastStep;
  if (isa<Float8E5M2Type>(encoding.type))
    nan = 0x1.Cp16; // Its NaN lies a binade higher, where steps are doubled.

  // Adding `binade * 2^dropped` rounds to the grid and leaves the number of
  // steps in the lowest bits. The code is that number plus the binade's
  // exponent field; `rebias`, which is even, corrects the field's bias.
  unsigned dropped = kF32Mantissa - limits.mantissaBits;
  uint32_t bias = 127 + limits.minExponent + dropped;
  uint32_t rebias = -(bias << limits.mantissaBits) & 0xFF;
  double shifter = std::ldexp(1 + rebias * 0x1p-23, dropped);
  SmallVector<Expr> codes, signs;
  for (Expr x : values) {
    Expr invalid = isNan(x);
    Expr magnitude = replaceIf(invalid, nan, min(abs(x), limit));
    Expr sum = fma(findBinade(magnitude, limits), shifter, magnitude).bits();
    codes.push_back(sum + (sum >> dropped));
    signs.push_back(replaceIf(invalid, 0, x.bits()));
  }
  return ptx::selectBits(kByteSigns, gatherByte(signs, 3),
                         gatherByte(codes, 0));
}

/// Scales `x` by 2^-14, so that E2M1's grid becomes the top of f16's, and makes
/// rounding ties up equal to rounding them to even.
///
/// The seven ties have the significands 1 and 1.25, which must go down, and 1.5
/// and 1.75, which must go up. These two factors were searched for: their two
/// roundings move the first kind just below itself, and no other value across a
/// tie. Each step is monotonic, so the ties and their neighbours prove it.
static Expr scaleForE2M1(Expr x) { return x * 0x1.000B52p0 * 0x1.FFE95Cp-15; }

/// 6 after that scaling, and its bits as an f16.
constexpr double kScaledSix = 0x1.8p-12;
constexpr uint32_t kScaledSixBits = 0x0E00;

/// Clamps f16 bits to at most `kScaledSix`, without their sign.
static Expr clampMagnitude(Expr half) {
  return min(half & 0x7FFF, kScaledSixBits);
}

/// Two scaled values as a word of f16, and their clamped magnitudes as another.
static std::pair<Expr, Expr> truncateForE2M1(Expr low, Expr high,
                                             const Chip &chip) {
  low = scaleForE2M1(low);
  high = scaleForE2M1(high);
  if (chip.has(Feature::PackedHalfOps)) {
    Expr pair = ptx::truncateToHalves(low, high);
    return {pairToWord(pair), pairToWord(min(abs(pair), kScaledSix))};
  }
  low = ptx::truncateToHalf(low).bits();
  high = ptx::truncateToHalf(high).bits();
  return {pairToWord(makePair(low, high)),
          pairToWord(makePair(clampMagnitude(low), clampMagnitude(high)))};
}

/// A magnitude's high byte is its code followed by the rounding bit. This
/// rounds such bytes, and leaves each code with its sign in the high nibble.
static Expr roundE2M1Bytes(Expr signs, Expr magnitudes, uint32_t halfSteps) {
  return ptx::selectBits(kByteSigns, signs, magnitudes * 8 + halfSteps);
}

static Expr encodeE2M1InSoftware(ArrayRef<Expr> values, const Chip &chip) {
  if (values.size() == 1) {
    Expr half = ptx::truncateToHalf(scaleForE2M1(values[0])).bits();
    return (((clampMagnitude(half) + 0x100) >> 9) | ((half >> 12) & 8))
        .resize(32);
  }
  if (values.size() == 2) {
    auto [signs, magnitudes] = truncateForE2M1(values[0], values[1], chip);
    Expr codes = roundE2M1Bytes(signs, magnitudes, 0x08000800);
    return ptx::selectBits(0xF0, codes >> 24, codes >> 12);
  }

  // The codes of every other value from `first` on.
  auto encodeAlternate = [&](unsigned first) {
    SmallVector<Expr, 2> signs, magnitudes;
    for (unsigned i = first; i < values.size(); i += 4) {
      auto pair = truncateForE2M1(values[i], getOrZero(values, i + 2), chip);
      signs.push_back(pair.first);
      magnitudes.push_back(pair.second);
    }
    auto highBytes = [](ArrayRef<Expr> pairs) {
      return ptx::permuteBytes(pairs[0], getOrZero(pairs, 1), 0x7531);
    };
    return roundE2M1Bytes(highBytes(signs), highBytes(magnitudes), 0x08080808);
  };
  Expr even = encodeAlternate(0) >> 4;
  return ptx::selectBits(0xF0F0F0F0, encodeAlternate(1), even);
}

/// As for FP8, an addition leaves the number of steps in the lowest bits.
static Expr encodeFp6(ArrayRef<Expr> values, Type type) {
  Limits limits(type);
  unsigned dropped = kF32Mantissa - limits.mantissaBits;
  uint32_t firstField = (127 + limits.minExponent) << limits.mantissaBits;
  SmallVector<Expr> codes;
  for (Expr x : values) {
    Expr magnitude = min(abs(x), limits.largest);
    Expr binade = findBinade(magnitude, limits);
    Expr steps = fma(binade, std::ldexp(1.0, dropped), magnitude).bits() & 0x1F;
    Expr sign = replaceIf(isNan(x), 0, (x.bits() >> 26) & 0x20);
    codes.push_back((steps + (binade.bits() >> dropped) - firstField) | sign);
  }
  return joinCodes(codes, 6);
}

static Expr encodeE8M0(ArrayRef<Expr> values, const Encoding &encoding,
                       const Chip &chip) {
  bool nearest = encoding.rounding == Rounding::NearestEven;
  bool up = encoding.rounding == Rounding::Up;
  SmallVector<Expr> results =
      llvm::map_to_vector(values, [](Expr x) { return abs(x); });
  if (!nearest && chip.has(Feature::E8M0Conversion))
    return encodeInHardware(results, encoding.type,
                            up ? Rounding::Up : Rounding::TowardZero,
                            encoding.saturate);

  for (Expr &x : results) {
    Expr code = (x.bits() + (nearest ? 0x400000
                             : up    ? 0x7FFFFF
                                     : 0)) >>
                kF32Mantissa;
    // Code 0 is an f32 subnormal, so the first threshold is irregular.
    if (nearest || up)
      code = replaceIf(x.bits() < (up ? 0x400001 : 0x600000), 0, code);
    x = encoding.saturate ? replaceIf(isNan(x), 255, min(code, 254))
                          : min(code, 255);
  }
  return joinCodes(results, 8);
}

Expr qgemm::encodeFloats(ArrayRef<Expr> values, const Encoding &encoding,
                         const Chip &chip) {
  if (encoding.width() >= 16)
    return encodeWide(values, encoding);
  if (isa<Float8E8M0FNUType>(encoding.type))
    return encodeE8M0(values, encoding, chip);
  if (encoding.width() == 6)
    return encodeFp6(values, encoding.type);
  if (isa<Float4E2M1FNType>(encoding.type))
    return chip.has(Feature::Fp4Conversion)
               ? encodeInHardware(values, encoding.type)
               : encodeE2M1InSoftware(values, chip);
  return chip.has(Feature::Fp8Conversion)
             ? encodeFp8InHardware(values, encoding)
             : encodeFp8InSoftware(values, encoding);
}

/// Every step is exact. Not for bf16, whose least steps have no reciprocal.
static Expr pickNeighbour(Expr x, Expr random, const Limits &limits) {
  Expr magnitude = min(abs(x), limits.largest);
  Expr step =
      findBinade(magnitude, limits) * std::ldexp(1.0, -limits.mantissaBits);
  // The reciprocal of a power of two has the opposite exponent.
  Expr steps = magnitude * (random.constant(0x7F000000) - step.bits()).asF32();
  Expr whole = steps.apply<math::FloorOp>();
  Expr threshold = x.constant(2) - ((random << 7) | 0x3F800000).asF32();
  whole = replaceIf(steps - whole >= threshold, whole + 1, whole);
  return replaceIf(isNan(x), x, copySign(whole * step, x));
}

/// An instruction for four values takes 32 bits, so it gets the top 8 of each.
static Expr encodeInFours(ArrayRef<Expr> values, ArrayRef<Expr> random,
                          Type type) {
  SmallVector<Expr> words;
  for (size_t first = 0; first < values.size(); first += 4) {
    SmallVector<Expr> bits;
    for (Expr own : random.slice(first, 4))
      bits.push_back(own >> 8);
    words.push_back(ptx::roundToFourCodes(values.slice(first, 4),
                                          joinCodes(bits, 8), type));
  }
  return joinCodes(words, 4 * type.getIntOrFloatBitWidth());
}

Expr qgemm::encodeStochastically(ArrayRef<Expr> values, ArrayRef<Expr> random,
                                 Type type, bool isApproximate,
                                 const Chip &chip) {
  if (isApproximate && chip.has(Feature::StochasticRounding) &&
      values.size() % 4 == 0 &&
      isa<Float4E2M1FNType, Float8E4M3FNType, Float8E5M2Type>(type))
    return encodeInFours(values, random, type);
  // Only for bf16 does the PTX manual say which bits meet which.
  if (type.isBF16() && chip.has(Feature::StochasticRounding))
    return pairToWord(ptx::roundToBf16Pair(values[0], getOrZero(values, 1),
                                           joinCodes(random, 16)));
  SmallVector<Expr> picked;
  Limits limits(type);
  for (auto [x, bits] : llvm::zip(values, random)) {
    if (!type.isBF16()) {
      picked.push_back(pickNeighbour(x, bits, limits));
      continue;
    }
    Expr sum = min(abs(x), limits.largest).bits() + bits;
    picked.push_back(
        replaceIf(isNan(x), x, copySign((sum & 0xFFFF0000).asF32(), x)));
  }
  // No value is out of range, and narrow types are cheaper with saturation.
  Encoding encoding{type};
  encoding.saturate = encoding.width() < 16;
  return encodeFloats(picked, encoding, chip);
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

static SmallVector<Expr> decodeBf16(Expr word) {
  return {(word << 16).asF32(), (word & 0xFFFF0000).asF32()};
}

/// Two of a word's bytes as the high bytes of two halves.
static Expr spreadBytes(Expr word, unsigned pair) {
  return ptx::permuteBytes(word, 0, pair == 0 ? 0x1404 : 0x3424);
}

static Expr decodeE4M3InSoftware(Expr word, unsigned pair) {
  Expr spread = spreadBytes(word, pair);
  // Moving the fields into f16's keeps subnormals, and scales by 2^-8.
  Expr magnitudes = (spread >> 1) & 0x3F803F80;
  // Only the NaN code carries into f16's top exponent bit.
  Expr nans = (magnitudes + 0x00800080) & 0x40004000;
  return wordToHalves(magnitudes | nans | (spread & 0x80008000)) * 256;
}

/// The high bytes of the f16 values of four of a word's E2M1 codes.
static Expr lookUpE2M1(Expr word, unsigned quad) {
  Expr magnitudes = ptx::permuteBytes(word.constant(0x3E3C3800), 0x46444240,
                                      (word & 0x77777777) >> 16 * quad);
  Expr signs = ptx::permuteBytes(word << 4, word, quad == 0 ? 0x5140 : 0x7362);
  return ptx::selectBits(kByteSigns, signs, magnitudes);
}

static Expr decodeE8M0InSoftware(Expr code) {
  Expr power = max(code << kF32Mantissa, 0x400000).asF32();
  // Code 255 has become infinity, and this turns only that into NaN.
  return fma(power, 0, power);
}

/// Moving the fields into f16's keeps subnormals, and scales by a power of two.
static Expr decodeFp6(Expr word, unsigned pair, Type type) {
  Limits limits(type);
  Expr codes = word >> 12 * pair;
  Expr spread = (codes & 0x3F) | ((codes << 10) & 0x3F0000);
  return wordToHalves(((spread & 0x001F001F) << (10 - limits.mantissaBits)) |
                      ((spread & 0x00200020) << 10)) *
         std::ldexp(1.0, limits.minExponent + 14);
}

/// Codes `2 * pair` and `2 * pair + 1` of `word`.
static SmallVector<Expr> decodePair(Expr word, unsigned pair, Type type,
                                    const Chip &chip) {
  auto inHardware = [&] {
    unsigned width = 2 * type.getIntOrFloatBitWidth();
    return ptx::decodePair((word >> pair * width).resize(width).resize(16),
                           type);
  };
  if (type.isBF16())
    return decodeBf16(word);
  if (type.isF16())
    return wordToHalves(word).elements();
  if (isa<Float8E5M2Type>(type))
    return wordToHalves(spreadBytes(word, pair)).elements();
  if (isa<Float8E4M3FNType>(type))
    return chip.has(Feature::Fp8Conversion)
               ? inHardware().elements()
               : decodeE4M3InSoftware(word, pair).elements();
  if (type.getIntOrFloatBitWidth() == 6)
    return decodeFp6(word, pair, type).elements();
  if (isa<Float4E2M1FNType>(type))
    return chip.has(Feature::Fp4Conversion)
               ? inHardware().elements()
               : wordToHalves(spreadBytes(lookUpE2M1(word, pair / 2), pair % 2))
                     .elements();
  if (chip.has(Feature::E8M0Conversion))
    return decodeBf16(pairToWord(inHardware()));
  return {decodeE8M0InSoftware((word >> 16 * pair) & 0xFF),
          decodeE8M0InSoftware((word >> (16 * pair + 8)) & 0xFF)};
}

SmallVector<Expr> qgemm::decodeFloats(Expr word, unsigned count, Type type,
                                      const Chip &chip) {
  SmallVector<Expr> values;
  for (unsigned pair = 0; values.size() < count; ++pair)
    values.append(decodePair(word, pair, type, chip));
  values.truncate(count);
  return values;
}
