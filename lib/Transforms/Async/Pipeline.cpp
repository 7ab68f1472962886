#include "RunAhead.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Distributions/SortedRows.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PIPELINEPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Replaces the stages of a loop by the slots of a new ring.
Value buildRing(scf::ForOp loop, Operation *nest, int64_t depth) {
  auto stages = llvm::to_vector(loop.getOps<StageOp>());
  auto types =
      llvm::map_to_vector(stages, [](StageOp op) { return op.getType(); });
  auto tiles = loop->getParentOfType<ForTilesOp>();
  bool multicast =
      llvm::any_of(stages, [](StageOp op) { return op.getMulticast(); });
  int64_t blocks = multicast && tiles ? tiles.getDealing().multicast : 1;
  Location loc = loop.getLoc();
  OpBuilder builder(nest);
  Value ring = RingCreateOp::create(
      builder, loc, RingType::get(loop.getContext(), types), depth, blocks);
  if (blocks > 1) {
    builder.setInsertionPointAfter(nest);
    RingDrainOp::create(builder, loc, ring);
  }

  // What the stages depend on is arithmetic on counters, which can come first.
  Operation *first = stages.front();
  for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
           first->getIterator(), stages.back()->getIterator())))
    if (isScalarArithmetic(&op))
      op.moveBefore(first);
  builder.setInsertionPoint(first);
  RingAcquireOp::create(builder, loc, ring);
  for (auto [tile, op] : llvm::enumerate(stages))
    CopyOp::create(builder, op.getLoc(), op.getBuffer(), ring, op.getRow(),
                   op.getColumn(), op.getSymbols(), op.getMap(), op.getLimits(),
                   tile, op.getMulticast());
  RingCommitOp::create(builder, loc, ring);
  RingWaitOp::create(builder, loc, ring);
  // Threads copy sorted rows, and an MMA reads them as the copy engine would.
  if (llvm::any_of(stages, [](StageOp op) {
        return SortedRows(op) &&
               llvm::any_of(op->getUsers(), llvm::IsaPred<MmaOp>);
      }))
    ProxyFenceOp::create(builder, loc);
  for (auto [tile, op] : llvm::enumerate(stages))
    op->replaceAllUsesWith(RingSlotOp::create(
        builder, op.getLoc(), op.getType(), ring, tile, /*awaited=*/true));
  for (StageOp op : stages)
    op.erase();
  return ring;
}

SmallVector<MmaOp> findAsyncMmas(scf::ForOp loop) {
  return llvm::filter_to_vector(loop.getOps<MmaOp>(), [](MmaOp op) {
    return op.getAtomAttr().runsAlone();
  });
}

/// Whether the sum goes from one iteration to the next through MMAs alone.
bool onlyAccumulates(MmaOp op, scf::ForOp loop) {
  auto isPassedOn = [](Value sum) { return sum && sum.hasOneUse(); };
  Value first = op.getAccumulator(), last = op;
  while (isPassedOn(first) && first.getDefiningOp<MmaOp>())
    first = first.getDefiningOp<MmaOp>().getAccumulator();
  while (isPassedOn(last) && isa<MmaOp>(*last.user_begin()))
    last = last.user_begin()->getResult(0);
  auto sum = dyn_cast_if_present<BlockArgument>(first);
  return isPassedOn(sum) && isPassedOn(last) &&
         sum.getOwner() == loop.getBody() &&
         loop.getTiedLoopYieldedValue(sum)->get() == last;
}

bool mayOverlapIterations(scf::ForOp loop, ArrayRef<MmaOp> mmas) {
  constexpr size_t kMaxPending = 7;
  std::optional<APInt> trips = loop.getStaticTripCount();
  Value first = MmaOp(mmas.front()).getRhs();
  // Registers of the first MMA are written while the last one still runs.
  return (!trips || !trips->isZero()) &&
         (isa<SharedType>(first.getType())
              ? mmas.size() <= kMaxPending
              : first != MmaOp(mmas.back()).getRhs()) &&
         llvm::all_of(mmas,
                      [&](MmaOp op) { return onlyAccumulates(op, loop); });
}

/// Keeps each iteration's MMAs running during the next, so that a slot is
/// released one iteration late.
void overlapIterations(scf::ForOp loop, ArrayRef<MmaOp> mmas, Value ring) {
  Location loc = loop.getLoc();
  bool decodes = !isa<SharedType>(MmaOp(mmas.front()).getRhs().getType());
  OpBuilder builder(loop.getContext());
  Operation *previousEnds = nullptr;
  SmallVector<Value> sums;
  for (MmaOp op : mmas) {
    builder.setInsertionPoint(op);
    if (auto carried = dyn_cast<BlockArgument>(Value(op.getAccumulator())))
      sums.push_back(loop.getTiedLoopResult(carried));
    op->replaceAllUsesWith(MmaStartOp::create(
        builder, op.getLoc(), op.getType(), op.getAtomAttr(), op.getLhs(),
        op.getRhs(), op.getAccumulator(), ValueRange(), /*overwrite=*/false,
        op.getFrom(), op.getScales(), /*staging=*/Value()));
    // The next operand takes the registers of the one before this.
    if (decodes) {
      auto wait = MmaWaitOp::create(builder, loc, TypeRange(), ValueRange(), 1);
      previousEnds = previousEnds ? previousEnds : wait;
    }
    op.erase();
  }
  builder.setInsertionPoint(loop.getBody()->getTerminator());
  if (decodes)
    builder.setInsertionPointAfter(previousEnds);
  else
    MmaWaitOp::create(builder, loc, TypeRange(), ValueRange(), mmas.size());
  Value hasPrevious =
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne,
                            loop.getInductionVar(), loop.getLowerBound());
  scf::IfOp::create(builder, loc, hasPrevious, [&](OpBuilder &then, Location) {
    RingReleaseOp::create(then, loc, ring, /*lag=*/1);
    scf::YieldOp::create(then, loc);
  });

  builder.setInsertionPointAfter(loop);
  auto wait =
      MmaWaitOp::create(builder, loc, ValueRange(sums).getTypes(), sums, 0);
  if (!hasSteps(loop))
    builder.setInsertionPoint(
        scf::IfOp::create(
            builder, loc,
            arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::slt,
                                  loop.getLowerBound(), loop.getUpperBound()))
            .thenYield());
  RingReleaseOp::create(builder, loc, ring, /*lag=*/0);
  for (auto [running, finished] : llvm::zip(sums, wait.getResults()))
    running.replaceAllUsesExcept(finished, wait);
}

/// The full tiles in which the result of `op` ends up before `next`, which may
/// be null.
SmallVector<Value> findNewSums(MmaOp op, Operation *next) {
  auto continues = [&](Operation *user) {
    auto type = user->getNumResults() == 1
                    ? dyn_cast<RankedTensorType>(user->getResultTypes()[0])
                    : RankedTensorType();
    return user->getBlock() == op->getBlock() &&
           (!next || user->isBeforeInBlock(next)) &&
           user->hasTrait<OpTrait::Elementwise>() && type &&
           (type.getElementType().isF32() || type == op.getType());
  };
  SmallVector<Value> sums;
  for (Operation *user : llvm::make_filter_range(op->getUsers(), continues)) {
    while (user->hasOneUse() && continues(*user->user_begin()))
      user = *user->user_begin();
    sums.push_back(user->getResult(0));
  }
  return sums;
}

/// Gives each reader of a partial sum an MMA of its own. A sum that outlived
/// the next MMA would need registers of its own, and make large tiles spill.
void repeatSharedMmas(scf::ForOp loop) {
  for (MmaOp op : findAsyncMmas(loop)) {
    if (op.getAccumulator())
      continue;
    SmallVector<Operation *> chain = {op};
    while (chain.back()->hasOneUse() &&
           isa<CastOpInterface>(*chain.back()->user_begin()))
      chain.push_back(*chain.back()->user_begin());
    Value partial = chain.back()->getResult(0);
    bool isFirst = true;
    for (Operation &reader : loop.getBody()->without_terminator()) {
      if (!llvm::is_contained(reader.getOperands(), partial) ||
          std::exchange(isFirst, false))
        continue;
      OpBuilder builder(&reader);
      IRMapping copies;
      for (Operation *link : chain)
        builder.clone(*link, copies);
      reader.replaceUsesOfWith(partial, copies.lookup(partial));
    }
  }
}

/// Waits for each MMA at once. Those that start from zero take turns with one
/// set of registers, which is carried through the loop so that ptxas sees one.
void waitForEach(scf::ForOp loop, ArrayRef<MmaOp> mmas, Value ring) {
  IRRewriter rewriter(loop);
  Value scratch, carried;
  SmallVector<Value> readers;
  for (size_t number = 0; number < mmas.size(); ++number) {
    MmaOp op = mmas[number];
    Location loc = op.getLoc();
    Value accumulator = op.getAccumulator();
    if (!accumulator && (!scratch || scratch.getType() != op.getType())) {
      rewriter.setInsertionPoint(loop);
      Value unset = ub::PoisonOp::create(rewriter, loc, op.getType());
      loop = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
          rewriter, unset, /*replaceInitOperandUsesInLoop=*/false));
      scratch = carried = loop.getRegionIterArgs().back();
    }
    rewriter.setInsertionPoint(op);
    Value running = MmaStartOp::create(
        rewriter, loc, op.getType(), op.getAtomAttr(), op.getLhs(), op.getRhs(),
        accumulator ? accumulator : scratch, readers,
        /*overwrite=*/!accumulator, op.getFrom(), op.getScales(),
        /*staging=*/Value());
    Value result =
        MmaWaitOp::create(rewriter, loc, op.getType(), running, 0).getResult(0);
    if (op == mmas.back())
      RingReleaseOp::create(rewriter, loc, ring, /*lag=*/0);
    readers = findNewSums(op, op == mmas.back() ? MmaOp() : mmas[number + 1]);
    if (!accumulator)
      scratch = result;
    rewriter.replaceOp(op, result);
  }
  if (carried)
    loop.getTiedLoopYieldedValue(cast<BlockArgument>(carried))->set(scratch);
}

/// A release does not wait for the thread's loads, and the copy engine does not
/// queue behind them, so it could overwrite what is still to be read.
void fenceGathers(scf::ForOp loop) {
  auto gathers = llvm::to_vector(loop.getOps<GatherOp>());
  if (gathers.empty() ||
      llvm::any_of(loop.getOps<ProxyFenceOp>(), [&](ProxyFenceOp fence) {
        return gathers.back()->isBeforeInBlock(fence);
      }))
    return;
  // A release that lags is in a branch of the next iteration.
  auto releases = loop.getOps<RingReleaseOp>();
  OpBuilder builder(releases.empty() ? loop.getBody()->getTerminator()
                                     : *releases.begin());
  ProxyFenceOp::create(builder, loop.getLoc());
}

LogicalResult pipeline(gpu::GPUFuncOp kernel, const Chip &chip) {
  int64_t most = takeDecision(kernel, Decision::Stages);
  SetVector<Operation *> loops;
  WalkResult walk = kernel.walk([&](StageOp op) -> WalkResult {
    bool feedsMmas =
        !op->use_empty() && llvm::all_of(op->getUsers(), [&](Operation *user) {
          return isa<MmaOp, GatherOp>(user) &&
                 user->getBlock() == op->getBlock();
        });
    if (!isa<scf::ForOp>(op->getParentOp()) || !feedsMmas)
      return op.emitOpError(
          "expected to be in an scf.for, next to the MMAs that use it");
    loops.insert(op->getParentOp());
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();

  for (auto loop : llvm::map_range(loops, llvm::CastTo<scf::ForOp>)) {
    int64_t stages = most;
    if (std::optional<APInt> trips = loop.getStaticTripCount();
        trips && loop->hasAttr(kFollowsAttr))
      stages = std::clamp<int64_t>(trips->getSExtValue(), 1, kFollowerStages);
    Value ring =
        buildRing(loop, kernel.getBody().findAncestorOpInRegion(*loop), stages);
    repeatSharedMmas(loop);
    SmallVector<MmaOp> mmas = findAsyncMmas(loop);
    if (getFiller(chip) != Filler::Engine) {
      if (!mmas.empty())
        return chip.require(Feature::TensorCopy, loop.getLoc(),
                            "a tensor copy engine");
      if (failed(runCopiesAhead(loop, ring.getDefiningOp<RingCreateOp>(),
                                getFiller(chip), WarpRole::of(loop).teams)))
        return failure();
      continue;
    }
    auto end = OpBuilder::atBlockTerminator(loop.getBody());
    if (mmas.empty())
      RingReleaseOp::create(end, loop.getLoc(), ring, /*lag=*/0);
    else if (stages > 1 && mayOverlapIterations(loop, mmas))
      overlapIterations(loop, mmas, ring);
    else
      waitForEach(loop, mmas, ring);
  }
  if (getFiller(chip) == Filler::Engine)
    kernel.walk(fenceGathers);
  return success();
}

struct Pipeline : qgemm::impl::PipelinePassBase<Pipeline> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto run = [&](gpu::GPUFuncOp kernel) { return pipeline(kernel, *target); };
    if (!target || failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
