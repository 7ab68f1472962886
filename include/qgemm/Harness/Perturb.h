// Makes a function err on purpose, as much as its kernels may.
#ifndef QGEMM_HARNESS_PERTURB_H
#define QGEMM_HARNESS_PERTURB_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

/// How far a value may be from the evaluator's, relative to its size plus the
/// typical size of its neighbours. A matmul may reorder its sums, and Hopper's
/// FP8 tensor cores keep 13 bits of them.
constexpr double kMatmulSlack = 0x1p-7, kOtherSlack = 0x1p-16;

/// Gives a normalized function a last argument, an i32 seed. Each sum of floats
/// and each approximated value then moves up or down by its slack, as the seed
/// decides. Seeds that differ only in their lowest bit make opposite moves.
LogicalResult perturb(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_HARNESS_PERTURB_H
