#include "qgemm/Pipeline.h"

#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Conversion/Passes.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Pipeline/Stages.h"
#include "qgemm/Scheduling/ApplyTuning.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Transforms/Passes.h"

using namespace mlir;

void qgemm::buildVariantStage(OpPassManager &manager,
                              const LowerToNVVMOptions &options) {
  const std::string &chip = options.chip;

  // Standard IR: find what is ours.
  if (options.claim == Claim::All)
    manager.addPass(createRaiseMemRefsPass());
  manager.addPass(createClaimFunctionsPass({options.claim, options.recognize}));
  manager.addPass(createCheckLimitsPass());
  manager.addPass(createExpandQuantCastsPass());
  manager.addPass(createRaiseReshapesPass());
  manager.addPass(createAdaptSignaturesPass());
  if (options.recognize)
    manager.addPass(createRecognizePass());

  // Whole tensors: make a variant for each range of rows.
  manager.addPass(createNormalizePass());
  manager.addPass(createDispatchPass({chip}));
  ApplyTuningOptions tuning = {getCard(options), std::nullopt,
                               options.tuningText};
  if (options.tuning.hasValue())
    tuning.file = options.tuning;
  manager.addPass(createApplyTuningPass(tuning, buildKernelStages));
}

void qgemm::buildTilingStage(OpPassManager &manager) {
  manager.addPass(createUnfoldSchedulePass());
  manager.addPass(createTileFusionsPass());
  manager.addPass(createPlaceOperandsPass());
  manager.addPass(createInterleaveProductsPass());
  manager.addPass(createCompensateSumsPass());
  manager.addPass(createPromoteSumsPass());
  manager.addPass(createSplitKPass());
}

void qgemm::buildWarpSpecialization(OpPassManager &manager) {
  manager.addPass(createAssignRolesPass());
  manager.addPass(createSliceRolesPass());
}

void qgemm::buildKernelStages(OpPassManager &manager, const Card &card) {
  const std::string &chip = card.chip;

  // Whole tensors: decide what each launch computes.
  buildSchedulingStage(manager, card);
  manager.addPass(createReleaseFallbacksPass());

  // One block's tiles: decide who works, and when.
  buildTilingStage(manager);
  manager.addPass(createAssignLayoutsPass());
  manager.addPass(createSplitEpiloguePass());
  manager.addPass(createStageStoresPass());
  manager.addPass(createPipelinePass({chip}));
  manager.addPass(createPrefetchPass());
  manager.addPass(createPlaceSumsPass());
  manager.addPass(createStageSumsPass());
  manager.addPass(createPairBlocksPass());
  manager.addPass(createAllocateTensorMemoryPass());
  buildWarpSpecialization(manager);
  manager.addPass(createLookAheadPass());
  manager.addPass(createPlanLaunchPass({chip}));

  // One thread's registers.
  manager.addPass(createDistributePass({chip}));
  manager.addPass(createNarrowMmasPass());
  manager.addPass(createTakeTurnsPass());
  manager.addPass(createLowerTileLoopsPass());
  manager.addPass(createLowerAsyncPass({chip}));
  manager.addPass(createAllocateSharedPass({chip}));
  manager.addPass(createLowerKernelsPass());
}

void qgemm::buildLowerToNVVMPipeline(OpPassManager &manager,
                                     const LowerToNVVMOptions &options) {
  buildVariantStage(manager, options);
  manager.addPass(
      createMergeRangesPass({options.chip, options.smCount, options.card}));
  manager.addPass(createAddFallbacksPass(
      {options.chip, options.smCount, options.card, options.unproven}));
  buildKernelStages(manager, getCard(options));
  manager.addPass(createJoinFallbacksPass());
  manager.addPass(createRepeatSlabsPass());
  manager.addPass(createPlanKernelsPass());
  buildThreadsToNVVMPipeline(manager, options.chip);
  manager.addPass(createReleaseFunctionsPass());
}
