// Lists a launch's schedules, says which of them fit, and ranks them.
#ifndef QGEMM_LIB_SCHEDULING_CANDIDATES_H
#define QGEMM_LIB_SCHEDULING_CANDIDATES_H

#include "Problem.h"

namespace mlir::qgemm {

/// Candidates.cpp: the sensible choices that agree with what is given. Some may
/// not fit, and `horizon` and `turns` are left to `listOverlaps`.
SmallVector<Choice, 0> listChoices(const Problem &problem);
/// `choice`, which fits, with each way for its warps to overlap their work.
SmallVector<Choice> listOverlaps(const Problem &problem, Choice choice);

/// Misfits.cpp: why `choice` does not fit; empty if it does.
std::string findMisfit(const Problem &problem, const Choice &choice);
/// False for most of those, and far quicker.
bool mayFit(const Problem &problem, const Choice &choice);
/// Why its `horizon` and `turns` do not fit.
std::string findOverlapMisfit(const Problem &problem, const Choice &choice);

/// Cost.cpp: in cycles if the atom uses a ring, and otherwise only comparable
/// with the same atom's.
double estimate(const Problem &problem, const Choice &choice);

/// Whether the atom may beat the usual one. With many rows, only one that
/// needs fewer scales does.
inline bool mayCompete(const Problem &problem) {
  constexpr int64_t kMostRows = 128;
  return problem.extents[0] <= kMostRows || problem.sortedRows ||
         problem.takesWeightsFirst;
}

struct Ranking {
  /// Cheapest first.
  SmallVector<Choice, 0> choices;
  /// Those of the first.
  double cycles = 0;
};

/// Ranking.cpp: up to `limit` choices that fit.
Ranking rankChoices(Problem problem, size_t limit);

struct Selection {
  /// Cheapest first.
  SmallVector<ScheduleAttr> schedules;
  double cycles;
};

/// The cheapest schedule that fits, or `all` that the tuner should know.
/// Reports an error if there is none.
FailureOr<Selection> selectSchedules(const Problem &problem, bool all);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_CANDIDATES_H
