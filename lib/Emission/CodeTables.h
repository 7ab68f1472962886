// Turns 4-bit codes into 8-bit floats by looking them up.
#ifndef QGEMM_LIB_EMISSION_CODETABLES_H
#define QGEMM_LIB_EMISSION_CODETABLES_H

#include "BitFields.h"

namespace mlir::qgemm {

/// The word with elements `first` to `first + 3` of the 8-bit `floats`, if they
/// are converted from integers that lie in [-8, 7] once a constant is taken
/// away, or from E2M1 codes, perhaps times one E8M0 scale.
std::optional<Expr> lookUpCodes(ImplicitLocOpBuilder &b, BitTracer &tracer,
                                Value floats, int64_t first);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_EMISSION_CODETABLES_H
