// Internal: the parts of the lowering pipeline, for those who stop halfway.
#ifndef QGEMM_PIPELINESTAGES_H
#define QGEMM_PIPELINESTAGES_H

#include "qgemm/Pipeline.h"
#include "qgemm/Tuning/ApplyTuning.h"

namespace mlir::qgemm {

inline Card getCard(const LowerToNVVMOptions &options) {
  return {options.chip, options.smCount};
}

/// From the source to variants, which have their tuned schedules.
void buildVariantStage(OpPassManager &manager,
                       const LowerToNVVMOptions &options);

struct SchedulingOptions {
  /// Whether fusions get their `qgemm.candidates`, and their `qgemm.cycles`.
  bool lists = false, estimates = false;
  /// Whether the cost model may overrule the usual atom.
  bool comparesAtoms = true;
};

/// From variants to fusions with schedules.
void buildSchedulingStage(OpPassManager &manager, const Card &card,
                          SchedulingOptions options = {});

/// From variants to each thread's code: every pass that may refuse a schedule.
void buildKernelStages(OpPassManager &manager, const Card &card);

} // namespace mlir::qgemm

#endif // QGEMM_PIPELINESTAGES_H
