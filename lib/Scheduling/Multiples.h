#ifndef QGEMM_LIB_SCHEDULING_MULTIPLES_H
#define QGEMM_LIB_SCHEDULING_MULTIPLES_H

#include "qgemm/Analysis/Shapes.h"

namespace mlir::qgemm {

/// Whether a matmul reads an argument whose rows have a dynamic length.
bool hasDynamicRows(func::FuncOp function);

/// What each size must be a multiple of for all such rows to be whole vectors.
/// `shapes` are those of `expanded`, a copy of the function.
SmallVector<int64_t> findMultiples(func::FuncOp function, func::FuncOp expanded,
                                   const Shapes &shapes);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_MULTIPLES_H
