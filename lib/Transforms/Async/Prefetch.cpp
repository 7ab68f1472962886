#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/MemoryOps.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PREFETCHPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

SmallVector<LoadOp> findLoads(scf::ForOp loop) {
  return llvm::filter_to_vector(loop.getOps<LoadOp>(), [&](LoadOp op) {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return operand == loop.getInductionVar() ||
             loop.isDefinedOutsideOfLoop(operand);
    });
  });
}

int64_t countDenseRows(LoadOp op) {
  return int64_t(llvm::bit_ceil<uint64_t>(op.getType().getNumElements()));
}

/// The f32 tile that is all that the narrower scales of `op` are used for, if
/// any.
Value findWidened(LoadOp op) {
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  return isa_and_present<ConvertOp, arith::ExtFOp>(user) &&
                 isa<FloatType>(op.getType().getElementType()) &&
                 op.getType().getElementTypeBitWidth() < 32 &&
                 getElementTypeOrSelf(user->getResult(0)).isF32()
             ? user->getResult(0)
             : Value();
}

/// The dimension along which the tile of `op` is a vector that can be copied,
/// as one of `element`.
std::optional<unsigned> getVectorDim(LoadOp op, Type element) {
  AffineExpr offset = op.getMap().getResult(0);
  unsigned dim = offset.isFunctionOfDim(1) ? 1 : 0;
  if (op.getSide() || op.getOffsets() || offset.isFunctionOfDim(1 - dim) ||
      op.getType().getDimSize(1 - dim) != 1 ||
      !isa<BlockArgument>(op.getBuffer()) ||
      !SharedType::canBeDense(countDenseRows(op) * kScaleSteps, element))
    return std::nullopt;
  return dim;
}

/// Copies the vectors that `op` loads in the steps from `first` on, as the
/// columns of `tile`.
void copySteps(OpBuilder &builder, LoadOp op, unsigned dim, Value counter,
               Value first, int64_t steps, Value tile) {
  AffineExpr element, step;
  bindDims(op.getContext(), element, step);
  SmallVector<AffineExpr> symbols;
  for (auto [number, symbol] : llvm::enumerate(op.getSymbols()))
    symbols.push_back(symbol == counter ? step
                                        : builder.getAffineSymbolExpr(number));
  AffineMap map = op.getMap().replaceDimsAndSymbols({element, element}, symbols,
                                                    2, symbols.size());
  AffineMap limits = AffineMap::get(
      0, symbols.size(),
      {op.getLimits().getResult(dim), builder.getAffineConstantExpr(steps)},
      op.getContext());
  CopyElementsOp::create(builder, op.getLoc(), op.getBuffer(), tile,
                         dim == 0 ? op.getRow() : op.getColumn(), first,
                         op.getSymbols(), map, limits,
                         Extents{op.getStep()[dim], 1});
}

/// Scales lie next to those of the following steps. Fetched step by step, each
/// row would cost a cache access, at the expense of the MMAs' operands. A ring
/// `widens` all of its tiles or none.
void batchThroughRing(scf::ForOp loop, int64_t steps, Operation *nest,
                      bool widens) {
  SmallVector<std::pair<LoadOp, unsigned>> loads;
  SmallVector<SharedType> types;
  SmallVector<Value> results;
  for (LoadOp op : findLoads(loop)) {
    Value result = widens ? findWidened(op) : op.getResult();
    if (!result)
      continue;
    Type element = getElementTypeOrSelf(result);
    if (std::optional<unsigned> dim = getVectorDim(op, element)) {
      loads.emplace_back(op, *dim);
      results.push_back(result);
      // A thread reads the scales of its neighbours together. For one pair,
      // that does not make up for copying them one by one.
      auto layout = dyn_cast_if_present<LayoutAttr>(op.getType().getEncoding());
      ArrayRef<LayoutDigit> digits =
          layout ? layout.getDigits(*dim) : ArrayRef<LayoutDigit>();
      bool isPair = layout && layout.getRegisterOffsets().size() <= 2;
      bool hasRuns =
          op.getStep()[*dim] == 1 && !isPair &&
          (*dim == 1 || (!digits.empty() && digits.back().owner == Owner::Reg));
      types.push_back(SharedType::get(op.getContext(), countDenseRows(op),
                                      kScaleSteps, element,
                                      hasRuns ? 1 : SharedType::kPlainRun,
                                      /*dense=*/true));
    }
  }
  if (loads.empty())
    return;

  Location loc = loop.getLoc();
  ImplicitLocOpBuilder b(loc, nest);
  Value ring = RingCreateOp::create(b, RingType::get(loop.getContext(), types),
                                    kScaleSlots);
  auto getSlot = [&](size_t tile, bool awaited) {
    return RingSlotOp::create(b, types[tile], ring, tile, awaited);
  };
  auto i32 = [&](int64_t value) { return buildI32(b, loc, value); };
  auto equals = [&](Value x, Value y) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, x, y);
  };

  // The operands' copies start first, unless a scale is read before them.
  b.setInsertionPointToStart(loop.getBody());
  for (RingCommitOp commit : loop.getOps<RingCommitOp>())
    if (commit->isBeforeInBlock(loads.front().first))
      b.setInsertionPointAfter(commit);
  Value counter = loop.getInductionVar();
  Value column =
      arith::RemUIOp::create(b, counter, buildI32(b, loc, kScaleSteps));
  Value endsSlot = equals(column, i32(kScaleSteps - 1));
  Value last = b.createOrFold<arith::SubIOp>(loop.getUpperBound(), i32(1));
  endsSlot = arith::OrIOp::create(b, endsSlot, equals(counter, last));
  Value startsSlot = equals(column, i32(0)), first = counter;
  // A share may start in the middle of a slot.
  if (!isZeroInteger(loop.getLowerBound())) {
    startsSlot = arith::OrIOp::create(b, startsSlot,
                                      equals(counter, loop.getLowerBound()));
    first = arith::SubIOp::create(b, counter, column);
  }
  enterIf(b, startsSlot);
  RingAcquireOp::create(b, ring);
  for (auto [tile, load] : llvm::enumerate(loads))
    copySteps(b, load.first, load.second, counter, first, steps,
              getSlot(tile, /*awaited=*/false));
  RingCommitOp::create(b, ring, /*stored=*/widens);
  RingWaitOp::create(b, ring);

  // One lane releases. Under the wait's branch, that would make the ring's
  // counter look divergent to ptxas, and with it every descriptor.
  b.setInsertionPoint(loop.getBody()->getTerminator());
  enterIf(b, endsSlot);
  RingReleaseOp::create(b, ring, /*lag=*/0);

  for (auto [tile, op] : llvm::enumerate(llvm::make_first_range(loads))) {
    b.setInsertionPoint(op);
    results[tile].replaceAllUsesWith(ReadOp::create(
        b, results[tile].getType(), getSlot(tile, /*awaited=*/true), column));
    if (widens)
      results[tile].getDefiningOp()->erase();
    op.erase();
  }
}

/// Carries the loaded tiles from one iteration to the next. The last iteration
/// loads its own again, which needs no branch.
void loadOneStepEarly(scf::ForOp loop) {
  Value counter = loop.getInductionVar();
  SetVector<Operation *> early;
  SmallVector<LoadOp> loads;
  for (Operation &op : *loop.getBody()) {
    if ((!isScalarArithmetic(&op) && !isa<LoadOp>(op)) ||
        !llvm::all_of(op.getOperands(), [&](Value operand) {
          return operand == counter || loop.isDefinedOutsideOfLoop(operand) ||
                 early.contains(operand.getDefiningOp());
        }))
      continue;
    auto load = dyn_cast<LoadOp>(op);
    if (!load)
      early.insert(&op);
    else if (!load.getBuffer().getDefiningOp<LocalBufferOp>())
      loads.push_back(load);
  }
  if (loads.empty())
    return;

  IRRewriter rewriter(loop);
  auto loadAt = [&](Value iteration) {
    IRMapping mapping;
    mapping.map(counter, iteration);
    for (Operation *op : early)
      rewriter.clone(*op, mapping);
    return llvm::map_to_vector(loads, [&](LoadOp op) -> Value {
      return rewriter.clone(*op, mapping)->getResult(0);
    });
  };
  SmallVector<Value> first = loadAt(loop.getLowerBound());

  Location loc = loop.getLoc();
  rewriter.setInsertionPointToStart(loop.getBody());
  Value next = arith::AddIOp::create(rewriter, loc, counter, loop.getStep());
  Value hasNext = arith::CmpIOp::create(
      rewriter, loc, arith::CmpIPredicate::slt, next, loop.getUpperBound());
  SmallVector<Value> following =
      loadAt(arith::SelectOp::create(rewriter, loc, hasNext, next, counter));

  auto rotated = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, first, /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &, Location, ArrayRef<BlockArgument>) {
        return following;
      }));
  for (auto [op, carried] :
       llvm::zip(loads, rotated.getRegionIterArgs().take_back(loads.size())))
    rewriter.replaceOp(op, carried);
}

/// Has the copying warp, which is steps ahead, fetch the scales that threads
/// load for themselves. One step is too short for their trip from memory.
void prefetchScales(scf::ForOp loop) {
  constexpr int64_t kFetchedBytes = 64, kMostFetches = 8, kMostRows = 1024;
  auto acquires = loop.getOps<RingAcquireOp>();
  if (acquires.empty() ||
      getFiller((*acquires.begin()).getRing()) != Filler::Engine)
    return;
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  for (LoadOp op : loop.getOps<LoadOp>()) {
    std::optional<int64_t> k = getConstant(op.getLimits().getResult(1));
    int64_t rows = op.getType().getDimSize(0);
    if (op.getSide() != 1 || op.getOffsets() || k < 1 || rows > kMostRows ||
        !isa<BlockArgument>(op.getBuffer()) ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return operand == op.getColumn() ||
                 loop.isDefinedOutsideOfLoop(operand);
        }))
      continue;
    int64_t step = op.getStep()[1] * kFetchedBytes /
                   getStorageBytes(op.getType().getElementType());
    Extents shape = {rows,
                     std::min(llvm::divideCeilSigned(k.value_or(1), step) + 1,
                              kMostFetches)};
    PrefetchRowsOp::create(b, op.getBuffer(), op.getRow(),
                           buildI32(b, b.getLoc(), 0), op.getSymbols(),
                           op.getMap(), op.getLimits(), shape,
                           Extents{op.getStep()[0], step});
  }
}

/// Moves out of `loop` the tiles and numbers that are the same in all steps.
/// Reading early is safe, as a loop never writes what it reads.
void hoistInvariants(scf::ForOp loop) {
  for (Operation &op : llvm::make_early_inc_range(*loop.getBody()))
    if (isa<arith::ConstantOp, ConstantBufferOp, LoadOp>(op) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return loop.isDefinedOutsideOfLoop(operand);
        }))
      op.moveBefore(loop);
}

/// Moves the loads of the epilogue's scalars and vectors in front of `loop`.
void loadEpilogueEarly(scf::ForOp loop) {
  DominanceInfo dominance;
  auto isKnown = [&](Value value) {
    return dominance.properlyDominates(value, loop);
  };
  SmallVector<LoadOp> loads;
  for (Operation &op :
       llvm::make_range(loop->getIterator(), loop->getBlock()->end())) {
    if (!isa<scf::ForOp>(op))
      op.walk([&](LoadOp load) {
        if (!load->getParentOfType<scf::ForOp>())
          loads.push_back(load);
      });
  }
  for (LoadOp load : loads)
    if (load.getType().getDimSize(0) == 1 &&
        llvm::all_of(load->getOperands(), isKnown))
      load->moveBefore(loop);
}

/// The steps of the whole K loop, if `loop` takes some of them one by one; else
/// 0.
int64_t countSteps(scf::ForOp loop) {
  if (runsShare(loop))
    return int64_t(cast<ForTilesOp>(loop->getParentOp()).getSteps());
  return isZeroInteger(loop.getLowerBound()) && isOneInteger(loop.getStep())
             ? getConstantIntValue(loop.getUpperBound()).value_or(0)
             : 0;
}

LogicalResult prefetch(gpu::GPUFuncOp kernel) {
  bool batches = takeDecision(kernel, Decision::BatchScales);
  bool loadsEpilogue = takeDecision(kernel, Decision::EarlyEpilogueLoads);
  if (!takeDecision(kernel, Decision::Prefetch))
    return success();
  kernel.walk([&](scf::ForOp loop) {
    if (isa<PrologueOp>(loop->getParentOp())) {
      hoistInvariants(loop);
      return loadOneStepEarly(loop);
    }
    if ((loop.getOps<MmaStartOp>().empty() && loop.getOps<MmaOp>().empty()) ||
        !loop.getInductionVar().getType().isInteger(32))
      return;
    // An operand without any K has no element that could be read early.
    auto tiles = loop->getParentOfType<ForTilesOp>();
    if (!getConstantIntValue(loop.getUpperBound()) && tiles &&
        !tiles.getSteps())
      return;
    hoistInvariants(loop);
    // Each tile of a group meets its weights for the first time.
    if (tiles && tiles.getGroups() && tiles.getDealing().isPersistent)
      prefetchScales(loop);
    if (loadsEpilogue)
      loadEpilogueEarly(loop);
    if (int64_t steps = countSteps(loop);
        batches && steps > 0 && !loop->getParentOfType<RolesOp>()) {
      Operation *nest = kernel.getBody().findAncestorOpInRegion(*loop);
      batchThroughRing(loop, steps, nest, /*widens=*/false);
      // Each thread then has a row of sums, and needs all columns' scales.
      if (!loop.getOps<ShareOp>().empty())
        batchThroughRing(loop, steps, nest, /*widens=*/true);
    }
    loadOneStepEarly(loop);
  });
  removeRedundantOps(kernel);
  return success();
}

struct Prefetch : qgemm::impl::PrefetchPassBase<Prefetch> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), prefetch)))
      signalPassFailure();
  }
};

} // namespace
