#include "qgemm/Scheduling/Forecast.h"

#include "qgemm/Dialect/FusionOps.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The choice of the matmul that something at `loc` was made from, or null.
static MatmulChoice *findChoice(Location loc) {
  auto tag = loc->findInstanceOf<OpaqueLoc>();
  return tag ? OpaqueLoc::getUnderlyingLocationOrNull<MatmulChoice *>(tag)
             : nullptr;
}

static void readFusion(FusionOp fusion, MutableArrayRef<MatmulChoice> choices) {
  SmallVector<MatmulChoice *> members;
  fusion.walk([&](ProductOp product) {
    MatmulChoice *choice = findChoice(product.getLoc());
    if (choice && !choice->schedule)
      members.push_back(choice);
  });
  auto candidates = fusion->getAttrOfType<ArrayAttr>("qgemm.candidates");
  for (MatmulChoice *choice : members) {
    choice->schedule = ScheduleAttr::of(fusion);
    choice->leader = *llvm::min_element(members) - choices.data();
    if (candidates)
      choice->candidates =
          llvm::to_vector(candidates.getAsRange<ScheduleAttr>());
  }
}

SmallVector<ScheduleAttr> Forecast::getSchedules() const {
  return llvm::map_to_vector(
      matmuls, [](const MatmulChoice &choice) { return choice.schedule; });
}

llvm::Expected<Forecast> qgemm::forecast(func::FuncOp variant,
                                         ArrayRef<ScheduleAttr> schedules,
                                         const Card &card,
                                         SchedulingOptions options) {
  OwningOpRef<ModuleOp> module = isolate(variant, schedules);
  SmallVector<MatmulOp> matmuls =
      getMatmuls(*module->getOps<func::FuncOp>().begin());
  // Passes hand a matmul's location on to its product and its remarks.
  Forecast result;
  result.matmuls.resize(matmuls.size());
  for (auto [op, choice] : llvm::zip(matmuls, result.matmuls))
    op->setLoc(OpaqueLoc::get(&choice, op.getLoc()));

  DiagnosticTrap trap(variant.getContext());
  PassManager manager = PassManager::on<ModuleOp>(variant.getContext());
  options.estimates = true;
  buildSchedulingStage(manager, card, options);
  manager.enableVerifier(false);
  if (failed(manager.run(*module)))
    return llvm::createStringError(Twine(trap.error));
  module->walk([&](FusionOp fusion) {
    readFusion(fusion, result.matmuls);
    llvm::append_range(result.stored, fusion.getResultTypes());
    if (auto cycles = fusion->getAttrOfType<FloatAttr>("qgemm.cycles"))
      result.cycles += cycles.getValueAsDouble();
  });
  for (auto &[loc, remark] : trap.remarks)
    if (StringRef reason = StringRef(remark).split("general path: ").second;
        !reason.empty() && findChoice(loc))
      findChoice(loc)->reason = reason.str();
  return result;
}
