// A small matmul that mixes neighbouring columns of another's result.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_MIXING_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_MIXING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

/// Rewrites such matmuls to arithmetic on moved columns, which the other one's
/// launch can do.
void expandMixing(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_MIXING_H
