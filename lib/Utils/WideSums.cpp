#include "qgemm/Utils/WideSums.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

/// The one op that joins a term with the result so far, if that has 16 bits.
static Operation *findNarrowCombiner(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || !op.hasPureTensorSemantics() ||
      op.isAllParallelLoops() ||
      !isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(op->getResult(0))))
    return nullptr;
  SmallVector<Operation *> combiners;
  if (!matchReduction(op.getRegionOutputArgs(), 0, combiners) ||
      combiners.size() != 1 || !op.getRegionOutputArgs().front().hasOneUse())
    return nullptr;
  return isa<arith::AddFOp, arith::MaximumFOp, arith::MaxNumFOp,
             arith::MinimumFOp, arith::MinNumFOp>(combiners.front())
             ? combiners.front()
             : nullptr;
}

/// Makes `op` compute in f32. A product that only it uses is not rounded.
static void widen(Operation *op) {
  OpBuilder builder(op);
  Type f32 = builder.getF32Type();
  for (OpOperand &operand : op->getOpOperands()) {
    auto product = operand.get().getDefiningOp<arith::MulFOp>();
    if (isa<arith::AddFOp>(op) && product && product->hasOneUse() &&
        product->getBlock() == op->getBlock())
      widen(product);
    else if (operand.get().getType() != f32)
      operand.set(
          arith::ExtFOp::create(builder, op->getLoc(), f32, operand.get()));
  }
  op->getResult(0).setType(f32);
}

Value qgemm::buildWideSum(OpBuilder &builder, linalg::LinalgOp op) {
  if (!findNarrowCombiner(op))
    return {};
  auto narrow = cast<RankedTensorType>(op->getResult(0).getType());
  Type wide = narrow.clone(builder.getF32Type());
  Value init = arith::ExtFOp::create(builder, op.getLoc(), wide,
                                     op.getDpsInits().front());
  auto copy = cast<linalg::LinalgOp>(builder.clone(*op));
  Operation *combiner = findNarrowCombiner(copy);
  copy.getDpsInitOperand(0)->set(init);
  copy->getResult(0).setType(wide);
  copy.getBlock()->getArguments().back().setType(builder.getF32Type());
  widen(combiner);
  return arith::TruncFOp::create(builder, op.getLoc(), narrow,
                                 copy->getResult(0));
}

void qgemm::widenSums(func::FuncOp function) {
  for (auto op : llvm::to_vector(function.getOps<linalg::LinalgOp>())) {
    OpBuilder builder(op);
    if (Value result = buildWideSum(builder, op)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    }
  }
}
