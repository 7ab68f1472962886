#include "Choices.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/TileOps.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::qgemm {
#define GEN_PASS_DEF_SELECTSCHEDULEPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using llvm::formatv;

int64_t Family::getOperandBytes() const {
  return getStorageBytes(getElementTypeOrSelf(ProductOp(product).getLhs()));
}

int64_t Family::getSharedRoom() const {
  return chip.sharedBytes - launch.groups.count * kGroupTableBytes;
}

Read Family::getStaged(Read read, unsigned side) const {
  return rules.getStagedRead(
      read, side, [&](Value value) { return isInputOf(fusion, value); });
}

int64_t Family::countStaged(unsigned side) const {
  DenseSet<Read> staged;
  for (Read read : launch.products)
    staged.insert(getStaged(read, side));
  return staged.size();
}

std::string Family::findRingFields(const Choice &choice) const {
  StringRef name = stringifyAtom(atom ? atom->atom : Atom::Fma);
  if (choice.stages > 1 || choice.cluster > 1 || choice.strips > 1)
    return formatv("expected stages, cluster and strips of 1 for {0}, but got "
                   "{1}, {2} and {3}",
                   name, choice.stages, choice.cluster, choice.strips);
  if (orElse(given.getDepth(), choice.depth) != choice.depth ||
      given.getDepthRun() || given.getSplit() > 1 || given.getTeams() > 1 ||
      given.getBlocks() > 1)
    return formatv("expected a depth of {0} and no depth_run, split, teams or "
                   "blocks for {1}",
                   choice.depth, name);
  return "";
}

std::string Family::findProblem(const Choice &choice) const {
  int64_t width = choice.columns / (choice.parts * choice.strips);
  if (choice.rows < launch.minTile[0] || width % launch.minTile[1] != 0)
    return formatv("expected at least {0}x{1} at a time, to hold whole "
                   "blocks, but got {2}x{3}",
                   launch.minTile[0], launch.minTile[1], choice.rows, width);
  if (choice.band < choice.cluster)
    return formatv("expected a band of at least the cluster's {0}, but got {1}",
                   choice.cluster, choice.band);
  if ((!atom || !atom->decodes()) &&
      (given.getDepth() || given.getDepthRun() || given.getSplit() > 1 ||
       given.getTeams() > 1 || given.getBlocks() > 1))
    return "expected depth, depth_run, split, teams and blocks only with an "
           "atom that takes the weights in registers";
  return findOwnProblem(choice);
}

std::string Family::findOverlapProblem(const Choice &choice) const {
  if (std::max(choice.horizon, choice.turns) <= 1)
    return "";
  if (!atom || !atom->isAsync() || atom->has(AtomTraits::TensorMemory))
    return formatv(
        "expected a horizon and turns of 1 for {0}, but got {1} and {2}",
        stringifyAtom(atom ? atom->atom : Atom::Fma), orElse(choice.horizon, 1),
        orElse(choice.turns, 1));
  if (choice.horizon > 1 && !promotes())
    return "expected a horizon only where partial sums are added in f32";
  if (choice.horizon > choice.stages)
    return formatv("expected at least {0} stages for the horizon, but got {1}",
                   choice.horizon, choice.stages);
  if (choice.turns <= 1)
    return "";
  if (choice.warps != choice.turns * atom->warps || choice.split > 1)
    return formatv("expected {0} warps and a split of 1 for {1} turns, but got "
                   "{2} and {3}",
                   choice.turns * atom->warps, choice.turns, choice.warps,
                   orElse(choice.split, 1));
  // Warps hold rows of the instruction's first operand.
  if (int64_t extent = launch.minTile[atom->decodes() ? 1 : 0]; extent > 1)
    return formatv("expected one turn where warps share blocks of the result, "
                   "but got {0} and blocks of {1}x{2}",
                   choice.turns, launch.minTile[0], launch.minTile[1]);
  return "";
}

SmallVector<Choice> Family::listOverlaps(Choice choice) const {
  // Where there is a choice, the schedule must say which it is.
  choice.horizon = 2;
  SmallVector<int64_t> horizons = {2, 1};
  if (!findOverlapProblem(choice).empty())
    horizons = {0};
  SmallVector<Choice> choices;
  for (int64_t turns : options(given.getTurns(), {0, 2})) {
    for (int64_t horizon : options(given.getHorizon(), horizons)) {
      choice.horizon = horizon;
      choice.turns = turns;
      if (findOverlapProblem(choice).empty())
        choices.push_back(choice);
    }
  }
  return choices;
}

std::string Family::explain(ArrayRef<Choice> choices) const {
  for (Choice choice : choices) {
    choice.horizon = given.getHorizon();
    choice.turns = given.getTurns();
    if (findProblem(choice).empty())
      return findOverlapProblem(choice);
  }
  return choices.empty() ? "" : findProblem(choices.front());
}

namespace {

ScheduleAttr toAttr(MLIRContext *context, std::optional<Atom> atom,
                    const Choice &choice) {
  return ScheduleAttr::get(
      context, atom, choice.rows, choice.columns, choice.parts, choice.strips,
      choice.warps, choice.run, choice.stages, choice.cluster, choice.band,
      choice.depth, choice.depthRun, choice.split, choice.teams, choice.blocks,
      choice.horizon, choice.turns);
}

std::unique_ptr<Family> makeFamily(const Problem &problem,
                                   const TensorAtom *atom) {
  if (atom && atom->has(AtomTraits::Opaque))
    return makeOpaqueFamily(problem);
  if (!atom || !atom->usesRing())
    return makePlainFamily(problem);
  return atom->decodes() ? makeDecodingFamily(problem)
                         : makeSharedFamily(problem);
}

/// Whether any schedule of the atom fits, whatever fields are given.
bool canFit(Problem problem, const TensorAtom *atom) {
  problem.given = ScheduleAttr::get(problem.given.getContext(), std::nullopt);
  std::unique_ptr<Family> family = makeFamily(problem, atom);
  return llvm::any_of(family->list(), [&](const Choice &choice) {
    return family->findProblem(choice).empty();
  });
}

struct Ranking {
  /// Cheapest first. Empty after an error.
  SmallVector<Attribute> schedules;
  double cycles = 0;
};

/// The cheapest schedule that fits, or `all` of them.
Ranking rankSchedules(Problem problem, bool all) {
  Location loc =
      problem.product ? problem.product.getLoc() : problem.fusion.getLoc();
  Atom name = problem.product ? problem.product.getAtom() : Atom::Fma;
  const TensorAtom *atom = findTensorAtom(name);
  if (atom &&
      failed(requireAtom(problem.chip, *atom,
                         getElementTypeOrSelf(problem.product.getLhs()), loc)))
    return {};
  std::unique_ptr<Family> family = makeFamily(problem, atom);
  SmallVector<Choice> choices = family->list();
  // Where all tiles spill, the one with the fewest sums per warp does so least.
  std::multimap<std::pair<int64_t, double>, Choice> byCost;
  for (const Choice &choice : choices) {
    int64_t sums = choice.rows * choice.columns *
                   std::max<int64_t>(choice.teams, 1) / choice.warps;
    byCost.emplace(
        std::pair(problem.maySpill ? sums : 0, family->estimate(choice)),
        choice);
  }

  Ranking ranking;
  for (const auto &[cost, choice] : byCost) {
    if (!family->findProblem(choice).empty())
      continue;
    SmallVector<Choice> ways = family->listOverlaps(choice);
    if (ways.empty())
      continue;
    bool isFirst = ranking.schedules.empty();
    if (isFirst)
      ranking.cycles = cost.second;
    for (const Choice &way : ArrayRef(ways).take_front(isFirst ? -1 : 1))
      ranking.schedules.push_back(toAttr(loc.getContext(), name, way));
    if (!all)
      break;
  }
  if (!ranking.schedules.empty())
    return ranking;
  if (!problem.maySpill && !canFit(problem, atom)) {
    problem.maySpill = true;
    return rankSchedules(problem, all);
  }
  emitError(loc) << "the schedule does not fit: " << family->explain(choices);
  return {};
}

std::optional<int64_t> findLargest(func::FuncOp function, AffineExpr extent) {
  auto range = function->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
  if (std::optional<int64_t> end = getRangeEnd(function))
    extent = extent.replace(getAffineSymbolExpr(range[0], extent.getContext()),
                            extent * 0 + *end);
  return getConstant(extent);
}

Extents guessExtents(func::FuncOp function, const Launch &launch) {
  return {
      std::max<int64_t>(
          1, guessGroupRows(launch.groups.grouping, launch.groups.count,
                            findLargest(function, launch.domain[0]))),
      std::max<int64_t>(
          1, findLargest(function, launch.domain[1]).value_or(kNominalExtent))};
}

int64_t guessGroups(func::FuncOp function, const Launch &launch) {
  if (!launch.groups)
    return 1;
  int64_t rows =
      findLargest(function, launch.domain[0]).value_or(launch.groups.count);
  bool isOneEach = launch.groups.grouping.getKind() == GroupKind::Indices;
  return std::max<int64_t>(1, isOneEach ? rows
                                        : std::min(rows, launch.groups.count));
}

/// The schedule that the user gave for `fusion`; all fields are unset if none.
ScheduleAttr findGivenSchedule(FusionOp fusion, bool functionHasProduct) {
  SmallVector<Operation *> holders = {fusion};
  for (ProductOp product : fusion.getOps<ProductOp>())
    holders.push_back(product);
  if (holders.size() > 1 || !functionHasProduct)
    holders.push_back(fusion->getParentOp());
  for (Operation *holder : holders)
    if (ScheduleAttr schedule = ScheduleAttr::of(holder))
      return schedule;
  return ScheduleAttr::get(fusion.getContext(), std::nullopt);
}

struct SelectSchedule : qgemm::impl::SelectSchedulePassBase<SelectSchedule> {
  using Base::Base;

  LogicalResult select(func::FuncOp function, const Chip &target) {
    FailureOr<Shapes> shapes = Shapes::infer(function);
    if (failed(shapes))
      return failure();
    bool hasProduct =
        function.walk([](ProductOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    for (FusionOp fusion : function.getOps<FusionOp>()) {
      FailureOr<Launch> launch = Launch::trace(fusion, *shapes);
      if (failed(launch))
        return failure();
      ProductOp product;
      if (!launch->products.empty())
        product = launch->products.front().first.getDefiningOp<ProductOp>();
      Ranking ranking =
          rankSchedules({fusion, *launch, *shapes, target,
                         multiprocessors > 0 ? int64_t(multiprocessors)
                                             : target.multiprocessors,
                         findGivenSchedule(fusion, hasProduct),
                         guessExtents(function, *launch),
                         guessGroups(function, *launch), product},
                        list);
      if (ranking.schedules.empty())
        return failure();
      fusion->setAttr(ScheduleAttr::kAttrName, ranking.schedules.front());
      if (list)
        fusion->setAttr("qgemm.candidates",
                        ArrayAttr::get(&getContext(), ranking.schedules));
      if (estimate)
        fusion->setAttr("qgemm.cycles",
                        Builder(fusion).getF64FloatAttr(ranking.cycles));
    }
    return success();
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
