#ifndef QGEMM_LIB_TRANSFORMS_TILE_INPLACE_H
#define QGEMM_LIB_TRANSFORMS_TILE_INPLACE_H

#include "qgemm/Analysis/Launch.h"

namespace mlir::qgemm {

/// If `result` may have the memory of an argument, reports an error unless the
/// function's launches, which are in order, are done with each element of that
/// argument when they overwrite it.
LogicalResult checkInPlace(func::FuncOp function, unsigned result,
                           ArrayRef<std::pair<FusionOp, Launch>> launches,
                           const Shapes &shapes);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_TILE_INPLACE_H
