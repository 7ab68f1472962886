// What every pass on kernels takes for granted, beyond what ops verify.
#ifndef QGEMM_LIB_UTILS_KERNELCHECKS_H
#define QGEMM_LIB_UTILS_KERNELCHECKS_H

#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qgemm {

/// Checks that the warps and decisions are in range, that control flow
/// is structured, and that every tensor is a tile.
LogicalResult checkKernel(gpu::GPUFuncOp kernel);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_UTILS_KERNELCHECKS_H
