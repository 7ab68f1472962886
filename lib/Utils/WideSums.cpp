#include "qgemm/Utils/WideSums.h"

#include "qgemm/Dialect/FoldOps.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

/// The one op that joins a term with a result so far, if that has 16 bits.
static Operation *findNarrowCombiner(linalg::LinalgOp op, unsigned result) {
  if (!op.hasPureTensorSemantics() || op.isAllParallelLoops() ||
      op->hasAttr(qgemm::kAssociativeAttr) ||
      !isa<Float16Type, BFloat16Type>(
          getElementTypeOrSelf(op->getResult(result))))
    return nullptr;
  SmallVector<Operation *> combiners;
  if (!matchReduction(op.getRegionOutputArgs(), result, combiners) ||
      combiners.size() != 1 || !op.getRegionOutputArgs()[result].hasOneUse() ||
      !combiners.front()->hasOneUse())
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

SmallVector<Value> qgemm::buildWideSums(OpBuilder &builder,
                                        linalg::LinalgOp op) {
  auto narrow =
      llvm::filter_to_vector(llvm::seq(op->getNumResults()), [&](unsigned at) {
        return findNarrowCombiner(op, at);
      });
  if (narrow.empty())
    return {};
  SmallVector<Value> inits(op.getDpsInits());
  Type f32 = builder.getF32Type();
  for (unsigned at : narrow)
    inits[at] = arith::ExtFOp::create(
        builder, op.getLoc(), cast<ShapedType>(inits[at].getType()).clone(f32),
        inits[at]);
  auto copy = cast<linalg::LinalgOp>(builder.clone(*op));
  SmallVector<Value> results(copy->getResults());
  for (unsigned at : narrow) {
    Operation *combiner = findNarrowCombiner(copy, at);
    copy.getDpsInitOperand(at)->set(inits[at]);
    results[at].setType(inits[at].getType());
    BlockArgument(copy.getRegionOutputArgs()[at]).setType(f32);
    widen(combiner);
    results[at] = arith::TruncFOp::create(
        builder, op.getLoc(), op->getResult(at).getType(), results[at]);
  }
  return results;
}

void qgemm::widenSums(func::FuncOp function) {
  for (auto op : llvm::to_vector(function.getOps<linalg::LinalgOp>())) {
    OpBuilder builder(op);
    if (SmallVector<Value> results = buildWideSums(builder, op);
        !results.empty()) {
      op->replaceAllUsesWith(results);
      op->erase();
    }
  }
}
