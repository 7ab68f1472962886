// Turns scaled 4-bit floats into 8-bit floats by looking them up.
#ifndef QGEMM_LIB_EMISSION_SCALEDCODES_H
#define QGEMM_LIB_EMISSION_SCALEDCODES_H

#include "BitFields.h"

namespace mlir::qgemm {

/// The word with elements `first` to `first + 3` of `floats`, if those are E2M1
/// codes times one E8M0 scale, converted to an 8-bit float.
std::optional<Expr> lookUpScaledCodes(ImplicitLocOpBuilder &b,
                                      BitTracer &tracer, Value floats,
                                      int64_t first);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_EMISSION_SCALEDCODES_H
