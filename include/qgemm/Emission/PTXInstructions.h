// The single PTX instructions behind conversions and math functions.
#ifndef QGEMM_EMISSION_PTXINSTRUCTIONS_H
#define QGEMM_EMISSION_PTXINSTRUCTIONS_H

#include "qgemm/Emission/Expr.h"

#include "qgemm/Dialect/GraphAttrs.h"

namespace mlir::qgemm::ptx {

/// Byte `i` of the result is the byte of `high:low` that nibble `i` of
/// `selector` numbers.
Expr permuteBytes(Expr low, Operand high, Operand selector);

/// The bits of `ones` where `mask` is set, and of `zeros` elsewhere.
Expr selectBits(uint32_t mask, Expr ones, Expr zeros);

/// `(x & mask) ^ pattern`.
Expr maskAndXor(Expr x, Expr mask, Expr pattern);

/// f32 to a 32-bit integer. It saturates, and NaN gives 0.
Expr roundToInteger(Expr x, Rounding rounding, bool isUnsigned);

/// Saturates two signed words to `width` bits (2, 4, 8 or 16) and shifts them
/// into the bottom of `upper`.
Expr packSaturated(Expr low, Expr high, Expr upper, unsigned width,
                   bool isUnsigned);

/// f32 to f16, rounding toward zero. NaN gives 0x7FFF.
Expr truncateToHalf(Expr x);
Expr truncateToHalves(Expr low, Expr high);

/// Rounds stochastically, each by its half of `random`, and saturates.
Expr roundToBf16Pair(Expr low, Expr high, Expr random);
/// Four f32 to a word with their codes of FP8 or FP4. They share the 32 bits of
/// `random` in a way of the chip's own.
Expr roundToFourCodes(ArrayRef<Expr> values, Expr random, Type type);

/// Two f32 to two codes of an FP8 or FP4 `type` in an i16. Only f8E8M0FNU has a
/// choice of rounding (not to nearest) and of saturation.
Expr encodePair(Expr low, Expr high, Type type,
                Rounding rounding = Rounding::NearestEven,
                bool saturate = true);

/// Two codes in an i16 to a vector of two f16, or bf16 for f8E8M0FNU.
Expr decodePair(Expr codes, Type type);

/// Approximations on f32 scalars and vectors. Unless they say otherwise, they
/// flush subnormal operands and results to zero.
Expr exp2(Expr x);
Expr exp2KeepingSubnormals(Expr x);
Expr log2(Expr x);
Expr reciprocal(Expr x);
Expr rsqrt(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);
Expr tanh(Expr x);

/// The larger or smaller of two f32, with -0 below +0. It skips a NaN.
Expr maximumNumber(Expr x, Expr y);
Expr minimumNumber(Expr x, Expr y);

/// Raises the i64 at a global `address` to at least `least`, and then adds one.
/// Returns what it added to. It orders the device's accesses both ways, which
/// LLVM's `atomicrmw` does not.
Value raiseAndIncrement(ImplicitLocOpBuilder &b, Value address, Value least);

/// Makes the 128 aligned bytes at a global `address` undefined.
void discardLine(ImplicitLocOpBuilder &b, Value address);

} // namespace mlir::qgemm::ptx

#endif // QGEMM_EMISSION_PTXINSTRUCTIONS_H
