#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOOKAHEADPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The ops of a step that wait for scales, read them, compute with them before
/// `start`, and free their slots. Empty if they cannot all follow `start`.
SetVector<Operation *> findScaleOps(MmaStartOp start) {
  Block *step = start->getBlock();
  DenseSet<Value> rings;
  for (ReadOp read : step->getOps<ReadOp>())
    if (auto slot = read.getTile().getDefiningOp<RingSlotOp>())
      rings.insert(slot.getRing());

  SetVector<Operation *> ops;
  for (Operation &op : step->without_terminator()) {
    bool usesRing = false, usesScales = false, usesLater = false;
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands()) {
        Operation *source = operand.getDefiningOp();
        auto slot = dyn_cast_if_present<RingSlotOp>(source);
        usesRing |= rings.contains(slot ? slot.getRing() : operand);
        usesScales |= ops.contains(source);
        usesLater |= source && source->getBlock() == step &&
                     !source->isBeforeInBlock(start) && !ops.contains(source);
      }
    });
    if (!usesRing && (!usesScales || start->isBeforeInBlock(&op)))
      continue;
    if (&op == start || usesLater)
      return {};
    ops.insert(&op);
  }
  return ops;
}

/// The waits before `start` that are the only ones for their ring, if that has
/// a slot to spare.
SmallVector<RingWaitOp> findWaits(scf::ForOp loop, MmaStartOp start) {
  DenseMap<Value, int> counts;
  loop.walk([&](RingWaitOp wait) { ++counts[wait.getRing()]; });
  return llvm::filter_to_vector(
      loop.getOps<RingWaitOp>(), [&](RingWaitOp wait) {
        auto ring = wait.getRing().getDefiningOp<RingCreateOp>();
        return ring && loop.isDefinedOutsideOfLoop(ring) &&
               ring.getDepth() > 1 && counts[ring] == 1 &&
               ring.getFiller() == Filler::Engine && !wait.getPeeked() &&
               wait->isBeforeInBlock(start);
      });
}

/// Peeks at what the step `counter` waits for, if `loop` has such a step.
void peekAt(OpBuilder &builder, scf::ForOp loop, Value counter,
            ArrayRef<RingWaitOp> waits) {
  Location loc = loop.getLoc();
  OpBuilder::InsertionGuard guard(builder);
  Value exists = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::slt,
                                       counter, loop.getUpperBound());
  builder.setInsertionPoint(
      scf::IfOp::create(builder, loc, exists).thenYield());
  for (RingWaitOp wait : waits)
    RingPeekOp::create(builder, wait.getLoc(), wait.getRing());
}

/// The ops before `end` that follow from `value`, in their order.
SetVector<Operation *> findFollowers(Value value, Operation *end) {
  SetVector<Operation *> found;
  for (Operation *op = value.getDefiningOp(); op != end; op = op->getNextNode())
    if (llvm::any_of(op->getOperands(), [&](Value operand) {
          return operand == value || found.contains(operand.getDefiningOp());
        }))
      found.insert(op);
  return found;
}

/// Null unless one wait for all MMAs takes the sums of `start`, and no others.
MmaWaitOp findOwnWait(MmaStartOp start) {
  auto wait = start->hasOneUse() && start->getNumResults() == 1
                  ? dyn_cast<MmaWaitOp>(*start->user_begin())
                  : MmaWaitOp();
  return wait && wait.getPending() == 0 && wait->getNumResults() == 1 &&
                 wait->getBlock() == start->getBlock()
             ? wait
             : MmaWaitOp();
}

/// Gives a step's MMAs two sets of partial sums in turn, so that each runs
/// while the sums of the one before are added.
void alternateSums(scf::ForOp loop) {
  auto starts = llvm::to_vector(loop.getOps<MmaStartOp>());
  if (starts.size() < 2)
    return;
  SmallVector<MmaWaitOp> waits = llvm::map_to_vector(starts, findOwnWait);
  auto first = dyn_cast<BlockArgument>(starts.front().getAccumulator());
  if (!first || !loop.getTiedLoopYieldedValue(first))
    return;
  Value previous = first;
  for (auto [start, wait] : llvm::zip(starts, waits)) {
    if (!wait || !start.getOverwrite() || start.getAccumulator() != previous)
      return;
    previous = wait.getResult(0);
  }

  IRRewriter rewriter(loop);
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
      rewriter, loop.getTiedLoopInit(first)->get(),
      /*replaceInitOperandUsesInLoop=*/false));
  std::array<BlockArgument, 2> carried = {
      cast<BlockArgument>(starts.front().getAccumulator()),
      loop.getRegionIterArgs().back()};
  std::array<Value, 2> sums = {carried[0], carried[1]};
  SmallVector<Value> readers;
  for (size_t number = 0; number < starts.size(); ++number) {
    MmaStartOp start = starts[number];
    start.getAccumulatorMutable().set(
        std::exchange(sums[number % 2], waits[number].getResult(0)));
    SmallVector<Value> latest = start.getAfter();
    start.getAfterMutable().assign(std::exchange(readers, latest));
    if (number == 0)
      continue;
    Operation *last = start;
    for (Operation *op :
         findFollowers(starts[number - 1]->getResult(0), start)) {
      op->moveAfter(last);
      last = op;
    }
    waits[number - 1].setPending(1);
  }
  for (auto [argument, last] : llvm::zip(carried, sums))
    loop.getTiedLoopYieldedValue(argument)->set(last);
}

void lookAhead(scf::ForOp loop) {
  auto starts = llvm::to_vector(loop.getOps<MmaStartOp>());
  // The writer would wait for itself.
  if (starts.empty() || !loop.getOps<RingAcquireOp>().empty())
    return;
  // Scales are not needed until the first MMA has ended.
  Operation *next = starts.front()->getNextNode();
  for (Operation *op : findScaleOps(starts.front())) {
    if (op == next)
      next = op->getNextNode();
    op->moveBefore(next);
  }

  SmallVector<RingWaitOp> waits = findWaits(loop, starts.front());
  OpBuilder builder(loop);
  peekAt(builder, loop, loop.getLowerBound(), waits);
  builder.setInsertionPoint(starts.size() == 1 ? next
                                               : starts.back()->getNextNode());
  peekAt(builder, loop,
         arith::AddIOp::create(builder, loop.getLoc(), loop.getInductionVar(),
                               loop.getStep()),
         waits);
  for (RingWaitOp wait : waits)
    wait.setPeeked(true);
}

struct LookAhead : qgemm::impl::LookAheadPassBase<LookAhead> {
  void runOnOperation() override {
    auto run = [](gpu::GPUFuncOp kernel) {
      int64_t horizon = takeDecision(kernel, Decision::Horizon);
      if (horizon > 2)
        for (scf::ForOp loop : collectOps<scf::ForOp>(kernel))
          alternateSums(loop);
      if (horizon > 1) {
        kernel.walk(lookAhead);
        // No MMA's wait then lies between the reads of scales and their
        // release.
        kernel.walk([](RingReleaseOp op) {
          op.setSync(
              llvm::any_of(op.getRing().getType().getTiles(),
                           [](SharedType tile) { return tile.getDense(); }));
        });
        removeRedundantOps(kernel);
      }
      return success();
    };
    if (failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
