// Lowers rings to mbarriers and tensor copies.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_RINGS_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_RINGS_H

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Target/Chip.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qgemm {

/// Every user of a shared tile must already be a cast to a pointer.
LogicalResult lowerRings(gpu::GPUFuncOp kernel, const Chip &chip);

/// The same for one ring that has no copy engine.
LogicalResult lowerTeamRing(RingCreateOp ring);

/// Where a slot keeps its tiles.
struct SlotLayout {
  explicit SlotLayout(RingType ring);

  SmallVector<int64_t> offsets;
  int64_t bytes = 0;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_RINGS_H
