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

RangeCosts::RangeCosts(ArrayRef<Cell> cells, ArrayRef<Ways> ways, bool compares)
    : cells(cells), usual(*ways.front().front()), compares(compares) {
  for (size_t number : llvm::seq(usual.getLaunches().size())) {
    if (usual.getMembers(number).empty())
      continue;
    launches.push_back({number});
    for (auto [cell, own] : llvm::enumerate(ways))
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
      if (launch.leaders.size() == cell)
        launch.leaders.push_back(number);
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
        // A schedule for one row of tiles has no plan to share the weights,
        // and one for several leaves room for blocks that never come.
        bool isMisplaced = compares && (workload.extents[0] > option.choice.rows
                                            ? option.choice.band == 1
                                            : option.choice.band > 1 &&
                                                  option.choice.blocks > 1);
        // A guess of a group's rows is too rough to weigh schedules by.
        if (!usesTensorCores(problem) || problem.launch.groups)
          own.push_back(index == launch.leaders[number] ? 1 : kUnknownRatio);
        else
          own.push_back(estimate(problem, option.choice) *
                        (isMisplaced ? 1.1 : 1));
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

SmallVector<ScheduleAttr> RangeCosts::getSchedules(size_t first,
                                                   size_t last) const {
  SmallVector<ScheduleAttr> schedules(usual.countMatmuls());
  for (const LaunchOptions &launch : launches) {
    const Option *best = findBest(launch, first, last).second;
    for (size_t member : usual.getMembers(launch.number))
      schedules[member] = best->problem.toAttr(best->choice);
  }
  return schedules;
}
