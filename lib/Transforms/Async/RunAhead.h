// Overlaps copies with MMAs where the same warps do both.
#ifndef QGEMM_LIB_TRANSFORMS_ASYNC_RUNAHEAD_H
#define QGEMM_LIB_TRANSFORMS_ASYNC_RUNAHEAD_H

#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::qgemm {

/// `loop` fills a slot of `ring` and then waits for it. Afterwards each of its
/// iterations fills the slot of a later one, and the first slots are filled
/// before it.
LogicalResult runCopiesAhead(scf::ForOp loop, RingCreateOp ring, Filler filler,
                             int64_t teams);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_ASYNC_RUNAHEAD_H
