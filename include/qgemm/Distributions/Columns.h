// Launches in which a cluster takes all tiles of the same columns.
#ifndef QGEMM_DISTRIBUTIONS_COLUMNS_H
#define QGEMM_DISTRIBUTIONS_COLUMNS_H

#include "qgemm/Dialect/Interfaces.h"

namespace mlir::qgemm {

/// On a `qgemm.local_buffer`: all blocks of a cluster use that of the first,
/// and its rows hold the cluster's columns. On a `qgemm.prologue`: only that
/// block runs it, and reads such buffers once all blocks have come there.
constexpr StringLiteral kFirstBlockAttr = "qgemm.first_block";

/// The blocks of such a cluster; 0 for any other distribution.
int64_t countBlocksOfColumns(WorkDistribution distribution);

} // namespace mlir::qgemm

#endif // QGEMM_DISTRIBUTIONS_COLUMNS_H
