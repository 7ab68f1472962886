// Ops that only give a tensor another shape.
#ifndef QGEMM_DIALECT_RESHAPES_H
#define QGEMM_DIALECT_RESHAPES_H

#include "mlir/IR/Operation.h"

namespace mlir::qgemm {

/// Whether `op`, which may be null, keeps all elements in their order.
bool isReshape(Operation *op);

/// A reshape in `root` that names a dimension which does not exist, or null.
/// MLIR 22 verifies only the low 32 bits of those.
Operation *findBadReshape(Operation *root);

/// Reports such a reshape.
LogicalResult verifyReshapes(Operation *root);

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_RESHAPES_H
