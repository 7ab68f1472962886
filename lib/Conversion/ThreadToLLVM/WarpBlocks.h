// The ops on blocks and words, where a warp shares the matrix. A block or a
// word may span lanes.
#ifndef QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPBLOCKS_H
#define QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPBLOCKS_H

#include "WarpLayout.h"

#include "qgemm/Dialect/GraphOps.h"

namespace mlir::qgemm {

/// Builds the share of an op's source, in the layout that suits the op.
using ShareBuilder = function_ref<Value(const WarpLayout &)>;

WarpShare reduceShare(ImplicitLocOpBuilder &b, BlockReduceOp op,
                      const WarpShare &source);

/// `op` has no order.
WarpShare packShare(ImplicitLocOpBuilder &b, PackOp op,
                    const WarpShare &source);

Value broadcastShare(ImplicitLocOpBuilder &b, BlockBroadcastOp op,
                     const WarpLayout &layout, ShareBuilder buildSource);

/// `op` has no order.
Value unpackShare(ImplicitLocOpBuilder &b, UnpackOp op,
                  const WarpLayout &layout, ShareBuilder buildSource);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPBLOCKS_H
