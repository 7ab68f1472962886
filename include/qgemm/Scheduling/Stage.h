// The passes that decide what each launch computes, and how.
#ifndef QGEMM_SCHEDULING_STAGE_H
#define QGEMM_SCHEDULING_STAGE_H

#include "qgemm/Scheduling/ApplyTuning.h"

namespace mlir::qgemm {

struct SchedulingOptions {
  /// Whether fusions get their `qgemm.candidates`, and their `qgemm.cycles`.
  bool lists = false, estimates = false;
  /// Whether the cost model may overrule the usual atom.
  bool comparesAtoms = true;
};

/// From variants to fusions with schedules.
void buildSchedulingStage(OpPassManager &manager, const Card &card,
                          SchedulingOptions options = {});

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_STAGE_H
