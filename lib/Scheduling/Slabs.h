// Decides how a grouped matmul's result stays in the L2 cache until the launch
// that combines its rows: by slabs of columns, or whole and then discarded.
#ifndef QGEMM_LIB_SCHEDULING_SLABS_H
#define QGEMM_LIB_SCHEDULING_SLABS_H

#include "Problem.h"

namespace mlir::qgemm {

/// For `launches` that have their schedules.
LogicalResult markSlabs(func::FuncOp function,
                        const FunctionLaunches &launches);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_SLABS_H
