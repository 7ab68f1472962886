#include "qgemm/Dialect/Builders.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

SmallVector<Value> qgemm::buildDynamicSizes(OpBuilder &builder, Location loc,
                                            Value tensor) {
  SmallVector<Value> sizes;
  auto type = cast<ShapedType>(tensor.getType());
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      sizes.push_back(tensor::DimOp::create(builder, loc, tensor, dim));
  return sizes;
}

SmallVector<Value>
qgemm::buildElementwise(OpBuilder &builder, Location loc, ValueRange inputs,
                        function_ref<SmallVector<Value>(ValueRange)> body) {
  auto type = cast<RankedTensorType>(inputs.front().getType());
  AffineMap identity = builder.getMultiDimIdentityMap(type.getRank());
  AffineMap scalar = AffineMap::get(type.getRank(), 0, builder.getContext());

  // The body comes first, because it decides the result types.
  Region region;
  Block &block = region.emplaceBlock();
  SmallVector<AffineMap> maps;
  for (Value input : inputs) {
    auto inputType = cast<RankedTensorType>(input.getType());
    block.addArgument(inputType.getElementType(), loc);
    maps.push_back(inputType.getRank() == 0 ? scalar : identity);
  }
  SmallVector<Value> yielded;
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&block);
    yielded = body(block.getArguments());
    linalg::YieldOp::create(builder, loc, yielded);
  }

  SmallVector<Value> sizes = buildDynamicSizes(builder, loc, inputs.front());
  SmallVector<Value> outputs;
  for (Value value : yielded) {
    block.addArgument(value.getType(), loc);
    maps.push_back(identity);
    outputs.push_back(tensor::EmptyOp::create(builder, loc, type.getShape(),
                                              value.getType(), sizes));
  }
  SmallVector<utils::IteratorType> iterators(type.getRank(),
                                             utils::IteratorType::parallel);
  auto generic =
      linalg::GenericOp::create(builder, loc, ValueRange(outputs).getTypes(),
                                inputs, outputs, maps, iterators);
  generic.getRegion().takeBody(region);
  return generic.getResults();
}

Value qgemm::buildBlockBroadcast(OpBuilder &builder, Location loc, Value source,
                                 ArrayRef<int64_t> block, Value like) {
  Type type =
      cast<ShapedType>(like.getType()).clone(getElementTypeOrSelf(source));
  return BlockBroadcastOp::create(builder, loc, type, source, block,
                                  buildDynamicSizes(builder, loc, like));
}
