// Front ends assert what the extents of an op's operands must be.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_ASSERTIONS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_ASSERTIONS_H

#include "qgemm/Analysis/Shapes.h"

namespace mlir::qgemm {

/// Erases each `cf.assert` that follows from `shapes`, which the runtime checks
/// on every call. Any other is an error, because no kernel could make it.
LogicalResult eraseAssertions(func::FuncOp function, const Shapes &shapes);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_ASSERTIONS_H
