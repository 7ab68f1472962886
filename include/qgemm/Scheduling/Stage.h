// The passes that decide what each launch computes, and how.
#ifndef QGEMM_SCHEDULING_STAGE_H
#define QGEMM_SCHEDULING_STAGE_H

#include "qgemm/Dialect/TileAttrs.h"
#include "qgemm/Scheduling/Card.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::qgemm {

/// From variants to fusions.
void buildLaunchStage(OpPassManager &manager, const Card &card);

/// Whether `schedule` has every field that its atom needs.
bool isComplete(ScheduleAttr schedule);

/// From variants to fusions with schedules.
void buildSchedulingStage(OpPassManager &manager, const Card &card);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_STAGE_H
