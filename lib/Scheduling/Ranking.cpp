#include "Candidates.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether any schedule of the atom fits, whatever fields are given.
static bool canFit(Problem problem) {
  problem.given = {};
  problem.givenAtom = std::nullopt;
  return llvm::any_of(listChoices(problem), [&](const Choice &choice) {
    return findMisfit(problem, choice).empty();
  });
}

/// Why none of `choices` fits.
static std::string explain(const Problem &problem, ArrayRef<Choice> choices) {
  for (Choice choice : choices) {
    choice.horizon = problem.given.horizon;
    choice.turns = problem.given.turns;
    if (findMisfit(problem, choice).empty())
      return findOverlapMisfit(problem, choice);
  }
  return choices.empty() ? "" : findMisfit(problem, choices.front());
}

FailureOr<Ranking> qgemm::rankSchedules(Problem problem, bool all) {
  ProductOp product = problem.accesses.product;
  Location loc = product ? product.getLoc() : problem.accesses.fusion->getLoc();
  if (problem.atom &&
      failed(requireAtom(problem.chip, *problem.atom,
                         getElementTypeOrSelf(product.getLhs()), loc)))
    return failure();
  SmallVector<Choice, 0> choices = listChoices(problem);
  // Where all tiles spill, the one with the fewest sums per warp does so least.
  std::vector<std::tuple<int64_t, double, size_t>> byCost;
  for (auto [number, choice] : llvm::enumerate(choices)) {
    int64_t sums =
        choice.rows * choice.columns * choice.countTeams() / choice.warps;
    byCost.emplace_back(problem.maySpill ? sums : 0, estimate(problem, choice),
                        number);
  }
  llvm::sort(byCost);

  Ranking ranking;
  for (auto [sums, cycles, number] : byCost) {
    if (!findMisfit(problem, choices[number]).empty())
      continue;
    SmallVector<Choice> ways = listOverlaps(problem, choices[number]);
    if (ways.empty())
      continue;
    bool isFirst = ranking.schedules.empty();
    if (isFirst)
      ranking.cycles = cycles;
    for (const Choice &way : ArrayRef(ways).take_front(isFirst ? -1 : 1))
      ranking.schedules.push_back(way.toAttr(
          loc.getContext(), product ? product.getAtom() : Atom::Fma));
    if (!all)
      break;
  }
  if (!ranking.schedules.empty())
    return ranking;
  if (!problem.maySpill && !canFit(problem)) {
    problem.maySpill = true;
    return rankSchedules(problem, all);
  }
  return emitError(loc) << "the schedule does not fit: "
                        << explain(problem, choices);
}
