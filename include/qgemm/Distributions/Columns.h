// Launches whose blocks keep to some of the columns.
#ifndef QGEMM_DISTRIBUTIONS_COLUMNS_H
#define QGEMM_DISTRIBUTIONS_COLUMNS_H

#include "qgemm/Distributions/Distributions.h"

namespace mlir::qgemm {

/// What one `qgemm.arrive` can count.
constexpr int64_t kMostBlocksOfColumn = 255;

/// On a `qgemm.local_buffer`: all blocks of a cluster use that of the first,
/// and its rows hold the cluster's columns. On a `qgemm.prologue`: only that
/// block runs it, and reads such buffers once all blocks have come there.
constexpr StringLiteral kFirstBlockAttr = "qgemm.first_block";

/// On a loop over tiles: it only takes those of a slab. Its last two symbols
/// are the slab's first column, where a tile starts, and its count of columns.
constexpr StringLiteral kSlabAttr = "qgemm.slab";

/// `distribution` or the one inside it; null if neither is such.
ColumnsAttr findColumns(WorkDistribution distribution);

} // namespace mlir::qgemm

#endif // QGEMM_DISTRIBUTIONS_COLUMNS_H
