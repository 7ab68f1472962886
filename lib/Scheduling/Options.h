// The sensible values of each field of a schedule. They depend on the fields
// before it, and on where the atom keeps its operands and sums.
#ifndef QGEMM_LIB_SCHEDULING_OPTIONS_H
#define QGEMM_LIB_SCHEDULING_OPTIONS_H

#include "Resources.h"

namespace mlir::qgemm {

using Options = SmallVector<int64_t, 12>;

/// What the hardware keeps of the shared memory for each block.
constexpr int64_t kSystemSharedBytes = 1024;
/// Up to so many rows, decoding takes longer than its MMAs, and two sets of
/// warps on an SM do not hide their stalls.
constexpr int64_t kLowRows = 64;

/// What a block computes at a time, and with which MMAs.
class TileOptions : public Resources {
public:
  using Resources::Resources;

  bool promotesSimply() const;
  bool fits(const Choice &choice) const;

  // The tile.
  bool isIndexedVector() const;
  int64_t choosePlainRun() const;
  Extents choosePlainTile() const;
  Options listRows(const Choice &) const;
  Options listDepths(const Choice &choice) const;
  Options listUsualDepths(const Choice &choice) const;
  Options listSplits(const Choice &choice) const;
  int64_t countMostBlocks(const Choice &choice, int64_t columns) const;
  Options listColumns(const Choice &choice) const;

  // The MMAs.
  Options listTeams(const Choice &) const;
  Options listWarps(const Choice &choice) const;
  int64_t chooseParts(const Choice &choice) const;
  Options listParts(const Choice &choice) const;
  Options listDepthRuns(const Choice &choice) const;
  Options listHorizons(const Choice &choice) const;
};

/// How blocks share such tiles, bring their operands and store their results.
class PipelineOptions : public TileOptions {
public:
  using TileOptions::TileOptions;

  // The distribution.
  bool gainsFromSharedWeights(const Choice &choice) const;
  bool gainsFromSharedRows(Choice choice) const;
  Options listClusters(const Choice &choice) const;
  Options listBands(const Choice &choice) const;
  Options listStreams(const Choice &whole) const;
  Options listBlocks(const Choice &unstaged) const;

  // The pipeline.
  Options listStages(const Choice &unstaged) const;
  int64_t chooseDecodingStages(Choice choice) const;

  // The epilogue.
  Options listStores(const Choice &choice) const;
  Options listTurns(const Choice &choice) const;
  bool mayHideEpilogue(const Choice &choice) const;
  Options listStrips(const Choice &whole) const;
  Options listRuns(const Choice &choice) const;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_OPTIONS_H
