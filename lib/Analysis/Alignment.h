// Lays stored values over the tiles of the products that they follow from,
// whatever their shapes are.
#ifndef QGEMM_LIB_ANALYSIS_ALIGNMENT_H
#define QGEMM_LIB_ANALYSIS_ALIGNMENT_H

#include "qgemm/Analysis/Launch.h"

namespace mlir::qgemm {

/// The values from `roots` back to memory that are products or follow from one.
SetVector<Value> findDependents(ArrayRef<Value> roots, const Shapes &shapes,
                                Launch::IsMemory isMemory);

/// Offers launches to `accept` until it takes one, the best first. They have a
/// domain, outputs, exchanges and merges, and are not traced yet. Of `outputs`,
/// only the values and orders count.
void alignWithProducts(ArrayRef<Output> outputs,
                       const SetVector<Value> &dependents, const Groups &groups,
                       const Shapes &shapes, function_ref<bool(Launch)> accept);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_ALIGNMENT_H
