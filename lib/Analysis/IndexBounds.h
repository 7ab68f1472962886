// Proves that an index stays inside its tensor, with Presburger arithmetic.
#ifndef QGEMM_LIB_ANALYSIS_INDEXBOUNDS_H
#define QGEMM_LIB_ANALYSIS_INDEXBOUNDS_H

#include "mlir/IR/AffineExpr.h"

namespace mlir::qgemm {

/// Whether `index` is provably from 0 up to but without `limit` while each
/// dimension stays below its extent. It is slower than `getBounds`, but knows
/// how terms depend on each other, and takes extents that are symbols.
bool staysBelow(AffineExpr index, ArrayRef<AffineExpr> extents,
                AffineExpr limit);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_INDEXBOUNDS_H
