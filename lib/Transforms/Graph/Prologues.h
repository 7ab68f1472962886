// Moves what comes before and after a matmul with few rows into its launch.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_PROLOGUES_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_PROLOGUES_H

#include "qgemm/Analysis/Prologue.h"

namespace mlir::qgemm {

LogicalResult checkPrologueRows(func::FuncOp function);

/// Marks the fusions that compute the rows of `hosts`, and moves them right in
/// front of those. `refusals` gets the reasons of those that stay apart.
LogicalResult markPrologues(func::FuncOp function, ArrayRef<FusionOp> hosts,
                            DenseMap<Operation *, StringRef> &refusals);

/// Marks the fusions right after `hosts` that only combine their rows.
LogicalResult markClosings(func::FuncOp function, ArrayRef<FusionOp> hosts);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_PROLOGUES_H
