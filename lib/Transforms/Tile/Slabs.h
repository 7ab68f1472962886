// Kernels that keep what one leaves for the next in the L2 cache.
#ifndef QGEMM_LIB_TRANSFORMS_TILE_SLABS_H
#define QGEMM_LIB_TRANSFORMS_TILE_SLABS_H

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {

/// Checks that the fusions which are marked to take turns, or to discard, can.
LogicalResult checkSlabs(ArrayRef<std::pair<FusionOp, Launch>> launches,
                         const Shapes &shapes);

/// The first of the two fusions that take turns, if `fusion` is either.
FusionOp findSlabHost(FusionOp fusion);

/// Gives `kernel` the slab as parameters, for which `launch` passes all
/// columns. Every slab lies in the first columns of the plan's `reused`
/// buffers.
void takeSlabs(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
               ArrayRef<Value> reused);

/// Has each tile of `kernel` discard the lines that it has read of the plan's
/// `spent` buffers, if it reads whole ones.
void addDiscards(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                 ArrayRef<Value> spent);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_TILE_SLABS_H
