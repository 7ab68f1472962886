#include "Updates.h"

#include "Generics.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/Reshapes.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Follows reshapes back from `value`, while nothing else reads their sources.
static Value skipReshapes(Value value) {
  while (isReshape(value.getDefiningOp())) {
    Value source = value.getDefiningOp()->getOperand(0);
    if (llvm::count_if(source.getUses(), readsElements) != 1)
      break;
    value = source;
  }
  return value;
}

static tensor::ScatterOp findUpdate(func::FuncOp function, unsigned result) {
  return skipReshapes(function.front().getTerminator()->getOperand(result))
      .getDefiningOp<tensor::ScatterOp>();
}

LogicalResult qgemm::placeUpdates(func::FuncOp function) {
  for (auto op : function.getOps<tensor::ScatterOp>())
    if (op.getScatterDims() != ArrayRef<int64_t>{0})
      return op.emitOpError("is not supported: expected scatter_dims([0]); "
                            "collapse the dimensions that are indexed");
  Builder builder(function);
  for (unsigned result = 0; result < function.getNumResults(); ++result) {
    function.removeResultAttr(result, builder.getStringAttr(kKeepsAttrName));
    tensor::ScatterOp op = findUpdate(function, result);
    if (!op || llvm::count_if(op.getDest().getUses(), readsElements) != 1)
      continue;
    auto argument = dyn_cast<BlockArgument>(skipReshapes(op.getDest()));
    BlockArgument given = getInPlaceArgument(function, result);
    ValueRange results = function.front().getTerminator()->getOperands();
    if (!argument || argument.getType() != results[result].getType() ||
        (given && given != argument) ||
        llvm::is_contained(results.take_front(result), results[result]))
      continue;
    function.setResultAttr(result, kInPlaceAttrName,
                           builder.getI64IntegerAttr(argument.getArgNumber()));
    function.setResultAttr(result, kKeepsAttrName, builder.getUnitAttr());
  }
  return success();
}

bool qgemm::isInPlace(tensor::ScatterOp op) {
  auto function = cast<func::FuncOp>(op->getParentOp());
  return llvm::any_of(llvm::seq(function.getNumResults()),
                      [&](unsigned result) {
                        return function.getResultAttr(result, kKeepsAttrName) &&
                               findUpdate(function, result) == op;
                      });
}

/// Removes dimension `dim`, whose extent is 1.
static Value dropDim(ImplicitLocOpBuilder &b, Value tensor, int64_t dim) {
  SmallVector<ReassociationIndices> dims;
  int64_t rank = cast<ShapedType>(tensor.getType()).getRank();
  for (int64_t kept = 0; kept < rank; ++kept)
    if (kept != dim)
      dims.push_back({kept});
  if (!dims.empty()) {
    ReassociationIndices &neighbour = dims[std::max<int64_t>(dim - 1, 0)];
    neighbour.insert(dim == 0 ? neighbour.begin() : neighbour.end(), dim);
  }
  return tensor::CollapseShapeOp::create(b, tensor, dims);
}

Value qgemm::buildChangedSlices(ImplicitLocOpBuilder &b, tensor::ScatterOp op) {
  int64_t rank = op.getIndices().getType().getRank() - 1;
  Value source = op.getSource(), indices = dropDim(b, op.getIndices(), rank);
  if (op.getSource().getType().getRank() == rank + op.getType().getRank())
    source = dropDim(b, source, rank);
  auto type = cast<ShapedType>(indices.getType());
  if (type.getElementType().isIndex())
    indices =
        arith::IndexCastOp::create(b, type.clone(b.getI64Type()), indices);
  else if (!type.getElementType().isInteger(32) &&
           type.getElementTypeBitWidth() < 64)
    indices = arith::ExtSIOp::create(b, type.clone(b.getI64Type()), indices);
  SmallVector<Value> sizes;
  if (op.getType().isDynamicDim(0))
    sizes.push_back(tensor::DimOp::create(b, op.getDest(), 0));
  return ScatterOp::create(b, op.getType(), source, indices, sizes);
}
