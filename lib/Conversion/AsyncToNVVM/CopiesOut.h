// Lowers the copies from shared to global memory, and their tiles.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_COPIESOUT_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_COPIESOUT_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qgemm {

/// Every other user of those tiles must already be a cast to a pointer.
LogicalResult lowerCopiesOut(gpu::GPUFuncOp kernel);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_COPIESOUT_H
