#include "RangeCosts.h"

#include "Candidates.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

/// How many times as long a schedule takes that cannot be priced.
static constexpr double kUnknownRatio = 4;

/// About `ratio - 1` near 1. It grows faster, since one cliff is worse than a
/// small loss everywhere.
static double weighRatio(double ratio) {
  double square = ratio * ratio;
  return (square * square - 1) / 4;
}

/// The cost model is fitted to schedules at the rows that they were listed for.
/// This is what it misses when one serves the rows of `leader` instead.
static double weighStranger(const Problem &problem, const Choice &choice,
                            const Problem &leader) {
  if (!problem.isAsync && leader.isAsync && !mayCompete(problem))
    return kUnknownRatio;
  // A schedule for one row of tiles has no plan to share the weights, and one
  // for several leaves room for blocks that never come.
  bool isMisplaced = problem.extents[0] > choice.rows
                         ? choice.band == 1 && choice.cluster == 1
                         : choice.band > 1 && choice.blocks > 1;
  return isMisplaced ? 1.1 : 1;
}

RangeCosts::RangeCosts(ArrayRef<Cell> cells, ArrayRef<Ways> ways, bool compares)
    : cells(cells), usual(*ways.front().front()), compares(compares) {
  for (size_t number : llvm::seq(usual.getLaunches().size())) {
    if (usual.getMembers(number).empty())
      continue;
    launches.push_back({number});
    for (auto [cell, own] : llvm::enumerate(ways))
      if (cells[cell].isListed)
        listOptions(launches.back(), cell, own);
  }
  if (isComplete())
    for (auto [number, cell] : llvm::enumerate(cells))
      priceOptions(cell, number);
}

bool RangeCosts::isComplete() const {
  return llvm::all_of(launches, [&](const LaunchOptions &launch) {
    return launch.leaders.size() == cells.size();
  });
}

/// The best few of each atom. A range is often served best by a runner-up.
void RangeCosts::listOptions(LaunchOptions &launch, size_t cell,
                             const Ways &ways) const {
  constexpr size_t kOptionsOfAtom = 3;
  std::vector<Option> &options = launch.options;
  size_t first = cell;
  while (first > 0 && !cells[first - 1].isListed)
    --first;
  SmallVector<const TensorAtom *, 3> seen;
  for (const ScheduleAnalysis *way : ways) {
    Problem problem = way->getLaunches().getProblem(
        launch.number, cells[cell].samples.back().size);
    if (llvm::is_contained(seen, problem.atom) ||
        (!seen.empty() && !mayCompete(problem)))
      continue;
    seen.push_back(problem.atom);
    Ranking ranking = rankChoices(problem, compares ? kOptionsOfAtom : 1);
    for (const Choice &choice : ranking.choices) {
      auto found = llvm::find_if(options, [&](const Option &option) {
        return option.problem.atom == problem.atom && option.choice == choice;
      });
      size_t number = found - options.begin();
      if (found == options.end())
        options.push_back({problem, choice, {0}});
      if (launch.leaders.size() == first)
        launch.leaders.resize(cell + 1, number);
    }
  }
}

void RangeCosts::priceOptions(const Cell &cell, size_t number) {
  for (LaunchOptions &launch : launches)
    for (Option &option : launch.options)
      option.losses.push_back(option.losses.back());
  for (auto [size, weight] : cell.samples) {
    SmallVector<std::vector<double>, 2> cycles;
    SmallVector<double, 2> least;
    for (LaunchOptions &launch : launches) {
      Workload workload = usual.getLaunches().getWorkload(launch.number, size);
      std::vector<double> &own = cycles.emplace_back();
      for (auto [index, option] : llvm::enumerate(launch.options)) {
        Problem problem = option.problem.with(workload);
        size_t leader = launch.leaders[number];
        // A guess of a group's rows is too rough to weigh schedules by.
        if (!usesTensorCores(problem) || problem.launch.groups)
          own.push_back(index == leader ? 1 : kUnknownRatio);
        else
          own.push_back(estimate(problem, option.choice) *
                        (compares
                             ? weighStranger(problem, option.choice,
                                             launch.options[leader].problem)
                             : 1));
      }
      least.push_back(*llvm::min_element(own));
    }
    double share = weight / std::accumulate(least.begin(), least.end(), 0.0);
    for (auto [launch, own, best] : llvm::zip(launches, cycles, least))
      for (auto [option, time] : llvm::zip(launch.options, own))
        option.losses.back() += share * best * weighRatio(time / best);
  }
}

std::pair<double, const RangeCosts::Option *>
RangeCosts::findBest(const LaunchOptions &launch, size_t first,
                     size_t last) const {
  auto rate = [&](const Option &option) {
    return std::pair(option.losses[last + 1] - option.losses[first], &option);
  };
  auto best = rate(launch.options[launch.leaders[last]]);
  if (compares)
    for (const Option &option : launch.options)
      if (rate(option).first < best.first)
        best = rate(option);
  return best;
}

double RangeCosts::getLoss(size_t first, size_t last) const {
  double loss = 0;
  for (const LaunchOptions &launch : launches)
    loss += findBest(launch, first, last).first;
  return loss;
}

RangeCosts::Pick RangeCosts::getPick(size_t first, size_t last) const {
  return llvm::map_to_vector<2>(launches, [&](const LaunchOptions &launch) {
    return size_t(findBest(launch, first, last).second - launch.options.data());
  });
}

SmallVector<ScheduleAttr> RangeCosts::getSchedules(const Pick &pick) const {
  SmallVector<ScheduleAttr> schedules(usual.countMatmuls());
  for (auto [launch, number] : llvm::zip(launches, pick)) {
    const Option &option = launch.options[number];
    for (size_t member : usual.getMembers(launch.number))
      schedules[member] = option.problem.toAttr(option.choice);
  }
  return schedules;
}

double RangeCosts::getLoss(const Pick &pick, size_t cell) const {
  double loss = 0;
  for (auto [launch, number] : llvm::zip(launches, pick))
    loss += launch.options[number].losses[cell + 1] -
            launch.options[number].losses[cell];
  return loss;
}

/// Replaces one pick by the best that differs in one launch, or suits a cell.
bool RangeCosts::improve(MutableArrayRef<Pick> picks, size_t number,
                         double leastGain) const {
  std::vector<double> others(cells.size(), HUGE_VAL);
  for (auto [other, pick] : llvm::enumerate(picks))
    for (size_t cell = 0; other != number && cell < cells.size(); ++cell)
      others[cell] = std::min(others[cell], getLoss(pick, cell));
  auto rate = [&](const Pick &pick) {
    double loss = 0;
    for (auto [cell, least] : llvm::enumerate(others))
      loss += std::min(least, getLoss(pick, cell));
    return loss;
  };
  Pick old = picks[number];
  double least = rate(old) - leastGain;
  auto consider = [&](const Pick &pick) {
    if (double loss = rate(pick); loss < least)
      std::tie(least, picks[number]) = std::tie(loss, pick);
  };
  for (auto [index, launch] : llvm::enumerate(launches))
    for (size_t option : llvm::seq(launch.options.size())) {
      Pick pick = old;
      pick[index] = option;
      consider(pick);
    }
  for (size_t cell = 0; launches.size() > 1 && cell < cells.size(); ++cell)
    consider(getPick(cell, cell));
  return picks[number] != old;
}

bool RangeCosts::extend(SmallVectorImpl<Pick> &picks, double leastGain) const {
  Pick repeated = picks.back();
  picks.push_back(repeated);
  if (improve(picks, picks.size() - 1, leastGain))
    return true;
  picks.pop_back();
  return false;
}

void RangeCosts::exchange(MutableArrayRef<Pick> picks) const {
  constexpr double kLeastGain = 1e-3;
  for (bool improves = true; std::exchange(improves, false);)
    for (size_t number : llvm::seq(picks.size()))
      improves |= improve(picks, number, kLeastGain);
}

SmallVector<size_t> RangeCosts::share(ArrayRef<Pick> picks) const {
  // The cost model cannot tell closer kernels apart.
  constexpr double kLeastShare = 0.01;
  SmallVector<size_t> owners;
  for (auto [number, cell] : llvm::enumerate(cells)) {
    SmallVector<double> losses =
        llvm::map_to_vector(picks, [&, at = number](const Pick &pick) {
          return getLoss(pick, at);
        });
    if (!owners.empty())
      losses[owners.back()] -= kLeastShare * (cell.samples.front().weight +
                                              cell.samples.back().weight);
    owners.push_back(llvm::min_element(losses) - losses.begin());
  }
  return owners;
}
