// Schedules launches whose rows are in groups that data defines.
#ifndef QGEMM_LIB_SCHEDULING_GROUPS_H
#define QGEMM_LIB_SCHEDULING_GROUPS_H

#include "Problem.h"

namespace mlir::qgemm {

/// Whether the launch has groups like those that their table was fitted to.
bool hasShortGroups(const Problem &problem);

/// The workload of such a launch, if its function's range ends at `size`. None
/// where the cost model was not checked on groups, or nothing is known of them.
std::optional<Workload> guessGroups(const Accesses &accesses,
                                    func::FuncOp function, const Chip &chip,
                                    std::optional<int64_t> size,
                                    int64_t columns);

/// The rows of an average group, if blocks are to sort the indices of `op`.
std::optional<int64_t> guessSortedRows(MatmulOp op, const Chip &chip);

/// `estimate` for a problem with `groupSizes`.
double estimateGroups(const Problem &problem, const Choice &choice);

/// Whether a launch with a closing can have `choice`.
bool suitsClosing(const Problem &problem, const Choice &choice);

/// What the busiest SM gets of such a launch.
struct ColumnShare {
  int64_t blocks, tiles;
};
ColumnShare shareColumns(const Problem &problem, const Choice &choice);

/// Notes on the fusion what its chip and its range decide beside `choice`.
void markGroups(const Problem &problem, const Choice &choice);

/// Whether blocks take tile after tile, so that each finds the groups once.
bool keepsBlocks(FusionOp fusion, ScheduleAttr schedule);

/// Whether one tile holds the rows of most groups.
bool readsWeightsOnce(FusionOp fusion, ScheduleAttr schedule);

/// Whether the blocks may prefetch weights before the previous launch ends.
bool startsEarly(FusionOp fusion);

/// `inner`, unless the launch has a closing, and what sorts the rows for that.
/// Null after an error.
WorkDistribution distributeGroups(FusionOp fusion, const Launch &launch,
                                  WorkDistribution inner);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_GROUPS_H
