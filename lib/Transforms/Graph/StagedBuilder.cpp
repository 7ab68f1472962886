#include "StagedBuilder.h"

#include "qgemm/Dialect/Builders.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static size_t getRank(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type ? type.getRank() : 0;
}

SmallVector<Value>
qgemm::mapElements(OpBuilder &builder, Location loc, ValueRange inputs,
                   function_ref<SmallVector<Value>(ValueRange)> body) {
  if (isa<TensorType>(inputs.front().getType()))
    return buildElementwise(builder, loc, inputs, body);
  Block scalars;
  IRMapping mapping;
  for (Value input : inputs) {
    if (isa<VectorType>(input.getType()) && getRank(input) == 0)
      input = vector::ExtractOp::create(builder, loc, input);
    mapping.map(scalars.addArgument(getElementTypeOrSelf(input), loc), input);
  }
  SmallVector<Value> results;
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&scalars);
    results = body(scalars.getArguments());
  }

  auto like =
      dyn_cast<VectorType>(mapping.lookup(scalars.getArgument(0)).getType());
  auto repeat = [&](Value scalar) -> Value {
    Value value = mapping.lookup(scalar);
    if (!like || getRank(value) > 0)
      return value;
    return vector::BroadcastOp::create(builder, loc,
                                       like.clone(value.getType()), value);
  };
  for (Operation &op : scalars) {
    if (llvm::all_of(op.getOperands(), [&](Value operand) {
          return getRank(mapping.lookup(operand)) == 0;
        })) {
      builder.clone(op, mapping);
      continue;
    }
    SmallVector<Value> operands = llvm::map_to_vector(op.getOperands(), repeat);
    Operation *copy = builder.clone(op, mapping);
    copy->setOperands(operands);
    for (Value result : copy->getResults())
      result.setType(like.clone(result.getType()));
  }
  return llvm::map_to_vector(results, repeat);
}

StagedBuilder::StagedBuilder(Location loc, ArrayRef<int64_t> block)
    : ImplicitLocOpBuilder(loc, loc.getContext()), blockShape(block) {
  setInsertionPointToEnd(&scalars);
}

/// Everything about a tensor of rank 0 happens once.
static Stage limitStage(Stage stage, size_t rank) {
  return rank == 0 ? Stage::PerTensor : stage;
}

Value StagedBuilder::addInput(Value tensor, Stage stage) {
  Value scalar = scalars.addArgument(getElementTypeOrSelf(tensor), getLoc());
  stages[scalar] = limitStage(stage, getRank(tensor));
  tensors[scalar] = tensor;
  return scalar;
}

void StagedBuilder::addResult(Value scalar, Stage stage) {
  results.push_back({scalar, limitStage(stage, blockShape.size())});
}

Stage StagedBuilder::getStage(Value scalar) {
  if (auto known = stages.find(scalar); known != stages.end())
    return known->second;
  Stage stage = Stage::Constant;
  for (Value operand : scalar.getDefiningOp()->getOperands())
    stage = std::max(stage, getStage(operand));
  return stages[scalar] = stage;
}

bool StagedBuilder::isImported(Value scalar, Stage stage) {
  Stage own = getStage(scalar);
  return isa<BlockArgument>(scalar) || (own != Stage::Constant && own < stage);
}

void StagedBuilder::collectSlice(Value scalar, Stage stage,
                                 SetVector<Value> &slice) {
  if (slice.contains(scalar))
    return;
  if (!isImported(scalar, stage))
    for (Value operand : scalar.getDefiningOp()->getOperands())
      collectSlice(operand, stage, slice);
  slice.insert(scalar);
}

SmallVector<Value> StagedBuilder::emitStage(OpBuilder &builder, Stage stage,
                                            ArrayRef<Value> outputs) {
  SetVector<Value> slice;
  for (Value output : outputs)
    collectSlice(output, stage, slice);

  // The input that gives the shape comes first, even if it is not read.
  auto isOwn = [&](Value scalar) { return getStage(scalar) == stage; };
  SmallVector<Value> imports = llvm::filter_to_vector(
      slice, [&](Value scalar) { return isImported(scalar, stage); });
  if (Value *own = llvm::find_if(imports, isOwn); own != imports.end())
    std::rotate(imports.begin(), own, own + 1);
  else
    imports.insert(imports.begin(),
                   *llvm::find_if(scalars.getArguments(), isOwn));

  SmallVector<Value> inputs;
  for (Value scalar : imports) {
    Value tensor = tensors.lookup(scalar);
    if (stage == Stage::PerElement && getStage(scalar) == Stage::PerBlock)
      tensor = buildBlockBroadcast(builder, getLoc(), tensor, blockShape,
                                   inputs.front());
    inputs.push_back(tensor);
  }
  return mapElements(builder, getLoc(), inputs, [&](ValueRange elements) {
    IRMapping mapping;
    mapping.map(imports, elements);
    for (Value scalar : slice)
      if (!mapping.contains(scalar))
        builder.clone(*scalar.getDefiningOp(), mapping);
    return llvm::map_to_vector(
        outputs, [&](Value output) { return mapping.lookup(output); });
  });
}

void StagedBuilder::mergeDuplicates() {
  SmallVector<Operation *> distinct;
  for (Operation &op : scalars) {
    Operation **same = llvm::find_if(distinct, [&](Operation *other) {
      return OperationEquivalence::isEquivalentTo(
          &op, other, OperationEquivalence::exactValueMatch,
          /*markEquivalent=*/nullptr, OperationEquivalence::IgnoreLocations);
    });
    if (same == distinct.end()) {
      distinct.push_back(&op);
      continue;
    }
    op.replaceAllUsesWith(*same);
    for (Entry &result : results)
      if (result.scalar == op.getResult(0))
        result.scalar = (*same)->getResult(0);
  }
}

SmallVector<Value> StagedBuilder::emit(OpBuilder &builder) {
  mergeDuplicates();
  constexpr std::array kStages = {Stage::PerTensor, Stage::PerBlock,
                                  Stage::PerElement};

  // A stage gives its results, and whatever later stages import from it.
  DenseMap<Stage, SetVector<Value>> outputs;
  for (auto [scalar, stage] : results)
    outputs[stage].insert(scalar);
  for (Stage stage : llvm::reverse(kStages)) {
    SetVector<Value> slice;
    for (Value output : outputs[stage])
      collectSlice(output, stage, slice);
    for (Value scalar : slice)
      if (isImported(scalar, stage) && !tensors.contains(scalar))
        outputs[getStage(scalar)].insert(scalar);
  }

  DenseMap<std::pair<Value, Stage>, Value> built;
  for (Stage stage : kStages) {
    ArrayRef<Value> wanted = outputs[stage].getArrayRef();
    if (wanted.empty())
      continue;
    for (auto [scalar, tensor] :
         llvm::zip_equal(wanted, emitStage(builder, stage, wanted))) {
      built[{scalar, stage}] = tensor;
      if (getStage(scalar) == stage)
        tensors.try_emplace(scalar, tensor);
    }
  }
  return llvm::map_to_vector(results, [&](const Entry &result) {
    return built.lookup({result.scalar, result.stage});
  });
}
