// A reduction over whole rows can stay in a product's launch, if the thread
// blocks of one cluster hold all tiles of a row.
#ifndef QGEMM_LIB_SCHEDULING_HELDROWS_H
#define QGEMM_LIB_SCHEDULING_HELDROWS_H

#include "Placement.h"

namespace mlir::qgemm {

/// The longest row that a cluster should hold for a reduction, or 0.
int64_t findHeldRow(MatmulOp op, const Placement &placement, const Chip &chip,
                    ScheduleAttr given);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_HELDROWS_H
