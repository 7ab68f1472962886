// Reads of a tensor at indices that are data.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_LOOKUPS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_LOOKUPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qgemm {

/// Turns each `tensor.extract` from a vector in the body of `op` into a
/// `qgemm.take` in front of it.
void raiseTakes(linalg::GenericOp op);

/// Marks each take whose source is a small table that no index can leave.
void markLookups(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_LOOKUPS_H
