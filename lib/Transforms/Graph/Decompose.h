// Rewrites ops that tiling has no rule for into those that it has one for.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_DECOMPOSE_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_DECOMPOSE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qgemm {

/// Replaces `tensor.concat`, `tensor.pad`, `tensor.insert_slice` and
/// `linalg.softmax`, and leaves other ops alone.
LogicalResult decompose(Operation *op);

/// Replaces a reduction to the greatest or least term and its first index.
/// False if `op` is something else.
bool decomposeArgExtreme(linalg::LinalgOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_DECOMPOSE_H
