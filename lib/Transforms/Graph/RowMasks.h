// Builds tensors that say which rows a grouped op or a scatter writes.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_ROWMASKS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_ROWMASKS_H

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// How many leading dimensions of such an op's `result` count its rows.
unsigned getRowRank(Value result);

/// A vector with an i1 for each row of `result`.
Value buildRowMask(ImplicitLocOpBuilder &builder, Value result);

/// Reshapes a vector to `sizes`.
Value expandRows(ImplicitLocOpBuilder &builder, Value vector,
                 ArrayRef<OpFoldResult> sizes);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_ROWMASKS_H
