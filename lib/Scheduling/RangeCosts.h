// What a range of rows loses by having one kernel for each launch.
#ifndef QGEMM_LIB_SCHEDULING_RANGECOSTS_H
#define QGEMM_LIB_SCHEDULING_RANGECOSTS_H

#include "Problem.h"

#include "qgemm/Scheduling/Forecast.h"

namespace mlir::qgemm {

struct Sample {
  /// Nothing is a guess of many rows.
  std::optional<int64_t> size;
  /// How often it is met, against other samples.
  double weight;
};

/// Values of the size that are never taken apart.
struct Cell {
  int64_t least;
  /// Nothing for the last cell.
  std::optional<int64_t> most;
  /// Where it is priced, in rising order.
  SmallVector<Sample, 2> samples;
  /// The number of its variant.
  size_t variant;
  /// Whether schedules are listed for it, which takes far longer than pricing
  /// them. If not, it shares those of the next cell.
  bool isListed = true;
};

/// For neighbouring cells whose variants have the same launches.
class RangeCosts {
public:
  /// The analyses that may give a cell its schedules, the usual one first.
  using Ways = SmallVector<const ScheduleAnalysis *, 3>;
  /// The number of an option for each launch.
  using Pick = SmallVector<size_t, 2>;

  /// Unless it `compares`, a range gets the schedules of its last cell.
  RangeCosts(ArrayRef<Cell> cells, ArrayRef<Ways> ways, bool compares);

  /// Whether some schedule fits each launch in each cell. All else needs that.
  bool isComplete() const;

  /// Zero if each of the cells from `first` to `last` has its best schedules.
  double getLoss(size_t first, size_t last) const;
  /// The kernels with which that is lost.
  Pick getPick(size_t first, size_t last) const;
  /// For each matmul, its schedule in those.
  SmallVector<ScheduleAttr> getSchedules(const Pick &pick) const;

  // From here on, any of `picks` may serve any cell.

  /// Exchanges them for others while that loses less.
  void exchange(MutableArrayRef<Pick> picks) const;
  /// Adds the one that gains most, if that is at least `leastGain`.
  bool extend(SmallVectorImpl<Pick> &picks, double leastGain) const;
  /// The number of each cell's pick.
  SmallVector<size_t> share(ArrayRef<Pick> picks) const;

private:
  struct Option {
    Problem problem;
    Choice choice;
    /// The sum of the losses of all cells before each.
    std::vector<double> losses;
  };
  struct LaunchOptions {
    size_t number;
    std::vector<Option> options = {};
    /// For each cell, the number of its best option.
    SmallVector<size_t> leaders = {};
  };

  void listOptions(LaunchOptions &launch, size_t cell, const Ways &ways) const;
  void priceOptions(const Cell &cell, size_t number);
  std::pair<double, const Option *> findBest(const LaunchOptions &launch,
                                             size_t first, size_t last) const;
  double getLoss(const Pick &pick, size_t cell) const;
  bool improve(MutableArrayRef<Pick> picks, size_t number,
               double leastGain) const;

  ArrayRef<Cell> cells;
  const ScheduleAnalysis &usual;
  bool compares;
  std::vector<LaunchOptions> launches;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_RANGECOSTS_H
