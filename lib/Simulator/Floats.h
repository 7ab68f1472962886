// Binary floating-point formats. A double holds each of their values exactly.
#ifndef QGEMM_LIB_SIMULATOR_FLOATS_H
#define QGEMM_LIB_SIMULATOR_FLOATS_H

#include <cstdint>

namespace mlir::qgemm::sim {

enum class Rounding : uint8_t { NearestEven, NearestAway, Zero, Down, Up };

/// Rounds to an integer.
double roundToIntegral(double value, Rounding rounding);

/// a + b, with the last bit set if the sum is inexact. Rounding that to a
/// narrower format gives the same result as rounding the exact sum.
double addRoundingToOdd(double a, double b);

struct FloatFormat {
  enum Specials : uint8_t { InfinityAndNan, OnlyNan, None };

  bool operator==(const FloatFormat &other) const {
    return exponentBits == other.exponentBits &&
           fractionBits == other.fractionBits;
  }

  int getBias() const { return (1 << (exponentBits - 1)) - 1; }
  /// The exponent of the smallest normal value.
  int getMinExponent() const { return 1 - getBias(); }
  uint64_t getSignBit() const {
    return uint64_t(1) << (exponentBits + fractionBits);
  }

  /// Ignores the bits above the format's.
  double decode(uint64_t bits) const;
  /// A NaN becomes all ones below the sign. An overflow becomes the largest
  /// finite value if `saturate` is set or the format has no infinity.
  uint64_t encode(double value, Rounding rounding = Rounding::NearestEven,
                  bool saturate = false) const;
  /// Replaces a subnormal value by a zero of its sign.
  uint64_t flush(uint64_t bits) const;

  uint8_t exponentBits;
  uint8_t fractionBits;
  Specials specials;
};

constexpr FloatFormat kF64 = {11, 52, FloatFormat::InfinityAndNan};
constexpr FloatFormat kF32 = {8, 23, FloatFormat::InfinityAndNan};
constexpr FloatFormat kF16 = {5, 10, FloatFormat::InfinityAndNan};
constexpr FloatFormat kBF16 = {8, 7, FloatFormat::InfinityAndNan};
constexpr FloatFormat kE5M2 = {5, 2, FloatFormat::InfinityAndNan};
constexpr FloatFormat kE4M3 = {4, 3, FloatFormat::OnlyNan};
constexpr FloatFormat kE3M2 = {3, 2, FloatFormat::None};
constexpr FloatFormat kE2M3 = {2, 3, FloatFormat::None};
constexpr FloatFormat kE2M1 = {2, 1, FloatFormat::None};
/// Powers of two, with no sign, zero or subnormal value.
constexpr FloatFormat kUE8M0 = {8, 0, FloatFormat::OnlyNan};

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_FLOATS_H
