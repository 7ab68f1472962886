// Overlaps a kernel with the ones before and after it.
#include "PlannedLaunch.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Chain.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Utils/Scalars.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

static int64_t countEarlySteps(const PlannedLaunch &planned) {
  int64_t bytes = 0;
  for (CopyBoxOp copy : planned.weightCopies) {
    SharedType tile = copy.getRing().getType().getTiles()[copy.getTile()];
    bytes += tile.getRows() * tile.getPanelBytes();
  }
  return llvm::divideCeilSigned(planned.earlyBytes, bytes);
}

/// Whether another launch of the same call runs before this one, whenever it
/// has rows. That one starts its successor only after its own wait, so whatever
/// wrote the arguments has ended.
static bool followsOwnLaunch(PlanLaunchOp launch) {
  auto plan = launch->getParentOfType<PlanOp>();
  if (!launch.getDomain() ||
      llvm::any_of(plan.getOps<PlanBufferOp>(),
                   [](PlanBufferOp op) { return op.getInPlace().has_value(); }))
    return false;
  auto getUnit = [](AffineExpr rows) {
    auto product = dyn_cast<AffineBinaryOpExpr>(rows);
    return rows.getKind() == AffineExprKind::Mul &&
                   getConstant(product.getRHS()) > 0
               ? product.getLHS()
               : rows;
  };
  AffineExpr rows = getUnit(launch.getDomain()->getResult(0));
  return llvm::any_of(plan.getOps<PlanLaunchOp>(), [&](PlanLaunchOp other) {
    std::optional<AffineMap> domain = other.getDomain();
    return other->isBeforeInBlock(launch) && domain &&
           other.getWhen() == launch.getWhen() &&
           other.getMultiples() == launch.getMultiples() &&
           other.getRagged() == launch.getRagged() &&
           getConstant(domain->getResult(1)) > 0 &&
           (getConstant(domain->getResult(0)) > 0 ||
            getUnit(domain->getResult(0)) == rows);
  });
}

/// Whether the block comes here for the first time.
static Value buildIsFirstTile(ImplicitLocOpBuilder &b) {
  Value tiles = buildVariable(b, b.getLoc(), 0);
  Value earlier = LLVM::LoadOp::create(b, b.getI32Type(), tiles);
  LLVM::StoreOp::create(b, buildI32(b, b.getLoc(), 1), tiles);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, earlier,
                               buildI32(b, b.getLoc(), 0));
}

/// The plan's buffer behind a kernel's buffer or tensor map, if any.
static PlanBufferOp findBuffer(PlannedLaunch &planned, Value source) {
  Value parameter = planned.getParameter(source);
  if (!parameter)
    return {};
  if (auto map = parameter.getDefiningOp<PlanTensorMapOp>())
    parameter = map.getBuffer();
  return parameter.getDefiningOp<PlanBufferOp>();
}

/// Whether the user lets it be read before the wait.
static bool isSettled(PlannedLaunch &planned, Value source) {
  PlanBufferOp buffer = findBuffer(planned, source);
  return buffer && buffer->hasAttr(kSettledAttrName);
}

/// Whether no kernel that still runs before the wait can write it.
static bool isOutOfReach(PlannedLaunch &planned, Value source) {
  PlanBufferOp buffer = findBuffer(planned, source);
  return buffer && buffer.getRole() == Role::Argument &&
         followsOwnLaunch(planned.launch);
}

/// The copies of settled weights, if `steps` alone fills their ring, a slot in
/// each step.
static SmallVector<CopyBoxOp> findSettledCopies(PlannedLaunch &planned,
                                                scf::ForOp steps) {
  Value ring = planned.weightCopies.front().getRing();
  auto commits = llvm::filter_to_vector(ring.getUsers(), [&](Operation *user) {
    return isa<RingCommitOp>(user) &&
           WarpRole::of(user).number == WarpRole::of(steps).number;
  });
  if (commits.size() != 1 || commits.front()->getParentOp() != steps ||
      steps.getNumResults() != 0)
    return {};
  bool hasGroups = bool(steps->getParentOfType<ForTilesOp>().getGroups());
  return llvm::filter_to_vector(planned.weightCopies, [&](CopyBoxOp copy) {
    return copy->getParentOp() == steps && copy.getRing() == ring &&
           !copy.getMissing() &&
           (hasGroups ? isOutOfReach : isSettled)(planned, copy.getSource());
  });
}

/// Where the first `count` steps end, or all if they are fewer.
static Value buildEnd(ImplicitLocOpBuilder &b, scf::ForOp steps,
                      int64_t count) {
  // Each warp that copies has its share of them.
  int64_t own = std::max<int64_t>(count / WarpRole::of(steps).teams, 1);
  Value span =
      arith::MulIOp::create(b, steps.getStep(), buildI32(b, b.getLoc(), own));
  return arith::MinSIOp::create(
      b, steps.getUpperBound(),
      arith::AddIOp::create(b, steps.getLowerBound(), span));
}

/// A loop over the steps before `end`, in which `replace` stands for each copy.
static void repeatSteps(ImplicitLocOpBuilder &b, scf::ForOp steps, Value end,
                        function_ref<void(CopyBoxOp, IRMapping &)> replace) {
  auto early =
      scf::ForOp::create(b, steps.getLowerBound(), end, steps.getStep());
  limitUnrolling(early, 1);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(early.getBody());
  IRMapping mapping;
  mapping.map(steps.getInductionVar(), early.getInductionVar());
  for (Operation &op : *steps.getBody()) {
    if (isScalarArithmetic(&op))
      b.clone(op, mapping);
    if (auto copy = dyn_cast<CopyBoxOp>(op))
      replace(copy, mapping);
  }
}

/// Starts `copies` for the first steps, and then waits for the predecessor.
/// Those steps get a loop of their own, as a branch would slow down all others.
static void fillRing(const PlannedLaunch &planned, scf::ForOp steps,
                     ArrayRef<CopyBoxOp> copies) {
  ImplicitLocOpBuilder b(steps.getLoc(), steps);
  CopyBoxOp first = copies.front();
  auto depth =
      int64_t(first.getRing().getDefiningOp<RingCreateOp>().getDepth());
  bool hasGroups = bool(steps->getParentOfType<ForTilesOp>().getGroups());
  // The rows queue up behind these weights, and no step starts without them.
  Value end =
      buildEnd(b, steps,
               std::min(depth, llvm::divideCeilSigned(countEarlySteps(planned),
                                                      hasGroups ? 1 : 2)));
  // A block finds its ring in use from its second tile on.
  if (hasGroups)
    end = arith::SelectOp::create(b, buildIsFirstTile(b), end,
                                  steps.getLowerBound());
  repeatSteps(b, steps, end, [&](CopyBoxOp copy, IRMapping &mapping) {
    if (llvm::is_contained(copies, copy))
      b.clone(*copy, mapping)->setAttr(kAheadAttrName, b.getUnitAttr());
  });
  AwaitPredecessorOp::create(b);
  IRMapping mapping;
  cast<scf::ForOp>(b.clone(*steps, mapping)).setUpperBound(end);
  for (CopyBoxOp copy : copies)
    mapping.lookup(copy.getOperation())->erase();
  steps.setLowerBound(end);
}

/// Starts the first operands on their way to the L2 cache before the wait for
/// the previous kernel. That is right even if that kernel writes them.
static void warmCache(const PlannedLaunch &planned, scf::ForOp steps,
                      int64_t sharers) {
  ImplicitLocOpBuilder b(steps.getLoc(), steps);
  if (steps->getParentOfType<ForTilesOp>().getGroups())
    enterIf(b, buildIsFirstTile(b));
  Value end = buildEnd(b, steps, countEarlySteps(planned));
  Value block = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  Value isFirstTile = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, block,
                                            buildI32(b, b.getLoc(), sharers));
  auto elected = scf::IfOp::create(b, ElectOp::create(b, b.getI1Type()));
  AwaitPredecessorOp::create(b);
  b.setInsertionPoint(elected.thenYield());
  auto prefetch = [&](CopyBoxOp copy, IRMapping &mapping) {
    // All blocks read the same rows, and would queue up for them.
    OpBuilder::InsertionGuard guard(b);
    if (!llvm::is_contained(planned.weightCopies, copy))
      b.setInsertionPoint(scf::IfOp::create(b, isFirstTile).thenYield());
    PrefetchBoxOp::create(
        b, copy.getSource(),
        llvm::map_to_vector(
            copy.getCoordinates(),
            [&](Value at) { return mapping.lookupOrDefault(at); }),
        copy.getOnce());
  };
  repeatSteps(b, steps, end, prefetch);
}

/// Moves in front of `await` the settled loads of its block that need no other
/// load, such as the first step's scales.
static void hoistSettledLoads(PlannedLaunch &planned, Operation *await) {
  for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
           std::next(await->getIterator()), await->getBlock()->end()))) {
    auto load = dyn_cast<LoadOp>(op);
    if ((load ? isSettled(planned, load.getBuffer())
              : isScalarArithmetic(&op) || isa<TeamOp, LocalBufferOp>(op)) &&
        llvm::none_of(op.getOperands(), [&](Value operand) {
          Operation *source = operand.getDefiningOp();
          return source && source->getBlock() == op.getBlock() &&
                 await->isBeforeInBlock(source);
        }))
      op.moveBefore(await);
  }
}

/// Makes a role wait for the predecessor as late as it may.
static void awaitInRole(PlannedLaunch &planned, Block &role) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(planned.kernel.getLoc(), &role);
  Operation *await = AwaitPredecessorOp::create(b);
  auto loadsSettled = [&](Operation *outer) {
    return llvm::any_of(collectOps<LoadOp>(outer), [&](LoadOp op) {
      return isSettled(planned, op.getBuffer());
    });
  };
  if (!loadsSettled(role.getParentOp()))
    return;
  while (true) {
    hoistSettledLoads(planned, await);
    Operation *next = await->getNextNode();
    // Groups are read to find a tile, and what follows the tiles must wait even
    // in a block that has none.
    auto tiles = dyn_cast_if_present<ForTilesOp>(next);
    if (!isa_and_present<ForTilesOp, PrologueOp>(next) || !loadsSettled(next) ||
        (tiles && (tiles.getGroups() || next->getNextNode())))
      return;
    Block &body = next->getRegion(0).front();
    await->moveBefore(&body, body.begin());
  }
}

void qgemm::overlapWithNeighbours(PlannedLaunch &planned, ForTilesOp loop) {
  ImplicitLocOpBuilder b(
      planned.kernel.getLoc(),
      planned.kernel.getBody().findAncestorOpInRegion(*loop));
  auto roles = loop->getParentOfType<RolesOp>();
  auto steps =
      planned.weightCopies.empty()
          ? scf::ForOp()
          : dyn_cast<scf::ForOp>(planned.weightCopies.front()->getParentOp());
  planned.launch.setDependent(true);
  for (CopyBoxOp copy : planned.weightCopies)
    copy.setOnce(planned.evictsFirst);
  // The successor starts only after a wait. So nothing older than a kernel's
  // predecessor still runs, which callers rely on when they declare weights.
  if (planned.earlyBytes == 0 || !roles || !steps ||
      (loop.getGroups() && !isOutOfReach(planned, loop.getGroups()))) {
    if (auto first = planned.kernel.front().getOps<PrologueOp>();
        !first.empty() &&
        (*first.begin())->isBeforeInBlock(&*b.getInsertionPoint()))
      b.setInsertionPoint(*first.begin());
    AwaitPredecessorOp::create(b);
    StartSuccessorOp::create(b);
    return;
  }
  if (loop.getGroups())
    roles.walk(
        [&](ForTilesOp op) { op->setAttr(kEarlyAttr, b.getUnitAttr()); });
  SmallVector<CopyBoxOp> settled = findSettledCopies(planned, steps);
  if (settled.empty() || (loop.getGroups() ? loop.getDealing().multicast > 1
                                           : loop.getDealing().isPersistent))
    warmCache(planned, steps, loop.getDealing().sharers);
  else
    fillRing(planned, steps, settled);
  for (Region &role : roles.getRoles()) {
    if (role.findAncestorOpInRegion(*steps)) {
      // The successor's first weights then fill the time that memory would
      // idle.
      b.setInsertionPointToEnd(&role.front());
      // Groups may leave a block without tiles, and so without that wait.
      if (loop.getGroups())
        AwaitPredecessorOp::create(b);
      StartSuccessorOp::create(b);
    } else if (!role.front().empty()) {
      awaitInRole(planned, role.front());
    }
  }
}
