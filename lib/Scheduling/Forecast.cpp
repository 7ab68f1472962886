#include "qgemm/Scheduling/Forecast.h"

#include "Candidates.h"
#include "Placement.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Scheduling/Stage.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;
using llvm::Expected;

static func::FuncOp getFunction(ModuleOp isolated) {
  return *isolated.getOps<func::FuncOp>().begin();
}

Expected<ScheduleAnalysis>
ScheduleAnalysis::create(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules,
                         const Card &card) {
  DiagnosticTrap trap(variant.getContext());
  ScheduleAnalysis analysis;
  analysis.variant = variant;
  analysis.card = card;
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
      if (!number || std::exchange(isTaken[*number], true)) {
        analysis.isFree &= number && llvm::is_contained(members, *number);
        continue;
      }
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
  // A matmul without a launch may share its product with another.
  analysis.isFree &= !llvm::is_contained(isTaken, false) &&
                     llvm::count(schedules, ScheduleAttr()) ==
                         std::ptrdiff_t(schedules.size());
  return analysis;
}

Expected<Forecast>
ScheduleAnalysis::decide(std::optional<int64_t> listedSize) const {
  DiagnosticTrap trap(module.get().getContext());
  Forecast result;
  result.matmuls.resize(countMatmuls());
  bool compares = mayCompareAtoms();
  std::vector<ScheduleAnalysis> others;
  if (compares) {
    others = listAlternatives();
    result.atoms.resize(countMatmuls());
  }
  for (auto [number, own] : llvm::enumerate(members)) {
    FailureOr<Selection> best =
        selectSchedules(launches->getProblem(number), /*all=*/false);
    if (failed(best))
      return createStringError(Twine(trap.error));
    if (own.empty())
      continue;
    const FunctionLaunches *winner = launches.get();
    for (const ScheduleAnalysis &other : others) {
      Problem problem = other.launches->getProblem(number);
      if (!mayCompete(problem))
        continue;
      FailureOr<Selection> found = selectSchedules(problem, /*all=*/false);
      if (succeeded(found) && found->cycles < best->cycles) {
        best = std::move(found);
        winner = other.launches.get();
      }
    }
    MatmulChoice choice = {best->schedules.front(), {}, own.front(), ""};
    if (listedSize)
      if (FailureOr<Selection> all = selectSchedules(
              winner->getProblem(number, listedSize), /*all=*/true);
          succeeded(all))
        choice.candidates = std::move(all->schedules);
    for (size_t member : own) {
      choice.reason = reasons[member];
      result.matmuls[member] = choice;
      if (compares)
        result.atoms[member] = ScheduleAttr::get(choice.schedule.getContext(),
                                                 choice.schedule.getAtom());
    }
  }
  return result;
}

static bool isTimed(const TensorAtom *atom) { return atom && atom->isTimed(); }

bool ScheduleAnalysis::mayCompareAtoms() const {
  return isFree && !members.empty() &&
         qgemm::mayCompareAtoms(variant, launches->getChip()) &&
         llvm::all_of(llvm::seq(members.size()), [&](size_t number) {
           return members[number].empty() || isTimed(launches->getAtom(number));
         });
}

std::vector<ScheduleAnalysis> ScheduleAnalysis::listAlternatives() const {
  std::vector<ScheduleAnalysis> others;
  for (const TensorAtom &atom : getTensorAtoms()) {
    auto hasIt = [&](size_t number) {
      return members[number].empty() || launches->getAtom(number) == &atom;
    };
    if (!atom.isTimed() || !launches->getChip().has(atom.feature) ||
        llvm::all_of(llvm::seq(members.size()), hasIt))
      continue;
    SmallVector<ScheduleAttr> request(
        countMatmuls(), ScheduleAttr::get(variant->getContext(), atom.atom));
    std::optional<ScheduleAnalysis> other =
        llvm::expectedToOptional(create(variant, request, card));
    if (other && other->isComparableTo(*this))
      others.push_back(std::move(*other));
  }
  return others;
}

/// A reshape of the rows may lie on either side of the cut between launches.
static bool storeAlike(Type first, Type second) {
  auto own = cast<ShapedType>(first), theirs = cast<ShapedType>(second);
  return own == theirs || (own.getElementType() == theirs.getElementType() &&
                           own.getRank() != theirs.getRank() &&
                           own.getRank() > 1 && theirs.getRank() > 1 &&
                           own.getShape().back() == theirs.getShape().back());
}

bool ScheduleAnalysis::isComparableTo(const ScheduleAnalysis &other) const {
  return members == other.members &&
         llvm::all_of(llvm::seq(members.size()), [&](size_t number) {
           const TensorAtom *own = launches->getAtom(number),
                            *theirs = other.launches->getAtom(number);
           return llvm::equal(
                      launches->getFusion(number).getResultTypes(),
                      other.launches->getFusion(number).getResultTypes(),
                      storeAlike) &&
                  launches->countPrologueBytes(number) ==
                      other.launches->countPrologueBytes(number) &&
                  (own == theirs || (isTimed(own) && isTimed(theirs)));
         });
}

int64_t ScheduleAnalysis::findSize(int64_t rows) const {
  for (auto [number, own] : llvm::enumerate(members)) {
    auto isFew = [&, launch = number](int64_t size) {
      return launches->getWorkload(launch, size).extents[0] <= rows;
    };
    auto sizes = llvm::seq<int64_t>(2, kMaxExtent);
    if (!own.empty() && !isFew(kMaxExtent))
      return *llvm::partition_point(sizes, isFew) - 1;
  }
  return rows;
}

ScheduleAnalysis::Pricer
ScheduleAnalysis::makePricer(ArrayRef<ScheduleAttr> schedules) const {
  auto holdsFirst = [](ArrayRef<size_t> own) {
    return llvm::is_contained(own, 0);
  };
  return [problem = launches->getProblem(llvm::find_if(members, holdsFirst) -
                                         members.begin()),
          choices = llvm::map_to_vector<0>(schedules, Choice::of)](
             const CardModel &model, SmallVectorImpl<double> &cycles) mutable {
    problem.model = &model;
    problem.costs = model.costs;
    for (const Choice &choice : choices)
      cycles.push_back(qgemm::estimate(problem, choice));
  };
}

bool qgemm::mayCompareAtoms(func::FuncOp variant, const Chip &chip) {
  auto isOffered = [&](const TensorAtom &atom) {
    return chip.has(atom.feature) && atom.isTimed();
  };
  return llvm::count_if(getTensorAtoms(), isOffered) > 1 &&
         llvm::all_of(variant.getOps<MatmulOp>(), [](MatmulOp op) {
           RankedTensorType weights = op.getRhs().getType();
           return (!op.getGroups() ||
                   op.getGroupingAttr().getKind() != GroupKind::Masked) &&
                  findTuningObstacle(op).empty() && weights.hasStaticShape() &&
                  weights.getNumElements() >= kLeastFittedWeights;
         });
}

Expected<Forecast> qgemm::forecast(func::FuncOp variant,
                                   ArrayRef<ScheduleAttr> schedules,
                                   const Card &card,
                                   std::optional<int64_t> listedSize) {
  auto analysis = ScheduleAnalysis::create(variant, schedules, card);
  return analysis ? analysis->decide(listedSize) : analysis.takeError();
}
