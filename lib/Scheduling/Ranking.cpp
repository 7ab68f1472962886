#include "Candidates.h"

#include "mlir/IR/TypeUtilities.h"

#include <queue>

using namespace mlir;
using namespace mlir::qgemm;

/// Whether any schedule of the atom fits, whatever fields are given.
static bool canFit(Problem problem) {
  problem.given = {};
  problem.givenAtom = std::nullopt;
  problem.isWhole = false;
  return llvm::any_of(listChoices(problem), [&](const Choice &choice) {
    return findMisfit(problem, choice).empty();
  });
}

/// Why no choice fits.
static std::string explain(Problem problem) {
  problem.maySpill = !canFit(problem);
  SmallVector<Choice, 0> choices = listChoices(problem);
  for (const Choice &choice : choices)
    if (findMisfit(problem, choice).empty())
      return findOverlapMisfit(problem, choice);
  return choices.empty() ? "" : findMisfit(problem, choices.front());
}

Ranking qgemm::rankChoices(Problem problem, size_t limit) {
  SmallVector<Choice, 0> choices = listChoices(problem);
  // Where all tiles spill, the one with the fewest sums per warp does so least.
  std::vector<std::tuple<int64_t, double, size_t>> byCost;
  for (auto [number, choice] : llvm::enumerate(choices)) {
    if (!mayFit(problem, choice))
      continue;
    int64_t sums =
        choice.rows * choice.columns * choice.countTeams() / choice.warps;
    byCost.emplace_back(problem.maySpill ? sums : 0, estimate(problem, choice),
                        number);
  }
  std::priority_queue waiting(std::greater(), std::move(byCost));

  Ranking ranking;
  for (; !waiting.empty() && ranking.choices.size() < limit; waiting.pop()) {
    auto [sums, cycles, number] = waiting.top();
    if (!findMisfit(problem, choices[number]).empty())
      continue;
    SmallVector<Choice> ways = listOverlaps(problem, choices[number]);
    if (ways.empty())
      continue;
    if (ranking.choices.empty())
      ranking.cycles = cycles;
    ranking.choices.push_back(ways.front());
  }
  if (!ranking.choices.empty() || problem.maySpill || canFit(problem))
    return ranking;
  problem.maySpill = true;
  return rankChoices(problem, limit);
}

FailureOr<Selection> qgemm::selectSchedules(const Problem &problem, bool all) {
  ProductOp product = problem.accesses.product;
  Location loc = product ? product.getLoc() : problem.accesses.fusion->getLoc();
  if (problem.atom &&
      failed(requireAtom(problem.chip, *problem.atom,
                         getElementTypeOrSelf(product.getLhs()), loc)))
    return failure();
  Problem wider = problem;
  wider.listsAll = all;
  Ranking ranking = rankChoices(wider, all ? SIZE_MAX : 1);
  if (ranking.choices.empty())
    return emitError(loc) << "the schedule does not fit: " << explain(problem);
  // The cost model cannot tell the overlaps apart, so the best gets all.
  SmallVector<Choice> choices = {ranking.choices.front()};
  if (all) {
    Choice best = choices.front();
    best.horizon = best.horizon > 2 ? best.horizon : problem.given.horizon;
    best.turns = problem.given.turns;
    llvm::append_range(choices, listOverlaps(problem, best));
    auto isListed = [overlaps = choices](const Choice &choice) {
      return llvm::is_contained(overlaps, choice);
    };
    choices.erase(std::find(choices.begin() + 1, choices.end(), choices[0]));
    llvm::erase_if(ranking.choices, isListed);
    llvm::append_range(choices, ranking.choices);
  }
  return Selection{
      llvm::map_to_vector(
          choices, [&](const Choice &each) { return problem.toAttr(each); }),
      ranking.cycles};
}
