// Lowers asynchronous MMAs whose sums are in tensor memory.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_TENSORMEMORY_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_TENSORMEMORY_H

#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qgemm {

/// Leaves a kernel alone if it has none. Tiles must already be distributed.
LogicalResult lowerTensorMemoryMmas(gpu::GPUFuncOp kernel,
                                    ScheduleAttr schedule);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_TENSORMEMORY_H
