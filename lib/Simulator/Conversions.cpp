// The forms of cvt.
#include "Instructions.h"

#include "llvm/ADT/bit.h"

#include <cmath>

using namespace llvm;

namespace mlir::qgemm::sim {

namespace {
struct Conversion {
  /// Converts one element.
  uint64_t apply(uint64_t bits) const;
  /// Adds 16 random bits to the highest of those that an f32 loses.
  uint64_t applyWithCarry(uint32_t bits, uint16_t random) const;
  uint64_t toFloat(double value) const;
  uint64_t toInteger(double value) const;

  Type to, from;
  std::optional<Rounding> rounding, integerRounding;
  bool flushes, staysFinite;
  Clamp clamp;
};
} // namespace

Clamp Clamp::take(Decoder &decoder) {
  return {decoder.take("sat"), decoder.take("relu")};
}

double Clamp::apply(double value) const {
  if (saturates)
    return value > 0 ? std::min(value, 1.0) : 0;
  return rectifies && value <= 0 ? 0 : value;
}

static uint64_t getLargest(Type type) {
  return maskTrailingOnes<uint64_t>(type.bits - (type.kind == Type::Signed));
}

static int64_t getSmallest(Type type) {
  return type.kind == Type::Signed ? minIntN(type.bits) : 0;
}

static uint64_t saturateInteger(Type to, Type from, uint64_t bits) {
  int64_t value = from.extend(bits);
  if (from.kind == Type::Signed && value < 0)
    return std::max(value, getSmallest(to));
  return std::min<uint64_t>(value, getLargest(to));
}

uint64_t Conversion::toInteger(double value) const {
  if (std::isnan(value))
    return to.bits == 64 || from.bits == 64
               ? to.extend(uint64_t(1) << (to.bits - 1))
               : 0;
  if (value >= double(getLargest(to)))
    return getLargest(to);
  if (value <= double(getSmallest(to)))
    return getSmallest(to);
  return value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
}

uint64_t Conversion::toFloat(double value) const {
  uint64_t bits =
      to.format.encode(clamp.apply(value),
                       rounding.value_or(Rounding::NearestEven), staysFinite);
  return flushes && to.format == kF32 ? kF32.flush(bits) : bits;
}

uint64_t Conversion::apply(uint64_t bits) const {
  if (from.kind != Type::Float && to.kind != Type::Float)
    return clamp.saturates ? saturateInteger(to, from, bits)
                           : to.extend(from.extend(bits));

  if (from.kind != Type::Float) {
    uint64_t value = from.extend(bits);
    double high =
        0x1p32 * (from.kind == Type::Signed ? double(int32_t(Hi_32(value)))
                                            : double(Hi_32(value)));
    double low = Lo_32(value);
    return toFloat(to.format == kF64 ? high + low
                                     : addRoundingToOdd(high, low));
  }

  // This one is a shift, which keeps the sign and payload of a NaN.
  if (from.format == kBF16 && to.kind == Type::Float && to.format == kF32 &&
      !flushes && !clamp.saturates)
    return bits << 16;
  // So does a conversion from f64, as far as the payload fits.
  if (from.format == kF64 && to.kind == Type::Float &&
      std::isnan(kF64.decode(bits)) && !clamp.saturates) {
    uint64_t fraction = maskTrailingOnes<uint64_t>(to.format.fractionBits - 1);
    return (bits >> 63) * to.format.getSignBit() |
           ((to.format.getSignBit() - 1) & ~fraction) |
           (bits >> (kF64.fractionBits - to.format.fractionBits) & fraction);
  }
  if (flushes && from.format == kF32)
    bits = kF32.flush(bits);
  double value = from.format.decode(bits);
  if (integerRounding)
    value = roundToIntegral(value, *integerRounding);
  return to.kind == Type::Float ? toFloat(value) : toInteger(value);
}

uint64_t Conversion::applyWithCarry(uint32_t bits, uint16_t random) const {
  double value = kF32.decode(bits);
  if (!std::isfinite(value) || value == 0)
    return apply(bits);
  int exponent = std::max(std::ilogb(value), to.format.getMinExponent());
  double carry = std::ldexp(random, exponent - to.format.fractionBits - 16);
  return to.format.encode(addRoundingToOdd(value, std::copysign(carry, value)),
                          Rounding::Zero, staysFinite);
}

/// The manual gives each two values 16 random bits, and does not say how they
/// share them. Here the second takes them with its bytes swapped.
static Semantics decodeConvertFour(Decoder &decoder, Conversion conversion) {
  decoder.takeOneOf({"rs"});
  Register d = decoder.takeRegister();
  auto sources = decoder.takeRegisters();
  decoder.require(sources.size() == 4 && conversion.from.format == kF32 &&
                      conversion.staysFinite,
                  "four f32 and .satfinite");
  Register random = decoder.takeRegister();
  return [=](Thread &, uint64_t *r) {
    uint64_t codes = 0;
    for (auto [number, source] : enumerate(sources)) {
      auto bits = uint16_t(r[random] >> (number < 2 ? 16 : 0));
      codes = codes << conversion.to.bits |
              conversion.applyWithCarry(r[source],
                                        number % 2 ? byteswap(bits) : bits);
    }
    r[d] = codes;
  };
}

Semantics decodeConvert(Decoder &decoder) {
  Conversion conversion = {decoder.takeType(),     decoder.takeType(),
                           decoder.takeRounding(), decoder.takeRounding("i"),
                           decoder.take("ftz"),    decoder.take("satfinite"),
                           Clamp::take(decoder)};
  Type to = conversion.to, from = conversion.from;
  decoder.require(from.kind != Type::Float || to.kind == Type::Float ||
                      conversion.integerRounding,
                  "one of .rni, .rzi, .rmi, .rpi");
  if (to.elements == 4)
    return decodeConvertFour(decoder, conversion);
  Register d = decoder.takeRegister(), a = decoder.takeRegister();
  if (to.elements == 1)
    return [=](Thread &, uint64_t *r) {
      r[d] = conversion.apply(from.truncate(r[a]));
    };

  // Of two scalar sources, the first goes to the upper half.
  Register b = from.elements == 1 ? decoder.takeRegister() : a;
  if (decoder.take("rs")) {
    decoder.require(to.format == kBF16 && from.format == kF32,
                    "bf16x2 from f32 with .rs");
    Register random = decoder.takeRegister();
    return [=](Thread &, uint64_t *r) {
      r[d] = conversion.applyWithCarry(r[a], r[random] >> 16) << 16 |
             conversion.applyWithCarry(r[b], r[random]);
    };
  }
  return [=](Thread &, uint64_t *r) {
    r[d] = conversion.apply(from.getElement(r[a], from.elements - 1))
               << to.bits |
           conversion.apply(from.truncate(r[b]));
  };
}

Semantics decodeConvertAndPack(Decoder &decoder) {
  decoder.takeOneOf({"sat"});
  Type to = decoder.takeType(), from = decoder.takeType();
  decoder.require(to.kind != Type::Float && to.bits <= 16,
                  "an integer type of at most 16 bits");
  Register d = decoder.takeRegister(), a = decoder.takeRegister(),
           b = decoder.takeRegister();
  Register c = decoder.take("b32") ? decoder.takeRegister() : a;
  return [=](Thread &, uint64_t *r) {
    uint64_t result = r[c];
    for (Register source : {a, b})
      result =
          result << to.bits | to.truncate(saturateInteger(to, from, r[source]));
    r[d] = Lo_32(result);
  };
}

} // namespace mlir::qgemm::sim
