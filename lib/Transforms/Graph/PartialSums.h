// Reductions that can take a product tile by tile, so that it is never stored.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_PARTIALSUMS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_PARTIALSUMS_H

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

/// The reductions of a product's elements that are larger than its tile, and
/// whose results never meet those elements again.
SmallVector<Operation *> findLastReductions(func::FuncOp function);

/// Rewrites each of them that sums `exp(x - m)` over rows, with one `m` for a
/// row, so that a tile subtracts its own maximum and need not wait for `m`.
LogicalResult rescaleExponentials(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_PARTIALSUMS_H
