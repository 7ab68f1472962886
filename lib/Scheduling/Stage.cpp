#include "qgemm/Scheduling/Stage.h"

#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Transforms/Passes.h"

using namespace mlir;

void qgemm::buildSchedulingStage(OpPassManager &manager, const Card &card,
                                 SchedulingOptions options) {
  if (options.comparesAtoms)
    manager.addPass(createChooseAtomsPass({card.chip, card.smCount}));
  manager.addPass(createFactorZeroPointsPass({card.chip}));
  manager.addPass(createPlaceScalesPass({card.chip}));
  manager.addPass(createExpandQuantizationPass());
  manager.addPass(createSplitReductionsPass());
  manager.addPass(createFusePass());
  manager.addPass(createCheckLimitsPass());
  manager.addPass(createSelectSchedulePass(
      {card.chip, options.lists, options.estimates, card.smCount}));
}
