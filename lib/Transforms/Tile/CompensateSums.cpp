#include "TileBuilder.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_COMPENSATESUMSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// An infinite sum has an error of NaN, and stays as it is.
Value addError(OpBuilder &builder, Value sum, Value error) {
  Location loc = sum.getLoc();
  Value isNumber = arith::CmpFOp::create(
      builder, loc, arith::CmpFPredicate::ORD, error, error);
  return arith::SelectOp::create(
      builder, loc, isNumber, arith::AddFOp::create(builder, loc, sum, error),
      sum);
}

/// Replaces `op`, and returns `error` plus all that its step rounds away.
Value addCompensated(AccumulateOp op, Value error) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto plus = [&](Value x, Value y) -> Value {
    return arith::AddFOp::create(b, x, y);
  };
  auto minus = [&](Value x, Value y) -> Value {
    return arith::SubFOp::create(b, x, y);
  };
  SmallVector<Value> terms =
      unifyTiles(b, {op.getLhs(), op.getRhs(), op.getSum()});
  Value lhs = terms[0], rhs = terms[1], sum = terms[2];
  Value term = arith::MulFOp::create(b, lhs, rhs);
  Value ofProduct =
      math::FmaOp::create(b, lhs, rhs, arith::NegFOp::create(b, term));
  Value next = plus(sum, term), added = minus(next, sum);
  Value lostOfSum = minus(sum, minus(next, added));
  Value ofAddition = plus(lostOfSum, minus(term, added));
  error = plus(error, plus(ofProduct, ofAddition));
  op.replaceAllUsesWith(next);
  op.erase();
  return error;
}

LogicalResult compensate(AccumulateOp op) {
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  auto carried = dyn_cast<BlockArgument>(op.getSum());
  if (!loop || !carried || carried.getOwner() != loop.getBody() ||
      loop.getTiedLoopYieldedValue(carried)->get() != op.getResult())
    return op.emitOpError("expected a strict sum that its loop carries");
  unsigned number = loop.getTiedLoopResult(carried).getResultNumber();
  IRRewriter rewriter(loop);
  Value zeros = arith::ConstantOp::create(rewriter, op.getLoc(),
                                          rewriter.getZeroAttr(op.getType()));
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
      rewriter, zeros, /*replaceInitOperandUsesInLoop=*/false));
  BlockArgument error = loop.getRegionIterArgs().back();
  Value next = addCompensated(op, error);
  loop.getTiedLoopYieldedValue(error)->set(next);

  Value sum = loop.getResult(number);
  auto uses = llvm::to_vector(llvm::make_pointer_range(sum.getUses()));
  rewriter.setInsertionPointAfter(loop);
  Value total = addError(rewriter, sum, loop.getResults().back());
  for (OpOperand *use : uses)
    use->set(total);
  return success();
}

LogicalResult compensateSums(gpu::GPUFuncOp kernel) {
  for (AccumulateOp op : collectOps<AccumulateOp>(kernel))
    if (op.getStrict() && failed(compensate(op)))
      return failure();
  return success();
}

struct CompensateSums : qgemm::impl::CompensateSumsPassBase<CompensateSums> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), compensateSums)))
      signalPassFailure();
  }
};

} // namespace
