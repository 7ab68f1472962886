// Warps whose rows all lie past the end of a tile's group.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_IDLEWARPS_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_IDLEWARPS_H

#include "qgemm/Dialect/TileOps.h"

namespace mlir::qgemm {

/// Gives such warps a branch in which they only pass on the rings' slots. Fails
/// and changes nothing unless sets of warps divide the rows, and never meet.
LogicalResult restIdleWarps(ForTilesOp tiles);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_IDLEWARPS_H
