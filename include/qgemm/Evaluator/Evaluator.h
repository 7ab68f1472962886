// The CPU evaluator, which defines what graph-level programs mean.
#ifndef QGEMM_EVALUATOR_EVALUATOR_H
#define QGEMM_EVALUATOR_EVALUATOR_H

#include "qgemm-c/Runtime.h"
#include "qgemm/Utils/StopFlag.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

namespace eval {
class Frame;
} // namespace eval

/// A dense row-major tensor in the caller's memory. A scalar has no extents,
/// and an i1 takes a byte.
struct HostTensor {
  void *data;
  SmallVector<int64_t> shape;
};

SmallVector<HostTensor> getHostTensors(const QGemmTensor *tensors,
                                       size_t count);

/// Runs `function` and fills `results`. Errors, such as a result of another
/// shape than the one provided, are reported as diagnostics.
LogicalResult evaluate(func::FuncOp function, ArrayRef<HostTensor> arguments,
                       ArrayRef<HostTensor> results, StopFlag stop = {});

/// Runs a function several times, and keeps its values in between.
class Evaluation {
public:
  explicit Evaluation(func::FuncOp function, StopFlag stop = {});
  ~Evaluation();

  /// Does what `evaluate` does. If only one argument `differs` from the last
  /// run's, it repeats only the ops that depend on it.
  LogicalResult run(ArrayRef<HostTensor> arguments,
                    ArrayRef<HostTensor> results, BlockArgument differs = {});

private:
  func::FuncOp function;
  std::unique_ptr<eval::Frame> frame;
};

} // namespace mlir::qgemm

#endif // QGEMM_EVALUATOR_EVALUATOR_H
