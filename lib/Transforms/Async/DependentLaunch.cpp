// Overlaps a kernel with the ones before and after it.
#include "PlannedLaunch.h"

#include "qgemm/Analysis/IndexMath.h"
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

/// Whether blocks can find their tiles before the wait.
static bool knowsTiles(PlannedLaunch &planned, ForTilesOp loop) {
  if (!loop.getGroups())
    return true;
  Value groups = planned.getParameter(loop.getGroups());
  auto buffer = groups ? groups.getDefiningOp<PlanBufferOp>() : nullptr;
  return buffer && buffer.getRole() == Role::Argument &&
         followsOwnLaunch(planned.launch);
}

/// Enters a branch that only a block's first tile takes.
static void enterFirstTile(ImplicitLocOpBuilder &b) {
  Value tiles = buildVariable(b, b.getLoc(), 0);
  Value earlier = LLVM::LoadOp::create(b, b.getI32Type(), tiles);
  LLVM::StoreOp::create(b, buildI32(b, b.getLoc(), 1), tiles);
  enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, earlier,
                                   buildI32(b, b.getLoc(), 0)));
}

/// Starts the first operands on their way to the L2 cache before the wait for
/// the previous kernel. That is right even if that kernel writes them.
static void warmCache(const PlannedLaunch &planned, scf::ForOp steps,
                      int64_t sharers) {
  ImplicitLocOpBuilder b(steps.getLoc(), steps);
  if (steps->getParentOfType<ForTilesOp>().getGroups())
    enterFirstTile(b);
  Value end = arith::MinSIOp::create(
      b, steps.getUpperBound(),
      arith::AddIOp::create(b, steps.getLowerBound(),
                            buildI32(b, b.getLoc(), countEarlySteps(planned))));
  Value block = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  Value isFirstTile = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, block,
                                            buildI32(b, b.getLoc(), sharers));
  auto elected = scf::IfOp::create(b, ElectOp::create(b, b.getI1Type()));
  AwaitPredecessorOp::create(b);

  b.setInsertionPoint(elected.thenYield());
  auto early =
      scf::ForOp::create(b, steps.getLowerBound(), end, steps.getStep());
  limitUnrolling(early, 1);
  b.setInsertionPointToStart(early.getBody());
  IRMapping mapping;
  mapping.map(steps.getInductionVar(), early.getInductionVar());
  for (Operation &op : *steps.getBody()) {
    auto copy = dyn_cast<CopyBoxOp>(op);
    if (isScalarArithmetic(&op))
      b.clone(op, mapping);
    if (!copy)
      continue;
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
  if (planned.earlyBytes == 0 || !roles || !steps ||
      !knowsTiles(planned, loop)) {
    AwaitPredecessorOp::create(b);
    StartSuccessorOp::create(b);
    return;
  }
  if (loop.getGroups())
    roles.walk(
        [&](ForTilesOp op) { op->setAttr(kEarlyAttr, b.getUnitAttr()); });
  warmCache(planned, steps, loop.getDealing().sharers);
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
      b.setInsertionPointToStart(&role.front());
      AwaitPredecessorOp::create(b);
    }
  }
}
