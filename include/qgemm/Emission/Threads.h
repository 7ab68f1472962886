// Builds a thread's numbers, variables, pointers and barriers.
#ifndef QGEMM_EMISSION_THREADS_H
#define QGEMM_EMISSION_THREADS_H

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::qgemm {

/// The warps that run what `builder` builds.
WarpRole getRole(OpBuilder &builder);

/// The thread's number within its role.
Value buildThreadNumber(ImplicitLocOpBuilder &b);

/// The coordinate along `dim` of a thread's first register, from its number.
AffineExpr getThreadOffset(LayoutAttr layout, unsigned dim);

/// That coordinate for this thread, as an i32.
Value buildThreadOffset(ImplicitLocOpBuilder &b, LayoutAttr layout,
                        unsigned dim);

/// Whether this thread is the first of those that hold the same elements; null
/// if it is the only one.
Value buildIsFirstCopy(ImplicitLocOpBuilder &b, LayoutAttr layout,
                       int64_t warps);

Value buildIsFirstThread(ImplicitLocOpBuilder &b);

/// A barrier for the warps of the role.
void synchronizeRole(ImplicitLocOpBuilder &b);

/// The value of lane 0, which ptxas then knows to be equal in all lanes.
Value makeUniform(ImplicitLocOpBuilder &b, Value value);

/// How long a thread that waits for a barrier in memory may sleep, in ns.
constexpr int64_t kSuspendHint = 10'000'000;

/// Barrier 0 is the whole block's. Then come one for the first role, and one
/// for each team or half of it. The other roles have the last ones.
constexpr int64_t kFirstRoleBarrier = 1, kFirstTeamBarrier = 2,
                  kNamedBarriers = 16;

/// The L2 policy for data that no one will read again.
Value buildEvictFirst(OpBuilder &builder, Location loc);

Value buildLaneNumber(OpBuilder &builder, Location loc);

/// The warp's number within its role, in a form that ptxas knows to be the same
/// in all its lanes. It is computed once, at the start of the kernel.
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

/// Shared memory for the lifetime of this object, which `b` builds code for.
class TemporaryArea {
public:
  /// It is `synchronized` if a barrier of the role comes before the first
  /// write.
  TemporaryArea(ImplicitLocOpBuilder &b, int64_t bytes, int64_t alignment,
                bool synchronized = true)
      : b(b), pointer(ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                        bytes, alignment, synchronized)) {}
  TemporaryArea(const TemporaryArea &) = delete;
  TemporaryArea &operator=(const TemporaryArea &) = delete;
  ~TemporaryArea() { ScratchFreeOp::create(b, pointer); }

  Value get() const { return pointer; }

private:
  ImplicitLocOpBuilder &b;
  Value pointer;
};

} // namespace mlir::qgemm

#endif // QGEMM_EMISSION_THREADS_H
