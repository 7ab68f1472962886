#include "qgemm/Scheduling/Forecast.h"

#include "Candidates.h"
#include "Placement.h"

#include "qgemm/Scheduling/Stage.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;
using llvm::Expected;

SmallVector<ScheduleAttr> Forecast::getSchedules() const {
  return llvm::map_to_vector(
      matmuls, [](const MatmulChoice &choice) { return choice.schedule; });
}

static func::FuncOp getFunction(ModuleOp isolated) {
  return *isolated.getOps<func::FuncOp>().begin();
}

Expected<ScheduleAnalysis>
ScheduleAnalysis::create(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules,
                         const Card &card) {
  DiagnosticTrap trap(variant.getContext());
  ScheduleAnalysis analysis;
  analysis.module = isolate(variant, schedules);
  func::FuncOp copy = getFunction(*analysis.module);
  size_t count = numberMatmuls(copy);
  const Chip *chip = findChip(card.chip, variant.getLoc());
  PassManager manager = PassManager::on<ModuleOp>(variant.getContext());
  buildLaunchStage(manager, card);
  manager.enableVerifier(false);
  if (chip && succeeded(manager.run(*analysis.module)))
    analysis.launches = FunctionLaunches::trace(copy, *chip, card);
  if (!analysis.launches)
    return createStringError(Twine(trap.error));

  analysis.reasons.resize(count);
  SmallVector<bool> isTaken(count);
  OwningOpRef<ModuleOp> scratch;
  SmallVector<MatmulOp> unplaced;
  for (FusionOp fusion : copy.getOps<FusionOp>()) {
    SmallVector<size_t, 2> &members = analysis.members.emplace_back();
    for (ProductOp product : fusion.getOps<ProductOp>()) {
      std::optional<size_t> number = findMatmulNumber(product, count);
      if (!number || std::exchange(isTaken[*number], true))
        continue;
      members.push_back(*number);
      if (product.getAtom() != Atom::Fma)
        continue;
      if (!scratch) {
        scratch = isolate(variant, schedules);
        unplaced = getMatmuls(getFunction(*scratch));
      }
      analysis.reasons[*number] = explainGeneralPath(unplaced[*number], *chip);
    }
    llvm::sort(members);
  }
  return analysis;
}

Expected<Forecast> ScheduleAnalysis::decide(bool lists) const {
  DiagnosticTrap trap(module.get().getContext());
  Forecast result;
  result.matmuls.resize(reasons.size());
  for (auto [number, own] : llvm::enumerate(members)) {
    FailureOr<Ranking> ranking =
        rankSchedules(launches->getProblem(number), lists);
    if (failed(ranking))
      return createStringError(Twine(trap.error));
    result.cycles += ranking->cycles;
    llvm::append_range(result.stored,
                       launches->getFusion(number).getResultTypes());
    for (size_t member : own)
      result.matmuls[member] = {ranking->schedules.front(),
                                lists ? ranking->schedules
                                      : SmallVector<ScheduleAttr>(),
                                own.front(), reasons[member]};
  }
  return result;
}

std::optional<double>
ScheduleAnalysis::estimate(ArrayRef<ScheduleAttr> schedules) const {
  DiagnosticTrap trap(module.get().getContext());
  double cycles = 0;
  for (auto [number, own] : llvm::enumerate(members)) {
    Problem problem = launches->getProblem(number);
    if (!own.empty() && schedules[own.front()])
      problem.given = Choice::of(schedules[own.front()]);
    FailureOr<Ranking> ranking = rankSchedules(problem, /*all=*/false);
    if (failed(ranking))
      return std::nullopt;
    cycles += ranking->cycles;
  }
  return cycles;
}

void ScheduleAnalysis::estimateEach(ArrayRef<ScheduleAttr> schedules,
                                    const CardModel &model,
                                    SmallVectorImpl<double> &cycles) const {
  for (auto [number, own] : llvm::enumerate(members)) {
    if (!llvm::is_contained(own, 0))
      continue;
    Problem problem = launches->getProblem(number);
    problem.model = &model;
    for (ScheduleAttr schedule : schedules)
      cycles.push_back(qgemm::estimate(problem, Choice::of(schedule)));
  }
}

/// Those for which the cost model gives cycles.
static SmallVector<Atom> listTimedAtoms(const Chip &chip) {
  SmallVector<Atom> atoms;
  for (const TensorAtom &row : getTensorAtoms())
    if (chip.has(row.feature) && row.isTimed())
      atoms.push_back(row.atom);
  return atoms;
}

bool qgemm::mayCompareAtoms(func::FuncOp variant, const Chip &chip) {
  // The cost model is not fitted to smaller weights.
  constexpr int64_t kLeastWeights = 1 << 19;
  return listTimedAtoms(chip).size() > 1 &&
         llvm::all_of(variant.getOps<MatmulOp>(), [](MatmulOp op) {
           RankedTensorType weights = op.getRhs().getType();
           return !op.getGroups() && findTuningObstacle(op).empty() &&
                  weights.hasStaticShape() &&
                  weights.getNumElements() >= kLeastWeights;
         });
}

Expected<Forecast> qgemm::forecast(func::FuncOp variant,
                                   ArrayRef<ScheduleAttr> schedules,
                                   const Card &card, bool lists) {
  // A longer launch has work for every SM, which is what the usual atom is for.
  constexpr double kLongCycles = 150'000;
  auto decide = [&](ArrayRef<ScheduleAttr> given) -> Expected<Forecast> {
    auto analysis = ScheduleAnalysis::create(variant, given, card);
    return analysis ? analysis->decide(lists) : analysis.takeError();
  };
  Expected<Forecast> usual = decide(schedules);
  if (!usual)
    return usual;
  const Chip &chip = *findChip(card.chip, variant.getLoc());
  SmallVector<Atom> atoms = listTimedAtoms(chip);
  if (usual->matmuls.empty() || !mayCompareAtoms(variant, chip) ||
      llvm::any_of(schedules, [](ScheduleAttr each) { return bool(each); }) ||
      !llvm::all_of(usual->matmuls, [&](const MatmulChoice &choice) {
        return choice.schedule && choice.leader == 0 &&
               llvm::is_contained(atoms, choice.schedule.getAtom());
      }))
    return usual;

  std::optional<Atom> usualAtom = usual->matmuls.front().schedule.getAtom();
  Forecast best = *usual;
  for (Atom atom : atoms) {
    if (atom == usualAtom || usual->cycles > kLongCycles)
      continue;
    std::optional<Forecast> other =
        llvm::expectedToOptional(decide(SmallVector<ScheduleAttr>(
            best.matmuls.size(),
            ScheduleAttr::get(variant.getContext(), atom))));
    if (other && other->stored == best.stored && other->cycles < best.cycles)
      best = std::move(*other);
  }
  best.atoms.assign(best.matmuls.size(),
                    ScheduleAttr::get(variant.getContext(),
                                      best.matmuls.front().schedule.getAtom()));
  return best;
}
