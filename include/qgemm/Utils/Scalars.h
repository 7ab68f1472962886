// Builds the indices that kernels compute with.
#ifndef QGEMM_UTILS_SCALARS_H
#define QGEMM_UTILS_SCALARS_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

Value buildI32(OpBuilder &builder, Location loc, int64_t value);

/// Evaluates `expr` in 64 bits. The operands are indices or unsigned i32.
Value buildAffine(OpBuilder &builder, Location loc, AffineExpr expr,
                  ValueRange dims, ValueRange symbols);

/// The same for i32 operands and a value that fits 31 bits, as an i32.
Value buildAffineI32(OpBuilder &builder, Location loc, AffineExpr expr,
                     ValueRange dims, ValueRange symbols);

/// A pointer to an i32 of the thread's own, which is `initial` at the start of
/// the kernel.
Value buildVariable(OpBuilder &builder, Location loc, int64_t initial);

/// Builds a branch on `condition`, and moves `b` into it.
void enterIf(ImplicitLocOpBuilder &b, Value condition);
/// Builds such a branch around what `build` adds, and stays behind it.
void buildIf(ImplicitLocOpBuilder &b, Value condition,
             function_ref<void()> build);

/// Has LLVM unroll `loop` by exactly `factor`, and ptxas no further.
void limitUnrolling(scf::ForOp loop, unsigned factor);
/// Builds a loop that is never unrolled, moves `b` into it, and gives its
/// counter.
Value enterLoop(ImplicitLocOpBuilder &b, Value first, Value end, Value step);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_SCALARS_H
