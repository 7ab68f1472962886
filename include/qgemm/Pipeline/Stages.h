// Internal: the parts of the lowering pipeline, for those who stop halfway.
#ifndef QGEMM_PIPELINE_STAGES_H
#define QGEMM_PIPELINE_STAGES_H

#include "qgemm/Pipeline.h"
#include "qgemm/Scheduling/Stage.h"

namespace mlir::qgemm {

inline Card getCard(const LowerToNVVMOptions &options) {
  return {options.chip, options.smCount, options.card};
}

/// From the source to variants, which have their tuned schedules.
void buildVariantStage(OpPassManager &manager,
                       const LowerToNVVMOptions &options);

/// From fusions with schedules to kernels of tiles and MMAs.
void buildTilingStage(OpPassManager &manager);

/// Gives a kernel's copies to warps of their own.
void buildWarpSpecialization(OpPassManager &manager);

/// From variants to each thread's code: every pass that may refuse a schedule.
void buildKernelStages(OpPassManager &manager, const Card &card);

} // namespace mlir::qgemm

#endif // QGEMM_PIPELINE_STAGES_H
