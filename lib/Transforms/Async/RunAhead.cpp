#include "RunAhead.h"

#include "qgemm/Utils/PassUtils.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The loop's copies for the iteration `at`, if there is one. What goes through
/// registers cannot be in a branch, so it repeats `fallback` instead.
static void copyStep(ImplicitLocOpBuilder &b, scf::ForOp loop,
                     ArrayRef<Operation *> ops, Filler filler, Value at,
                     Value fallback) {
  OpBuilder::InsertionGuard guard(b);
  Value exists = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, at,
                                       loop.getUpperBound());
  if (filler == Filler::Registers)
    at = arith::SelectOp::create(b, exists, at, fallback);
  else
    b.setInsertionPoint(scf::IfOp::create(b, exists).thenYield());
  IRMapping mapping;
  mapping.map(loop.getInductionVar(), at);
  for (Operation *op : ops)
    b.clone(*op, mapping);
}

LogicalResult qgemm::runCopiesAhead(scf::ForOp loop, RingCreateOp ring,
                                    Filler filler, int64_t teams) {
  int64_t ahead = int64_t(ring.getDepth()) / teams - 1;
  if (ahead < 1 || ring.getBlocks() > 1 ||
      !loop.getInductionVar().getType().isInteger(32))
    return loop.emitOpError("expected an i32 counter, two stages for each team "
                            "and no multicast without a copy engine");
  ring.setFiller(filler);

  SetVector<Operation *> ops;
  for (Operation &op : *loop.getBody()) {
    bool isAvailable = llvm::all_of(op.getOperands(), [&](Value operand) {
      return operand == loop.getInductionVar() ||
             loop.isDefinedOutsideOfLoop(operand) ||
             ops.contains(operand.getDefiningOp());
    });
    if (isAvailable && (isScalarArithmetic(&op) || isa<CopyOp>(op)))
      ops.insert(&op);
    else if (isa<CopyOp>(op))
      return op.emitOpError("expected copies that depend only on loop counters "
                            "and kernel parameters");
  }

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Value distance =
      arith::MulIOp::create(b, loop.getStep(), buildI32(b, b.getLoc(), ahead));
  auto start = scf::ForOp::create(
      b, loop.getLowerBound(),
      arith::AddIOp::create(b, loop.getLowerBound(), distance), loop.getStep());
  limitUnrolling(start, 1);
  b.setInsertionPointToStart(start.getBody());
  copyStep(b, loop, ops.getArrayRef(), filler, start.getInductionVar(),
           loop.getLowerBound());
  RingCommitOp::create(b, ring);

  b.setInsertionPointAfter(*loop.getOps<RingWaitOp>().begin());
  copyStep(b, loop, ops.getArrayRef(), filler,
           arith::AddIOp::create(b, loop.getInductionVar(), distance),
           loop.getInductionVar());
  RingCommitOp commit = *loop.getOps<RingCommitOp>().begin();
  commit->moveBefore(loop.getBody()->getTerminator());
  (*loop.getOps<RingAcquireOp>().begin()).erase();
  for (Operation *op : ops)
    if (isa<CopyOp>(op))
      op->erase();
  return success();
}
