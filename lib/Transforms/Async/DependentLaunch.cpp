// Overlaps a kernel with the ones before and after it.
#include "PlannedLaunch.h"

#include "qgemm/Dialect/Atoms.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether few rows make each weight's one trip from memory the limit.
static bool streamsWeights(ScheduleAttr schedule) {
  return schedule.getBand() == 1 && !schedule.isPersistent() &&
         schedule.getRows() <= kFewRowsOfTile;
}

/// Enough to keep memory busy between two kernels. More would push each other
/// out of the cache.
static int64_t countEarlySteps(const PlannedLaunch &planned) {
  int64_t bytesPerSm = streamsWeights(planned.schedule) ? 32 << 10 : 64 << 10;
  int64_t bytes = 0;
  for (CopyBoxOp copy : planned.weightCopies) {
    SharedType tile = copy.getRing().getType().getTiles()[copy.getTile()];
    bytes += tile.getRows() * tile.getPanelBytes();
  }
  return llvm::divideCeilSigned(
      bytesPerSm, bytes * std::max<int64_t>(planned.schedule.getBlocks(), 1));
}

/// Starts the first operands on their way to the L2 cache before the wait for
/// the previous kernel. That is right even if that kernel writes them.
static void warmCache(const PlannedLaunch &planned, scf::ForOp steps) {
  ImplicitLocOpBuilder b(steps.getLoc(), steps);
  Value end = arith::MinSIOp::create(
      b, steps.getUpperBound(),
      arith::AddIOp::create(b, steps.getLowerBound(),
                            buildI32(b, b.getLoc(), countEarlySteps(planned))));
  Value isFirstTile = arith::CmpIOp::create(
      b, arith::CmpIPredicate::ult, NVVM::BlockIdXOp::create(b, b.getI32Type()),
      buildI32(b, b.getLoc(), planned.schedule.countSplits()));
  auto elected = scf::IfOp::create(
      b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()));
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);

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
    NVVM::CpAsyncBulkTensorPrefetchOp::create(
        b, castToPointer(b, b.getLoc(), copy.getSource()),
        llvm::map_to_vector(
            copy.getCoordinates(),
            [&](Value at) { return mapping.lookupOrDefault(at); }),
        /*im2colOffsets=*/ValueRange(), NVVM::TMALoadMode::TILE,
        copy.getOnce() ? buildEvictFirst(b, b.getLoc()) : Value());
  }
}

void qgemm::overlapWithNeighbours(PlannedLaunch &planned, ForTilesOp loop) {
  OpBuilder builder(planned.kernel.getBody().findAncestorOpInRegion(*loop));
  const TensorAtom *atom =
      findTensorAtom(planned.schedule.getAtom().value_or(Atom::Fma));
  auto roles = loop->getParentOfType<RolesOp>();
  auto steps =
      planned.weightCopies.empty()
          ? scf::ForOp()
          : dyn_cast<scf::ForOp>(planned.weightCopies.front()->getParentOp());
  planned.launch.setDependent(true);
  if (atom && atom->decodes() && roles && steps && !loop.getGroups()) {
    for (CopyBoxOp copy : planned.weightCopies)
      copy.setOnce(streamsWeights(planned.schedule));
    warmCache(planned, steps);
    builder.setInsertionPointToStart(&roles.getCompute().front());
    NVVM::GriddepcontrolOp::create(builder, planned.kernel.getLoc(),
                                   NVVM::GridDepActionKind::wait);
    // The successor's first weights then fill the time that memory would
    // idle.
    builder.setInsertionPointToEnd(&roles.getCopy().front());
    NVVM::GriddepcontrolOp::create(builder, planned.kernel.getLoc(),
                                   NVVM::GridDepActionKind::launch_dependents);
    return;
  }
  for (auto action : {NVVM::GridDepActionKind::wait,
                      NVVM::GridDepActionKind::launch_dependents})
    NVVM::GriddepcontrolOp::create(builder, planned.kernel.getLoc(), action);
}
