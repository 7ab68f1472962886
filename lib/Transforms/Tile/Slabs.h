// Kernels that each launch gives a slab of their columns.
#ifndef QGEMM_LIB_TRANSFORMS_TILE_SLABS_H
#define QGEMM_LIB_TRANSFORMS_TILE_SLABS_H

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {

/// Checks that the fusions which are marked to take turns can.
LogicalResult checkSlabs(ArrayRef<std::pair<FusionOp, Launch>> launches,
                         const Shapes &shapes);

/// The first of the two fusions that take turns, if `fusion` is either.
FusionOp findSlabHost(FusionOp fusion);

/// Gives `kernel` the slab as parameters, for which `launch` passes all
/// columns. Every slab lies in the first columns of the plan's `reused`
/// buffers.
void takeSlabs(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
               ArrayRef<Value> reused);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_TILE_SLABS_H
