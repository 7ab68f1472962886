// The part of a launch plan that follows from a function's signature.
#ifndef QGEMM_TRANSFORMS_SIGNATURE_H
#define QGEMM_TRANSFORMS_SIGNATURE_H

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/PlanOps.h"

namespace mlir::qgemm {

struct Signature {
  PlanOp plan;
  SmallVector<Value> arguments, results, sizes;
};

/// Builds, before `function`, a plan of the same name that has no launches.
/// Reports results that cannot be in place.
FailureOr<Signature> buildSignature(func::FuncOp function,
                                    const Shapes &shapes);

/// Builds a buffer that holds `value`.
Value buildPlanBuffer(OpBuilder &builder, Role role, Value value,
                      const Shapes &shapes);

/// Whether an extent in the plan's sizes stays within `bound` in this launch.
bool isAtMost(PlanLaunchOp launch, AffineExpr extent, int64_t bound);

} // namespace mlir::qgemm

#endif // QGEMM_TRANSFORMS_SIGNATURE_H
