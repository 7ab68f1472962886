// Products of some rows of a quantized matrix.
#ifndef QGEMM_LIB_SCHEDULING_ROWSLICES_H
#define QGEMM_LIB_SCHEDULING_ROWSLICES_H

#include "qgemm/Dialect/GraphOps.h"

namespace mlir::qgemm {

/// Rewrites a product of some rows of a decoded matrix to those rows or columns
/// of the whole product. That brings the codes into view, and tiling only
/// computes what the slice takes.
void sinkRowSlices(MatmulOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_ROWSLICES_H
