// Elementary functions on f32 scalars and vectors, without branches or calls.
//
// They hold for all inputs, subnormals, infinities and NaN included.
// docs/reference/conversions.md lists the error bounds.
#ifndef QGEMM_LIB_CONVERSION_NUMERICS_MATHFUNCTIONS_H
#define QGEMM_LIB_CONVERSION_NUMERICS_MATHFUNCTIONS_H

#include "qgemm/Emission/Expr.h"

namespace mlir::qgemm::elementary {

Expr exp(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log2(Expr x);
Expr log10(Expr x);
Expr log1p(Expr x);

Expr pow(Expr base, Expr exponent);
/// `exponent` is a signed integer.
Expr powi(Expr base, Expr exponent);
Expr cbrt(Expr x);
/// The exact remainder, with the sign of `x`.
Expr fmod(Expr x, Expr y);

Expr sinh(Expr x);
Expr cosh(Expr x);
Expr tanh(Expr x);
Expr asinh(Expr x);
Expr acosh(Expr x);
Expr atanh(Expr x);

Expr erf(Expr x);
Expr erfc(Expr x);

Expr sin(Expr x);
Expr cos(Expr x);
Expr tan(Expr x);
Expr asin(Expr x);
Expr acos(Expr x);
Expr atan(Expr x);
Expr atan2(Expr y, Expr x);

} // namespace mlir::qgemm::elementary

#endif // QGEMM_LIB_CONVERSION_NUMERICS_MATHFUNCTIONS_H
