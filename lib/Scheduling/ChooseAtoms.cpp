#include "qgemm/Scheduling/Forecast.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Stage.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_CHOOSEATOMSPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct ChooseAtoms : qgemm::impl::ChooseAtomsPassBase<ChooseAtoms> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager trial(ModuleOp::getOperationName());
    buildLaunchStage(trial, {chip});
    trial.getDependentDialects(registry);
  }

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    if (!target)
      return signalPassFailure();
    // The passes to come report what is wrong with a variant.
    for (func::FuncOp variant : getVariants(getOperation()))
      if (mayCompareAtoms(variant, *target))
        if (std::optional<Forecast> best = llvm::expectedToOptional(
                forecast(variant, {}, {chip, smCount, card})))
          attachSchedules(variant, best->atoms);
  }
};

} // namespace
