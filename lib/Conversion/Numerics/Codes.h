// Conversions between f32 scalars and the codes in one 32-bit word.
//
// The first code is in the lowest bits. A word may be partly filled, and its
// other bits are then unspecified.
#ifndef QGEMM_LIB_CONVERSION_NUMERICS_CODES_H
#define QGEMM_LIB_CONVERSION_NUMERICS_CODES_H

#include "qgemm/Emission/Expr.h"

#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Target/Chip.h"

namespace mlir::qgemm {

/// The element type of the codes, and the attributes of `qgemm.convert`.
struct Encoding {
  Type type;
  Rounding rounding = Rounding::NearestEven;
  bool saturate = false;
  bool isUnsigned = false;

  unsigned width() const { return type.getIntOrFloatBitWidth(); }
};

Expr encodeFloats(ArrayRef<Expr> values, const Encoding &encoding,
                  const Chip &chip);
Expr encodeIntegers(ArrayRef<Expr> values, const Encoding &encoding,
                    const Chip &chip);

/// `qgemm.stochastic_round`, with the 16 `random` bits of each value in a word.
Expr encodeStochastically(ArrayRef<Expr> values, ArrayRef<Expr> random,
                          Type type, bool isApproximate, const Chip &chip);

/// The exact values of the first `count` codes, as f32, or as f16 where that
/// takes fewer instructions.
SmallVector<Expr> decodeFloats(Expr word, unsigned count, Type type,
                               const Chip &chip);

/// The first `count` integers as f32. With `roundsAgain`, those that f32 cannot
/// hold are rounded to odd instead of to nearest.
SmallVector<Expr> decodeIntegers(Expr word, unsigned count,
                                 const Encoding &encoding, bool roundsAgain);

/// Joins words that each hold one zero-extended code of `width` bits.
Expr joinCodes(ArrayRef<Expr> codes, unsigned width);

/// `values[index]`, or zero past the end.
inline Expr getOrZero(ArrayRef<Expr> values, size_t index) {
  return index < values.size() ? values[index] : values.front().constant(0);
}

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_NUMERICS_CODES_H
