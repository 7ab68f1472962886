#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Scheduling/Forecast.h"
#include "qgemm/Scheduling/Passes.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_CHOOSEATOMSPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A longer launch has work for every SM, which is what the usual atom is for.
constexpr double kLongCycles = 150'000;
/// The cost model is not fitted to smaller weights.
constexpr int64_t kLeastWeights = 1 << 19;
constexpr SchedulingOptions kUsualAtoms = {false, false,
                                           /*comparesAtoms=*/false};

void chooseAtom(func::FuncOp variant, const Card &card, ArrayRef<Atom> atoms) {
  SmallVector<MatmulOp> matmuls = getMatmuls(variant);
  if (llvm::any_of(matmuls, [](MatmulOp op) {
        RankedTensorType weights = op.getRhs().getType();
        return op.getGroups() || !findTuningObstacle(op).empty() ||
               !weights.hasStaticShape() ||
               weights.getNumElements() < kLeastWeights;
      }))
    return;
  std::optional<Forecast> usual =
      llvm::expectedToOptional(forecast(variant, {}, card, kUsualAtoms));
  if (!usual || usual->cycles > kLongCycles ||
      !llvm::all_of(usual->matmuls, [&](const MatmulChoice &choice) {
        return choice.schedule && choice.leader == 0 &&
               llvm::is_contained(atoms, choice.schedule.getAtom());
      }))
    return;

  double least = usual->cycles;
  SmallVector<ScheduleAttr> best;
  for (Atom atom : atoms) {
    if (atom == usual->matmuls.front().schedule.getAtom())
      continue;
    SmallVector<ScheduleAttr> request(
        matmuls.size(), ScheduleAttr::get(variant.getContext(), atom));
    std::optional<Forecast> other =
        llvm::expectedToOptional(forecast(variant, request, card, kUsualAtoms));
    if (other && other->stored == usual->stored && other->cycles < least) {
      least = other->cycles;
      best = request;
    }
  }
  attachSchedules(variant, best);
}

struct ChooseAtoms : qgemm::impl::ChooseAtomsPassBase<ChooseAtoms> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager trial(ModuleOp::getOperationName());
    buildSchedulingStage(trial, {chip, smCount}, kUsualAtoms);
    trial.getDependentDialects(registry);
  }

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    if (!target)
      return signalPassFailure();
    SmallVector<Atom> atoms;
    for (const TensorAtom &row : getTensorAtoms())
      if (target->has(row.feature) && row.isTimed())
        atoms.push_back(row.atom);
    if (atoms.size() > 1)
      for (func::FuncOp variant : getVariants(getOperation()))
        chooseAtom(variant, {chip, smCount}, atoms);
  }
};

} // namespace
