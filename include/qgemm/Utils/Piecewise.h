#ifndef QGEMM_UTILS_PIECEWISE_H
#define QGEMM_UTILS_PIECEWISE_H

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::qgemm {

/// Whether `op` is a function of two pieces, both of which a thread computes.
inline bool isPiecewise(Operation *op) {
  return isa<math::ErfOp, math::ErfcOp, math::ExpM1Op, math::Log1pOp,
             math::PowFOp>(op);
}

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_PIECEWISE_H
