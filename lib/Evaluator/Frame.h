// The values of one function call, and what each family of ops does to them.
#ifndef QGEMM_LIB_EVALUATOR_FRAME_H
#define QGEMM_LIB_EVALUATOR_FRAME_H

#include "Tensor.h"

#include "qgemm/Utils/StopFlag.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <functional>

namespace mlir::qgemm::eval {

class Frame {
public:
  Frame(unsigned depth, StopFlag stop) : depth(depth), stop(stop) {}

  /// Runs a function's body, and returns its results. With `differs`, the ops
  /// that do not depend on that argument keep the values that they have.
  FailureOr<SmallVector<Tensor, 2>> call(func::FuncOp function,
                                         ArrayRef<Tensor> arguments,
                                         BlockArgument differs = {});

  /// Evaluates `op`, whose operands have values, and defines its results.
  LogicalResult run(Operation *op);

  /// Reports an error if the shape does not fit the type of `value`.
  LogicalResult define(Value value, FailureOr<Tensor> tensor);
  /// Drops the results of an op that is about to be erased.
  void forget(Operation *op) {
    for (Value result : op->getResults())
      values.erase(result);
  }
  bool has(Value value) const { return values.contains(value); }
  Tensor get(Value value) const { return values.at(value); }
  int64_t getInteger(OpFoldResult integer) const;
  Shape getIntegers(ArrayRef<OpFoldResult> integers) const;
  /// The shape of `type`, with `sizes` for its dynamic extents.
  Shape getShape(ShapedType type, ValueRange sizes) const;

  /// The number of calls in progress.
  unsigned getDepth() const { return depth; }
  StopFlag getStop() const { return stop; }

private:
  DenseMap<Value, Tensor> values;
  unsigned depth;
  StopFlag stop;
};

/// Reports an error if the caller has asked to stop.
LogicalResult checkStop(StopFlag stop, Location loc);

/// A zeroed tensor for `value`.
FailureOr<Tensor> createTensor(Value value, ArrayRef<int64_t> shape);

/// Checks that every operand and result is a supported number or tensor.
LogicalResult verifyTypes(Operation *op);
LogicalResult reportUnsupported(Operation *op);

/// Scalar code runs on this many independent points at a time.
constexpr int64_t kBatchSize = 512;
using Batch = std::array<Bits, kBatchSize>;

/// Computes one result of an op for the first `count` points of a batch.
using Kernel = std::function<LogicalResult(ArrayRef<const Batch *> operands,
                                           Batch &result, int64_t count)>;

/// The kernel of an elementwise op; empty if there is none.
Kernel buildElementwiseKernel(OpResult result);
Kernel buildExtractKernel(Operation *op, const Tensor &source);

// Each returns nothing for an op of another family.
std::optional<LogicalResult> runElementwiseOp(Frame &frame, Operation *op);
std::optional<LogicalResult> runGraphOp(Frame &frame, Operation *op);
std::optional<LogicalResult> runIndexedOp(Frame &frame, Operation *op);
std::optional<LogicalResult> runLinalgOp(Frame &frame, Operation *op);
std::optional<LogicalResult> runQuantOp(Frame &frame, Operation *op);
std::optional<LogicalResult> runTensorOp(Frame &frame, Operation *op);

/// Fills `result` with `lhs` times the transpose of `rhs`, summed in f64 or,
/// for integers, modulo 2^32.
LogicalResult multiply(Location loc, const Tensor &lhs, const Tensor &rhs,
                       Tensor &result, StopFlag stop);

} // namespace mlir::qgemm::eval

#endif // QGEMM_LIB_EVALUATOR_FRAME_H
