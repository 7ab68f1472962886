// Builds the indices, thread numbers and pointers that kernels compute with.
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

/// How long a thread that waits for a barrier in memory may sleep, in ns.
constexpr int64_t kSuspendHint = 10'000'000;

/// Barrier 0 is the whole block's. Then come one for all computing warps, and
/// one for each team or set of them.
constexpr int64_t kComputeBarrier = 1, kFirstTeamBarrier = 2;

/// The L2 policy for data that no one will read again.
Value buildEvictFirst(OpBuilder &builder, Location loc);

Value buildLaneNumber(OpBuilder &builder, Location loc);

/// The warp's number in a form that ptxas knows to be the same in all its
/// lanes. It is computed once, at the start of the kernel.
Value buildUniformWarpNumber(OpBuilder &builder, Location loc);

/// The warp's team, likewise. Neighbouring warps are in different teams.
Value buildTeamNumber(OpBuilder &builder, Location loc, int64_t teams);

Type getSharedPointerType(MLIRContext *context);
/// A pointer to the shared memory of any block of the cluster.
Type getClusterPointerType(MLIRContext *context);

/// The pointer that a buffer, a shared tile or a tensor map becomes.
Type getPointerType(Type handle);

/// Stands for that pointer until the handle's definition is lowered.
Value castToPointer(OpBuilder &builder, Location loc, Value handle);

/// Gives those stand-ins their pointer. Any other use of the handle is an
/// error.
LogicalResult replaceCasts(Value handle, Value pointer);

Value buildByteOffset(OpBuilder &builder, Location loc, Value pointer,
                      Value bytes);

/// Has LLVM unroll `loop` by exactly `factor`, and ptxas no further.
void limitUnrolling(scf::ForOp loop, unsigned factor);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_SCALARS_H
