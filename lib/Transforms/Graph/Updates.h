// `tensor.scatter`, which changes some slices of a tensor and keeps the others.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_UPDATES_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_UPDATES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qgemm {

/// Reports the scatters that are not supported, and lets each result that is an
/// argument after one be in place.
LogicalResult placeUpdates(func::FuncOp function);

/// Whether `op` gives such a result.
bool isInPlace(tensor::ScatterOp op);

/// The `qgemm.scatter` that writes the same slices as `op`.
Value buildChangedSlices(ImplicitLocOpBuilder &b, tensor::ScatterOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_UPDATES_H
