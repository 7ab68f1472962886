// A schedule as plain numbers.
#ifndef QGEMM_LIB_SCHEDULING_CHOICE_H
#define QGEMM_LIB_SCHEDULING_CHOICE_H

#include "qgemm/Dialect/TileAttrs.h"

namespace mlir::qgemm {

/// The fields of a `#qgemm.schedule`. Zero stands for one that is left out.
struct Choice {
  /// All zeros for null.
  static Choice of(ScheduleAttr schedule) {
    if (!schedule)
      return {};
    return {schedule.getRows(),   schedule.getColumns(),  schedule.getParts(),
            schedule.getStrips(), schedule.getWarps(),    schedule.getRun(),
            schedule.getStages(), schedule.getCluster(),  schedule.getBand(),
            schedule.getDepth(),  schedule.getDepthRun(), schedule.getSplit(),
            schedule.getTeams(),  schedule.getBlocks(),   schedule.getHorizon(),
            schedule.getTurns(),  schedule.getStream(),   schedule.getStores()};
  }

  ScheduleAttr toAttr(MLIRContext *context, Atom atom) const {
    return ScheduleAttr::get(context, atom, rows, columns, parts, strips, warps,
                             run, stages, cluster, band, depth, depthRun, split,
                             teams, blocks, horizon, turns, stream, stores);
  }

  bool operator==(const Choice &other) const {
    return std::memcmp(this, &other, sizeof(Choice)) == 0;
  }

  /// The blocks that share their rows, and those that share their weights.
  int64_t countSharingRows() const { return band == 1 ? cluster : 1; }
  int64_t countSharingWeights() const { return band == 1 ? 1 : cluster; }
  int64_t countSplits() const { return std::max<int64_t>(split, 1); }
  int64_t countTeams() const { return std::max<int64_t>(teams, 1); }
  int64_t getPartColumns() const { return columns / parts; }
  int64_t getStripColumns() const { return columns / (parts * strips); }

  int64_t rows, columns, parts, strips, warps, run, stages, cluster, band;
  int64_t depth, depthRun, split, teams, blocks, horizon, turns, stream, stores;
};

/// Whether the blocks of a row of tiles can form a cluster.
inline bool canHoldRows(const Choice &choice) {
  return llvm::isPowerOf2_64(choice.columns) &&
         std::max({choice.band, choice.cluster, choice.split, choice.stream,
                   choice.strips, choice.teams, choice.turns}) <= 1;
}

inline int64_t orElse(int64_t given, int64_t fallback) {
  return given ? given : fallback;
}

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_CHOICE_H
