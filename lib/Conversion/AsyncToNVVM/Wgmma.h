// Lowers asynchronous MMAs to Hopper's warpgroup instructions.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_WGMMA_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_WGMMA_H

#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qgemm {

/// Accumulators must already be distributed. Shared tiles are cast to pointers.
LogicalResult lowerMmas(gpu::GPUFuncOp kernel, ScheduleAttr schedule);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_WGMMA_H
