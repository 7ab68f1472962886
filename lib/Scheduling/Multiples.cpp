#include "Multiples.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/QuantOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static SmallVector<BlockArgument> findDynamicRows(func::FuncOp function) {
  SetVector<Value> found;
  for (MatmulOp op : function.getOps<MatmulOp>())
    found.insert_range(op->getOperands().take_front(2));
  for (size_t next = 0; next < found.size(); ++next) {
    // Scales are few, and often not whole vectors.
    Operation *op = found[next].getDefiningOp();
    if (auto decode = dyn_cast_if_present<DequantizeOp>(op))
      found.insert(decode.getCodes());
    else if (op && !isa<MatmulOp, tensor::DimOp>(op))
      found.insert_range(op->getOperands());
  }
  return llvm::filter_to_vector(function.getArguments(), [&](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    return found.contains(value) && type && type.getRank() > 1 &&
           type.isDynamicDim(type.getRank() - 1);
  });
}

bool qgemm::hasDynamicRows(func::FuncOp function) {
  return !findDynamicRows(function).empty();
}

SmallVector<int64_t> qgemm::findMultiples(func::FuncOp function,
                                          func::FuncOp expanded,
                                          const Shapes &shapes) {
  constexpr int64_t kMostMultiple = 128;
  SmallVector<int64_t> multiples(shapes.getSizes().size(), 1);
  for (BlockArgument given : findDynamicRows(function)) {
    Value argument = expanded.getArgument(given.getArgNumber());
    AffineExpr bytes = shapes.getShape(argument).back() *
                       getStorageBytes(getElementTypeOrSelf(argument));
    for (auto [number, multiple] : llvm::enumerate(multiples)) {
      AffineExpr size = getAffineSymbolExpr(number, bytes.getContext());
      for (int64_t tried = 1;
           bytes.isFunctionOfSymbol(number) && tried <= kMostMultiple;
           tried *= 2) {
        if (getPowerOfTwoDivisor(bytes.replace(size, size * tried),
                                 kVectorBytes) == kVectorBytes) {
          multiple = std::max(multiple, tried);
          break;
        }
      }
    }
  }
  return multiples;
}
