#include "Candidates.h"
#include "Groups.h"
#include "Slabs.h"

#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SELECTSCHEDULEPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct SelectSchedule : qgemm::impl::SelectSchedulePassBase<SelectSchedule> {
  using Base::Base;

  LogicalResult select(func::FuncOp function, const Chip &target) {
    auto launches =
        FunctionLaunches::trace(function, target, {chip, smCount, card});
    if (!launches)
      return failure();
    Builder builder(&getContext());
    for (size_t number : llvm::seq(launches->size())) {
      FailureOr<Selection> selection =
          selectSchedules(launches->getProblem(number), list);
      if (failed(selection))
        return failure();
      FusionOp fusion = launches->getFusion(number);
      fusion->setAttr(ScheduleAttr::kAttrName, selection->schedules.front());
      markGroups(launches->getProblem(number),
                 Choice::of(selection->schedules.front()));
      if (list)
        fusion->setAttr("qgemm.candidates",
                        builder.getArrayAttr(llvm::to_vector_of<Attribute>(
                            selection->schedules)));
      if (estimate)
        fusion->setAttr("qgemm.cycles",
                        builder.getF64FloatAttr(selection->cycles));
    }
    return markSlabs(function, *launches);
  }

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    if (!target ||
        failed(forEachTensorFunction(getOperation(), [&](auto function) {
          return select(function, *target);
        })))
      signalPassFailure();
  }
};

} // namespace
