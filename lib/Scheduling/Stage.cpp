#include "qgemm/Scheduling/Stage.h"

#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Transforms/Passes.h"

using namespace mlir;

void qgemm::buildLaunchStage(OpPassManager &manager, const Card &card) {
  manager.addPass(createFactorZeroPointsPass({card.chip}));
  manager.addPass(createPlaceScalesPass({card.chip}));
  manager.addPass(createExpandQuantizationPass());
  manager.addPass(createFillRowsPass());
  manager.addPass(createSplitReductionsPass());
  manager.addPass(createFusePass());
  manager.addPass(createCheckLimitsPass());
}

void qgemm::buildSchedulingStage(OpPassManager &manager, const Card &card) {
  manager.addPass(createChooseAtomsPass({card.chip, card.smCount, card.name}));
  buildLaunchStage(manager, card);
  manager.addPass(
      createSelectSchedulePass({card.chip, card.smCount, card.name}));
}
