#include "StagedBuilder.h"

#include "qgemm/Dialect/Builders.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

StagedBuilder::StagedBuilder(Location loc, ArrayRef<int64_t> block)
    : ImplicitLocOpBuilder(loc, loc.getContext()), blockShape(block) {
  setInsertionPointToEnd(&scalars);
}

/// Everything about a tensor of rank 0 happens once.
static Stage limitStage(Stage stage, size_t rank) {
  return rank == 0 ? Stage::PerTensor : stage;
}

Value StagedBuilder::addInput(Value tensor, Stage stage) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Value scalar = scalars.addArgument(type.getElementType(), getLoc());
  stages[scalar] = limitStage(stage, type.getRank());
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
  return buildElementwise(builder, getLoc(), inputs, [&](ValueRange elements) {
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
