// Finds the vectors that a warp holds together: those that lead to or from a
// `qgemm.mma` without an atom.
#ifndef QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPMATRICES_H
#define QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPMATRICES_H

#include "qgemm/Dialect/TileOps.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::qgemm {

struct WarpMatrices {
  SetVector<Value> values;
  /// All that make or use them, but for control flow and block ops.
  SetVector<Operation *> ops;
};

/// Reports any op that cannot be distributed. Constants and broadcasts with
/// several uses are copied, so that they connect nothing.
FailureOr<WarpMatrices> findWarpMatrices(ArrayRef<MmaOp> products);

/// Whether `op` goes between elements and their blocks or words.
bool isBlockOp(Operation *op);

/// Whether a `vector.transfer_read` or `transfer_write` can be distributed.
bool isPlainTransfer(Operation *op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPMATRICES_H
