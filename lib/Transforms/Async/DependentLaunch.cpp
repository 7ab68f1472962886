// Overlaps a kernel with the ones before and after it.
#include "PlannedLaunch.h"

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

/// Starts the first operands on their way to the L2 cache before the wait for
/// the previous kernel. That is right even if that kernel writes them.
static void warmCache(const PlannedLaunch &planned, scf::ForOp steps,
                      int64_t sharers) {
  ImplicitLocOpBuilder b(steps.getLoc(), steps);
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
  if (planned.earlyBytes == 0 || !roles || !steps) {
    AwaitPredecessorOp::create(b);
    StartSuccessorOp::create(b);
    return;
  }
  warmCache(planned, steps, loop.getDealing().sharers);
  for (Region &role : roles.getRoles()) {
    if (role.findAncestorOpInRegion(*steps)) {
      // The successor's first weights then fill the time that memory would
      // idle.
      b.setInsertionPointToEnd(&role.front());
      StartSuccessorOp::create(b);
    } else if (!role.front().empty()) {
      b.setInsertionPointToStart(&role.front());
      AwaitPredecessorOp::create(b);
    }
  }
}
