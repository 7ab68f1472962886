// Decides where a grouped matmul and the launch that combines its rows take
// turns at slabs of columns.
#ifndef QGEMM_LIB_SCHEDULING_SLABS_H
#define QGEMM_LIB_SCHEDULING_SLABS_H

#include "Problem.h"

namespace mlir::qgemm {

/// For `launches` that have their schedules.
LogicalResult markSlabs(func::FuncOp function,
                        const FunctionLaunches &launches);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_SLABS_H
