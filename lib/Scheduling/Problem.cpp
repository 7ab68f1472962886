#include "Problem.h"

#include "Candidates.h"
#include "Groups.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Scheduling/Stage.h"
#include "qgemm/Scheduling/Variant.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

Problem::Problem(const Accesses &accesses, const Chip &chip, const Card &card,
                 ScheduleAttr schedule, Workload workload)
    : accesses(accesses), launch(accesses.launch), atom(accesses.atom),
      chip(chip),
      model(&findCardModel(card.name, chip.has(Feature::TensorCopy))),
      costs(model->costs),
      multiprocessors(card.smCount > 0 ? card.smCount : chip.multiprocessors),
      filler(getFiller(chip)),
      givenAtom(schedule ? schedule.getAtom() : std::nullopt),
      given(Choice::of(schedule)), extents(workload.extents),
      groups(workload.groups), sortedRows(workload.sortedRows),
      groupSizes(workload.groupSizes),
      isWhole(schedule && isComplete(schedule)) {
  ProductOp product = accesses.product;
  if (!atom)
    return;
  if (hasShortGroups(*this))
    costs = model->groupCosts;
  productDepth = int64_t(product.getDepth());
  promotes = product.promotesEachStep();
  isInvariant = isBatchInvariant(product);
  usesRing = atom->usesRing();
  loadsWeights = usesRing && atom->decodes();
  sharesWeights = usesRing && !atom->decodes();
  takesWeightsFirst = atom->has(AtomTraits::WeightsFirst);
  isAsync = atom->isAsync();
  takesScales = atom->takesScales();
  hasTensorMemory = atom->has(AtomTraits::TensorMemory);
  overlapsInRegisters = isAsync && !hasTensorMemory;
  hasOpaqueSums = atom->has(AtomTraits::Opaque);
  if (accesses.hasDynamicK)
    keepsStepsTogether = "a dynamic K";
  else if (isAsync && !launch.followers.empty())
    keepsStepsTogether = "two K loops";
  else if (launch.holdsRows)
    keepsStepsTogether = "rows that a cluster holds";
  else if (isInvariant)
    keepsStepsTogether = "a batch-invariant matmul";
  isFitted = atom->isTimed() && chip.has(Feature::Wgmma) &&
             double(extents[1]) * double(countProducts() * accesses.k) >=
                 kLeastFittedWeights;
  fitsRows = isFitted && workload.isKnown;
}

ScheduleAttr Problem::toAttr(const Choice &choice) const {
  return choice.toAttr(accesses.fusion->getContext(),
                       atom ? atom->atom : Atom::Fma);
}

StringRef Problem::getAtomName() const {
  return stringifyAtom(atom ? atom->atom : Atom::Fma);
}

int64_t Problem::countTiles(const Choice &choice) const {
  if (tileRows)
    return tileRows * divideCeilSigned(extents[1], choice.columns);
  int64_t height = choice.countSharingWeights();
  return groups * height * divideCeilSigned(extents[0], choice.rows * height) *
         divideCeilSigned(extents[1], choice.columns);
}

bool Problem::canShareRows(const Choice &choice) const {
  return choice.band == 1 && overlapsInRegisters && !launch.groups &&
         !launch.holdsRows && getConstant(launch.domain[1]) &&
         divideCeilSigned(extents[1], choice.columns) % choice.cluster == 0;
}

/// Clusters of more than two leave some SMs of each processing cluster over.
int64_t Problem::countUsableSms(int64_t split) const {
  return split <= 2 ? multiprocessors
                    : std::max<int64_t>(multiprocessors * 7 / 8, 1);
}

int64_t Problem::countBlocksOnSm(const Choice &choice) const {
  if (accesses.closing)
    return shareColumns(*this, choice).tiles;
  return divideCeilSigned(
      countTiles(choice) * choice.countSplits(),
      countUsableSms(launch.holdsRows
                         ? divideCeilSigned(extents[1], choice.columns)
                         : choice.split));
}

int64_t Problem::countTogether(const Choice &choice) const {
  if (choice.blocks <= 1)
    return 1;
  return std::min(accesses.closing ? shareColumns(*this, choice).blocks
                                   : countBlocksOnSm(choice),
                  choice.blocks);
}

/// Whether the order of sums would follow a schedule that followed the rows.
static bool hasInvariantSums(FusionOp fusion) {
  return isBatchInvariant(fusion) && fusion.getOps<ProductOp>().empty() &&
         llvm::any_of(*fusion.getBody(), [](Operation &op) {
           return Reduction(&op) && Reduction(&op).rounds();
         });
}

Workload FunctionLaunches::getWorkload(size_t number,
                                       std::optional<int64_t> size) const {
  const Launch &launch = launches[number]->launch;
  std::optional<VariantRange> range = VariantRange::of(function);
  auto evaluate = [&](AffineExpr extent) {
    if (size)
      extent = extent.replace(
          getAffineSymbolExpr(range ? range->size : 0, extent.getContext()),
          extent * 0 + *size);
    return getConstant(extent);
  };
  const Groups &groups = launch.groups;
  std::optional<int64_t> total = evaluate(launch.domain[0]);
  int64_t count = groups.count;
  if (ShapedType::isDynamic(count)) {
    // Enough to fill the GPU with tiles of any size.
    constexpr int64_t kNominalBatch = 64;
    count = kNominalBatch;
    total = evaluate(groups.batchRows).value_or(kNominalExtent) * count;
  }
  if (hasInvariantSums(launches[number]->fusion))
    total.reset();
  int64_t columns = evaluate(launch.domain[1]).value_or(kNominalExtent);
  if (std::optional<Workload> spread =
          guessGroups(*launches[number], function, chip, size, columns))
    return *spread;
  int64_t rows = guessGroupRows(groups.grouping, count, total);
  int64_t used = groups ? total.value_or(count) : 1;
  if (groups && groups.grouping.getKind() != GroupKind::Indices)
    used = std::min(used, count);
  return {{std::max<int64_t>(rows, 1), std::max<int64_t>(columns, 1)},
          std::max<int64_t>(used, 1),
          total && !groups && evaluate(launch.domain[1])};
}

BlockWork Problem::shareSteps(const Choice &choice) const {
  int64_t steps = countSteps(getDepth(choice));
  int64_t tiles = countTiles(choice) / choice.cluster;
  int64_t blocks = std::max<int64_t>(multiprocessors / choice.cluster, 1);
  int64_t waves = divideCeilSigned(tiles, blocks);
  BlockWork whole = {waves * steps, waves};
  if (choice.stream <= 1)
    return whole;
  // The last full wave and the rest are cut into equal ranges.
  int64_t uncut = std::max<int64_t>(waves - 2, 0);
  int64_t range =
      std::max(divideCeilSigned((tiles - uncut * blocks) * steps, blocks),
               divideCeilSigned(steps, choice.stream));
  if (uncut * steps + range + getLeastSavedSteps(steps) > whole.steps)
    return whole;
  bool isAligned = steps % range == 0;
  return {uncut * steps + range,
          uncut + divideCeilSigned(range, steps) + !isAligned,
          range > steps ? 2 : divideCeilSigned(steps, range) + !isAligned};
}

/// The schedule that the user gave for `fusion`, if any.
static ScheduleAttr findGivenSchedule(FusionOp fusion,
                                      bool functionHasProduct) {
  SmallVector<Operation *> holders = {fusion};
  for (ProductOp product : fusion.getOps<ProductOp>())
    holders.push_back(product);
  if (holders.size() > 1 || !functionHasProduct)
    holders.push_back(fusion->getParentOp());
  for (Operation *holder : holders)
    if (ScheduleAttr schedule = ScheduleAttr::of(holder))
      return schedule;
  return {};
}

/// Whether a launch with a prologue or a closing has a schedule that keeps its
/// ring.
static bool hasRoom(const Problem &problem) {
  return problem.usesRing &&
         llvm::any_of(listChoices(problem), [&](const Choice &choice) {
           return (choice.stages > 1 || problem.given.stages) &&
                  findMisfit(problem, choice).empty();
         });
}

/// Makes the closing of `accesses`, which are those of `problem`, a launch
/// again unless the matmul has a schedule that loses nothing by it.
static void reviewClosing(Accesses &accesses, const Problem &problem) {
  Operation *function = accesses.fusion->getParentOp();
  bool fits = hasRoom(problem);
  if (fits && function->hasAttr(kClosingRowsAttr))
    return;
  double cycles = fits ? rankChoices(problem, 1).cycles : HUGE_VAL;
  std::optional<Closing> closing = std::exchange(accesses.closing, {});
  if (fits && cycles <= rankChoices(problem, 1).cycles) {
    accesses.closing = std::move(closing);
    return;
  }
  accesses.fusion->getNextNode()->removeAttr(kClosingAttr);
  if (givesRemarks(function))
    emitRemark(accesses.fusion->getLoc())
        << "this value goes through memory to another launch, because a "
           "closing does not suit the matmul's chip or its fastest schedule";
}

std::unique_ptr<FunctionLaunches> FunctionLaunches::trace(func::FuncOp function,
                                                          const Chip &chip,
                                                          const Card &card) {
  FailureOr<Shapes> shapes = Shapes::infer(function);
  if (failed(shapes))
    return nullptr;
  std::unique_ptr<FunctionLaunches> all(
      new FunctionLaunches(function, std::move(*shapes), chip, card));
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    FailureOr<Launch> launch = Launch::trace(fusion, all->shapes);
    if (failed(launch))
      return nullptr;
    all->hasProduct |= !launch->products.empty();
    all->launches.push_back(
        std::make_unique<Accesses>(fusion, std::move(*launch), all->shapes));
    Accesses &accesses = *all->launches.back();
    FailureOr<Prologue> prologue =
        Prologue::trace(fusion, accesses.launch, all->shapes);
    if (failed(prologue))
      return nullptr;
    accesses.prologue = std::move(*prologue);
    FailureOr<std::optional<Closing>> closing =
        Closing::trace(fusion, accesses.launch, all->shapes);
    if (failed(closing))
      return nullptr;
    accesses.closing = std::move(*closing);
    if (accesses.closing)
      reviewClosing(accesses, all->getProblem(all->size() - 1));
    if (accesses.prologue.getSteps().empty() ||
        hasRoom(all->getProblem(all->size() - 1)))
      continue;
    for (const Prologue::Step &step : accesses.prologue.getSteps())
      step.fusion->removeAttr(kPrologueAttr);
    if (givesRemarks(function))
      emitRemark(accesses.prologue.getSteps().back().fusion->getLoc())
          << "this value goes through memory to another launch, because the "
             "matmul's schedule has no room for a prologue";
    auto alone =
        std::make_unique<Accesses>(fusion, accesses.launch, all->shapes);
    alone->closing = std::move(accesses.closing);
    all->launches.back() = std::move(alone);
  }
  return all;
}

Problem FunctionLaunches::getProblem(size_t number,
                                     std::optional<int64_t> size) const {
  const Accesses &accesses = *launches[number];
  return {accesses, chip, card, findGivenSchedule(accesses.fusion, hasProduct),
          getWorkload(number, size)};
}

Problem FunctionLaunches::getProblem(size_t number) const {
  return getProblem(number, getRangeEnd(function));
}
