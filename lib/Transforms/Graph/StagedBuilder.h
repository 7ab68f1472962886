// Scalar code that is split by how often each op has to run.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_STAGEDBUILDER_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_STAGEDBUILDER_H

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// `buildElementwise`, but the inputs may also be vectors and scalars.
SmallVector<Value>
mapElements(OpBuilder &builder, Location loc, ValueRange inputs,
            function_ref<SmallVector<Value>(ValueRange)> body);

/// How often a scalar changes.
enum class Stage : uint8_t { Constant, PerTensor, PerBlock, PerElement };

/// Collects scalar ops on the elements of blocked tensors, then emits one
/// `mapElements` per stage. An op runs in the latest stage of its operands.
/// Vectors may take the place of the tensors, and scalars that of rank 0.
class StagedBuilder : public ImplicitLocOpBuilder {
public:
  /// `block` is the block shape of the tensors at Stage::PerElement.
  StagedBuilder(Location loc, ArrayRef<int64_t> block);

  /// An element of `tensor`. A tensor of rank 0 is PerTensor at any `stage`.
  Value addInput(Value tensor, Stage stage);

  /// Asks for `scalar` as a tensor in the shape of `stage`, which must have an
  /// input.
  void addResult(Value scalar, Stage stage);

  Stage getStage(Value scalar);

  /// Builds the results, in the order in which they were added.
  SmallVector<Value> emit(OpBuilder &builder);

private:
  struct Entry {
    Value scalar;
    Stage stage;
  };

  /// Once they are results of a stage, CSE would no longer see through them.
  void mergeDuplicates();

  /// Builds `outputs` as tensors in the shape of `stage`.
  SmallVector<Value> emitStage(OpBuilder &builder, Stage stage,
                               ArrayRef<Value> outputs);

  /// Whether a stage reads `scalar` from a tensor, and does not compute it.
  bool isImported(Value scalar, Stage stage);

  /// Adds `scalar` and what it is computed from within `stage` to `slice`,
  /// operands first.
  void collectSlice(Value scalar, Stage stage, SetVector<Value> &slice);

  SmallVector<int64_t> blockShape;
  Block scalars;
  SmallVector<Entry> results;
  DenseMap<Value, Stage> stages;
  DenseMap<Value, Value> tensors;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_STAGEDBUILDER_H
