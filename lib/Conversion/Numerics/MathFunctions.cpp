// The f32 polynomials are minimax fits on the ranges that their users state.
#include "MathFunctions.h"
#include "qgemm/Emission/PTXInstructions.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::numbers::ln2;
using llvm::numbers::log2e;
using llvm::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// What rounding `number` to f32 drops.
static double getTail(double number) {
  return number - static_cast<float>(number);
}

/// The constant term comes first.
static Expr polynomial(Expr x, ArrayRef<double> coefficients) {
  Expr sum = x.constant(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

static Expr toF64(Expr x) {
  return x.cast<arith::ExtFOp>(x.builder().getF64Type());
}

static Expr toF32(Expr x) {
  return x.cast<arith::TruncFOp>(x.builder().getF32Type());
}

static Expr squareRoot(Expr x) { return x.apply<math::SqrtOp>(); }
static Expr roundEven(Expr x) { return x.apply<math::RoundEvenOp>(); }
static Expr hasSignBit(Expr x) { return x.bits() >= 0x80000000; }

static Expr flipSignIf(Expr condition, Expr x) {
  return replaceIf(condition, -x, x);
}

//===----------------------------------------------------------------------===//
// Exponentials and logarithms
//===----------------------------------------------------------------------===//

namespace {
/// A whole number in f32's range of normal exponents, and 2 to that power.
struct Power {
  Expr exponent, value;
};
} // namespace

/// The power of two nearest to `2^(x * factor)`.
static Power getNearestPower(Expr x, double factor) {
  // This leaves the biased exponent in the lowest bits of the sum.
  constexpr double kShifter = 0x1.8p23 + 127;
  Expr sum = min(max(fma(x, factor, kShifter), kShifter - 126), kShifter + 127);
  return {sum - kShifter, (sum.bits() << 23).asF32()};
}

/// `exp(x) * scale`, for a power of two. It may be finite where `exp(x)` is
/// not.
static Expr scaledExp(Expr x, double scale) {
  Power power = getNearestPower(x, log2e);
  Expr rest = fma(x, getTail(log2e), fma(x, log2e, -power.exponent));
  return ptx::exp2(rest) * (power.value * scale);
}

Expr elementary::exp(Expr x) { return scaledExp(x, 1); }

Expr elementary::expm1(Expr x) {
  Power power = getNearestPower(x, log2e);
  Expr rest = fma(power.exponent, -getTail(ln2), fma(power.exponent, -ln2, x));
  Expr series = polynomial(rest, {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720,
                                  1. / 5040, 1. / 40320});
  Expr result =
      fma(fma(rest * rest, series, rest), power.value, power.value - 1);
  result = replaceIf(equal(x, 0), x, result);
  return replaceIf(abs(x) > 20, exp(x) - 1, result);
}

namespace {
/// A positive number as `2^exponent * (1 + fraction)`, with `1 + fraction`
/// between the square roots of 1/2 and 2.
struct Factors {
  Expr exponent, fraction;
};
} // namespace

static Factors factorize(Expr x) {
  constexpr uint32_t kRootOfHalf = 0x3F3504F3;
  Expr subnormal = x < 0x1p-126;
  Expr bits = replaceIf(subnormal, x * 0x1p23, x).bits();
  Expr field = (bits - kRootOfHalf) & 0xFF800000;
  Expr exponent = fma(field.cast<arith::SIToFPOp>(x.elementType()), 0x1p-23,
                      replaceIf(subnormal, -23, x.constant(0)));
  return {exponent, (bits - field).asF32() - 1};
}

/// Fixes the logarithm of zero, of infinity and of what has none.
static Expr fixSpecialLogs(Expr x, Expr result) {
  result = replaceIf(x < kInfinity, result, x.constant(kInfinity) + x);
  result = replaceIf(x < 0, kNan, result);
  return replaceIf(equal(x, 0), -kInfinity, result);
}

/// The logarithm to the base `exp(1 / perNat)`.
static Expr logarithm(Expr x, double perNat) {
  auto [exponent, fraction] = factorize(x);
  Expr series = polynomial(
      fraction, {-0.499999881, 0.333333254, -0.250016004, 0.20002, -0.166087627,
                 0.14181219, -0.132446885, 0.129084989, -0.0762286186});
  Expr nats = fma(fraction * series, fraction, fraction);
  Expr result = fma(exponent, ln2 * perNat, perNat == 1 ? nats : nats * perNat);
  return fixSpecialLogs(x, result);
}

Expr elementary::log(Expr x) { return logarithm(x, 1); }
Expr elementary::log2(Expr x) { return logarithm(x, log2e); }
Expr elementary::log10(Expr x) { return logarithm(x, llvm::numbers::log10e); }

Expr elementary::log1p(Expr x) {
  Expr sum = x + 1;
  Expr result = log(sum);
  Expr corrected = fma(x - (sum - 1), ptx::reciprocal(sum), result);
  result = replaceIf(abs(result) < 16, corrected, result);
  return replaceIf(equal(sum, 1), x, result);
}

//===----------------------------------------------------------------------===//
// Powers
//===----------------------------------------------------------------------===//

/// `|base|^exponent` for an f64 exponent. The exponent magnifies the error of
/// the logarithm, which is therefore taken in f64.
static Expr powerOfMagnitude(Expr base, Expr exponent) {
  Expr magnitude = abs(base);
  Factors factors = factorize(magnitude);
  Expr fraction = toF64(factors.fraction);
  Expr ratio = fraction / (fraction + 2);
  Expr halfLog = ratio * polynomial(ratio * ratio, {1, 1. / 3, 1. / 5, 1. / 7,
                                                    1. / 9, 1. / 11, 1. / 13});
  Expr log = fma(halfLog, 2 * log2e, toF64(factors.exponent));
  Expr product = fixSpecialLogs(toF64(magnitude), log) * exponent;
  Power power = getNearestPower(toF32(product), 1);
  return ptx::exp2(toF32(product - toF64(power.exponent))) * power.value;
}

Expr elementary::pow(Expr base, Expr exponent) {
  auto isWhole = [](Expr x) { return equal(roundEven(x), x); };
  Expr result = powerOfMagnitude(base, toF64(exponent));
  result = replaceIf(equal(abs(base), 1) & equal(abs(exponent), kInfinity), 1,
                     result);
  Expr ofWhole =
      replaceIf(isWhole(exponent * 0.5), result, copySign(result, base));
  Expr ofFraction = replaceIf((base < 0) & (base > -kInfinity), kNan, result);
  result = replaceIf(isWhole(exponent), ofWhole, ofFraction);
  return replaceIf(equal(base, 1) | equal(exponent, 0), 1, result);
}

Expr elementary::powi(Expr base, Expr exponent) {
  Expr wide = exponent.cast<arith::SIToFPOp>(base.builder().getF64Type());
  Expr result = powerOfMagnitude(base, wide);
  result = replaceIf(exponent.resize(1), copySign(result, base), result);
  return replaceIf(equal(exponent, 0), 1, result);
}

Expr elementary::cbrt(Expr x) {
  return copySign(
      powerOfMagnitude(x, x.constant(1. / 3, x.builder().getF64Type())), x);
}

Expr elementary::fmod(Expr x, Expr y) {
  // Long division in f64, where quotients of 28 bits make every step exact.
  // Ten steps span the exponents of f32.
  Expr rest = toF64(abs(x)), divisor = toF64(abs(y));
  for (int step = 9; step >= 0; --step) {
    Expr scaled = divisor * std::ldexp(1.0, 28 * step);
    rest = fma(-(rest / scaled).apply<math::TruncOp>(), scaled, rest);
  }
  return replaceIf(abs(x) < abs(y), x, copySign(toF32(rest), x));
}

//===----------------------------------------------------------------------===//
// Hyperbolic and error functions
//===----------------------------------------------------------------------===//

Expr elementary::sinh(Expr x) {
  Expr square = x * x, half = scaledExp(abs(x), 0.5);
  Expr series = polynomial(
      square, {1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800});
  return copySign(replaceIf(square < 1, fma(x * square, series, x),
                            fma(ptx::reciprocal(half), -0.25, half)),
                  x);
}

Expr elementary::cosh(Expr x) {
  Expr half = scaledExp(abs(x), 0.5);
  return fma(ptx::reciprocal(half), 0.25, half);
}

Expr elementary::tanh(Expr x) {
  Expr magnitude = abs(x), square = x * x;
  Expr series =
      polynomial(square, {-0.333333164, 0.133327261, -0.053895276, 0.0214609914,
                          -0.00767159462, 0.00174550107});
  Expr small = fma(series * square, magnitude, magnitude);
  Expr large =
      fma(ptx::reciprocal(ptx::exp2(magnitude * (2 * log2e)) + 1), -2, 1);
  return copySign(replaceIf(magnitude < 0.75, small, large), x);
}

/// `log(x + root)`, given `excess = x + root - 1`. For a large `x`, whose
/// square would overflow, `root` equals `x`.
static Expr logOfSum(Expr x, Expr excess) {
  Expr large = x > 0x1p24;
  Expr result = elementary::log1p(replaceIf(large, x, excess));
  return replaceIf(large, result + ln2, result);
}

Expr elementary::asinh(Expr x) {
  Expr magnitude = abs(x);
  Expr ratio = magnitude / (squareRoot(fma(x, x, 1)) + 1);
  return copySign(logOfSum(magnitude, fma(magnitude, ratio, magnitude)), x);
}

Expr elementary::acosh(Expr x) {
  Expr excess = x - 1;
  Expr root = squareRoot(fma(excess, excess, excess * 2));
  return replaceIf(x < 1, kNan, logOfSum(x, excess + root));
}

Expr elementary::atanh(Expr x) {
  Expr magnitude = abs(x);
  return copySign(log1p(magnitude * 2 / (-magnitude + 1)) * 0.5, x);
}

Expr elementary::erf(Expr x) {
  Expr magnitude = abs(x);
  Expr series =
      polynomial(x * x, {0.128379166, -0.376126289, 0.112836182, -0.026855126,
                         0.00519073382, -0.000803076138, 7.92036808e-05});
  // log2(erfc) from 1 to 4, past which the result rounds to 1.
  Expr log = polynomial(min(magnitude, 4) - 1,
                        {-2.66841674, -3.80722094, -1.21641719, -0.0595690124,
                         0.0135177094, -0.00173761277, -0.000233479455,
                         0.000104407874});
  return replaceIf(magnitude >= 1, copySign(-ptx::exp2(log) + 1, x),
                   fma(series, x, x));
}

Expr elementary::erfc(Expr x) {
  // Past 10.1 the result underflows.
  Expr magnitude = replaceIf(abs(x) > 10.1, 10.1, abs(x));
  // erfc(x) * exp(x^2) * (1 + 2x) - 1, which varies little.
  Expr series =
      polynomial((magnitude - 2) / (magnitude + 2),
                 {0.276978403, -0.0927638263, -0.166032165, 0.164050922,
                  -0.0541968085, -0.00802487507, 0.00861465279, 0.00120896928,
                  -0.00124769355, -0.000295214268, 5.95725323e-05});
  Expr square = magnitude * magnitude;
  Expr lost = fma(-magnitude, magnitude, square);
  Expr factor = (fma(series, lost, series + lost) + 1) / fma(magnitude, 2, 1);
  Expr result = exp(-square) * factor;
  return replaceIf(x < 0, -result + 2, result);
}

//===----------------------------------------------------------------------===//
// Trigonometric functions
//===----------------------------------------------------------------------===//

namespace {
/// An angle as whole quarter turns, of which the two lowest bits count, and the
/// f64 sine and cosine of the rest.
struct Angle {
  Expr quarters, sine, cosine;
};
} // namespace

static Angle reduceAngle(Expr x) {
  // 2 / pi in pieces of 28 bits, whose products with an f32 are exact in f64.
  // They reach far enough for the largest f32.
  constexpr uint32_t kPieces[] = {0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534,
                                  0xDDC0DB6, 0x295993C, 0x439041F, 0xE5163AB};
  Expr wide = toF64(x);
  Expr quarters = wide.constant(0), rest = quarters;
  double weight = 1;
  for (uint32_t piece : kPieces) {
    weight *= 0x1p-28;
    Expr product = wide * (piece * weight);
    rest = rest + fma(roundEven(product * 0.25), -4, product);
    Expr whole = roundEven(rest);
    quarters = quarters + whole;
    rest = rest - whole;
  }
  Expr angle = replaceIf(equal(x, 0), wide, rest * (pi / 2));
  Expr square = angle * angle;
  return {(toF32(quarters) + 0x1.8p23).bits(),
          angle * polynomial(square, {1, -1. / 6, 1. / 120, -1. / 5040,
                                      1. / 362880, -1. / 39916800}),
          polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320,
                              -1. / 3628800})};
}

static Expr sineAfterTurning(Expr x, unsigned extraQuarters) {
  Angle angle = reduceAngle(x);
  Expr quarters = angle.quarters + extraQuarters;
  return flipSignIf(
      (quarters >> 1).resize(1),
      toF32(replaceIf(quarters.resize(1), angle.cosine, angle.sine)));
}

Expr elementary::sin(Expr x) { return sineAfterTurning(x, 0); }
Expr elementary::cos(Expr x) { return sineAfterTurning(x, 1); }

Expr elementary::tan(Expr x) {
  auto [quarters, sine, cosine] = reduceAngle(x);
  Expr odd = quarters.resize(1);
  Expr dividend = replaceIf(odd, -cosine, sine);
  return toF32(dividend / replaceIf(odd, sine, cosine));
}

Expr elementary::atan2(Expr y, Expr x) {
  Expr across = abs(x), up = abs(y);
  Expr ratio = min(across, up) / max(across, up);
  ratio = replaceIf(equal(across, up), 1, ratio);
  ratio = replaceIf(equal(up, 0), 0, ratio);
  Expr square = ratio * ratio;
  Expr series =
      polynomial(square, {-0.333333015, 0.199986294, -0.142651513, 0.109571025,
                          -0.0841812119, 0.058212325, -0.0314341411,
                          0.0110531384, -0.00182473927});
  Expr angle = fma(series * square, ratio, ratio);
  angle = replaceIf(up > across, -angle + pi / 2, angle);
  angle = replaceIf(hasSignBit(x), -angle + pi, angle);
  return replaceIf(isNan(x) | isNan(y), kNan, copySign(angle, y));
}

Expr elementary::atan(Expr x) { return atan2(x, x.constant(1)); }
Expr elementary::asin(Expr x) { return atan2(x, squareRoot(fma(-x, x, 1))); }
Expr elementary::acos(Expr x) { return atan2(squareRoot(fma(-x, x, 1)), x); }
