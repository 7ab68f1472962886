// Counts the tiles of a launch.
#ifndef QGEMM_UTILS_TILECOUNTS_H
#define QGEMM_UTILS_TILECOUNTS_H

#include "qgemm/Dialect/TileOps.h"

namespace mlir::qgemm {

/// The rows and columns of tiles that cover `extents`, in whole clusters.
std::array<AffineExpr, 2> countTiles(AffineMap extents, ScheduleAttr schedule);

/// Marks a `for_tiles` whose tiles also cover the rows up to a group's `align`.
constexpr StringLiteral kPadsGroupsAttr = "qgemm.pads_groups";

/// The multiple to which the tiles of `op` cover each group's rows.
int64_t getRowMultiple(ForTilesOp op);

/// Upper bounds on the rows of tiles of `op`, whatever its groups are.
SmallVector<AffineExpr, 2> boundTileRows(ForTilesOp op, ScheduleAttr schedule);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_TILECOUNTS_H
