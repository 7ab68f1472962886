// Multiplies matrices in the layout of WarpLayout.h on the tensor cores.
#ifndef QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPPRODUCTS_H
#define QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPPRODUCTS_H

#include "qgemm/Target/Chip.h"

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// The shared memory that a warp needs on a chip with opaque fragments.
constexpr int64_t kWarpScratchBytes = 1024;
constexpr int64_t kWarpScratchAlignment = 32;

/// One thread's shares of M x K, N x K and M x N. `sums` may be null.
struct WarpProduct {
  Value lhs, rhs, sums;
  int64_t m, n, k;
};

/// Reports at `loc` if the chip's tensor cores cannot multiply `element`.
LogicalResult requireWarpProduct(const Chip &chip, Type element, Location loc);

/// Whether the chip does not say which thread holds which element.
bool hasOpaqueFragments(const Chip &chip);

/// Returns the share of the result. With opaque fragments, `scratch` points to
/// this warp's shared memory.
Value buildWarpProduct(ImplicitLocOpBuilder &b, WarpProduct product,
                       const Chip &chip, Value scratch);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPPRODUCTS_H
