#include "IdleWarps.h"

#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Emission/Threads.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

static bool passesSlots(Operation *op) {
  return isa<RingPeekOp, RingWaitOp, RingReleaseOp>(op);
}

/// The sets of warps that each have the rows of one MMA; 0 if that is not how
/// they divide the tile.
static int64_t countSets(ForTilesOp tiles) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(tiles);
  if (starts.empty())
    return 0;
  MmaAtom atom = starts.front().getAtom();
  int64_t warps = WarpRole::of(tiles).warps;
  if (!atom.readsShared(1) || atom.getSumStorage() != Storage::Registers)
    return 0;
  LayoutAttr sums =
      atom.getSumLayout({tiles.getPartShape(), warps, SharedType::kPlainRun});
  if (!sums || sums.getRows().empty())
    return 0;
  LayoutDigit top = sums.getRows().front();
  return top.owner == Owner::Warp && top.extent == warps
             ? tiles.getShape()[0] / atom.getUnit()[0]
             : 0;
}

static bool warpsMeet(ForTilesOp tiles) {
  return tiles.getTurns() > 1 || tiles.getDealing().scope ||
         tiles
             .walk([](Operation *op) {
               return isa<NVVM::BarrierOp, NVVM::Barrier0Op,
                          NVVM::ClusterArriveOp, ScratchOp>(op)
                          ? WalkResult::interrupt()
                          : WalkResult::advance();
             })
             .wasInterrupted();
}

/// Copies the ops of `block` that pass on slots, with their loops and branches.
/// Fails if those depend on more than scalar arithmetic.
static LogicalResult copySlots(ImplicitLocOpBuilder &b, Block &block,
                               ForTilesOp tiles, IRMapping &copies) {
  auto isKnown = [&](Value value) {
    return copies.contains(value) ||
           llvm::is_contained(tiles.getBody()->getArguments(), value) ||
           !tiles->isAncestor(value.getParentBlock()->getParentOp());
  };
  for (Operation &op : block) {
    auto loop = dyn_cast<scf::ForOp>(op);
    auto branch = dyn_cast<scf::IfOp>(op);
    bool areKnown = llvm::all_of(
        op.getOperands().take_front(loop ? loop.getNumControlOperands()
                                         : op.getNumOperands()),
        isKnown);
    if (areKnown && (passesSlots(&op) || isScalarArithmetic(&op))) {
      b.clone(op, copies);
      continue;
    }
    if (!op.walk([](Operation *inner) {
             return passesSlots(inner) ? WalkResult::interrupt()
                                       : WalkResult::advance();
           }).wasInterrupted())
      continue;
    if (!areKnown || !(loop || branch))
      return failure();
    auto find = [&](Value value) { return copies.lookupOrDefault(value); };
    Operation *copy = nullptr;
    if (loop) {
      auto steps =
          scf::ForOp::create(b, find(loop.getLowerBound()),
                             find(loop.getUpperBound()), find(loop.getStep()));
      limitUnrolling(steps, 1);
      copies.map(loop.getInductionVar(), steps.getInductionVar());
      copy = steps;
    } else {
      copy =
          scf::IfOp::create(b, find(branch.getCondition()),
                            /*withElseRegion=*/branch.elseBlock() != nullptr);
    }
    OpBuilder::InsertionGuard guard(b);
    for (auto [from, to] : llvm::zip(op.getRegions(), copy->getRegions())) {
      if (from.empty())
        continue;
      b.setInsertionPointToStart(&to.front());
      if (failed(copySlots(b, from.front(), tiles, copies)))
        return failure();
    }
  }
  return success();
}

LogicalResult qgemm::restIdleWarps(ForTilesOp tiles) {
  int64_t sets = tiles.getGroups() ? countSets(tiles) : 0;
  // Rows that pad a group have zeros to store.
  auto grouped = dyn_cast<GroupedAttr>(tiles.getDistribution());
  if (sets < 2 || (grouped && grouped.getPadding() > 1) || warpsMeet(tiles))
    return failure();
  Block *body = tiles.getBody(), passing;
  ImplicitLocOpBuilder b(tiles.getLoc(), tiles.getContext());
  b.setInsertionPointToStart(&passing);
  IRMapping copies;
  if (failed(copySlots(b, *body, tiles, copies))) {
    passing.dropAllReferences();
    return failure();
  }

  Operation *first = &body->front();
  b.setInsertionPointToStart(body);
  int64_t warps = WarpRole::of(tiles).warps / sets;
  AffineExpr warp, row;
  bindDims(b.getContext(), warp, row);
  Value own = buildAffineI32(
      b, b.getLoc(), warp.floorDiv(warps) * (tiles.getShape()[0] / sets) + row,
      {buildUniformWarpNumber(b, b.getLoc()), body->getArgument(0)}, {});
  auto branch =
      scf::IfOp::create(b,
                        arith::CmpIOp::create(b, arith::CmpIPredicate::slt, own,
                                              body->getArgument(3)),
                        /*withElseRegion=*/true);
  Block *busy = branch.thenBlock(), *idle = branch.elseBlock();
  busy->getOperations().splice(busy->begin(), body->getOperations(),
                               first->getIterator(), body->end());
  idle->getOperations().splice(idle->begin(), passing.getOperations());
  return success();
}
