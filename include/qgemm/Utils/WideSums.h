// Linalg ops that reduce in f16 or bf16 do so in f32, and round once.
#ifndef QGEMM_UTILS_WIDESUMS_H
#define QGEMM_UTILS_WIDESUMS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qgemm {

/// Builds a copy of `op` that multiplies and reduces in f32, and returns its
/// rounded results. Empty, with nothing built, unless `op` reduces in 16 bits.
SmallVector<Value> buildWideSums(OpBuilder &builder, linalg::LinalgOp op);

/// Replaces each such op of `function`.
void widenSums(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_WIDESUMS_H
