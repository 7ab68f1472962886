#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "CopiesOut.h"
#include "Rings.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERASYNCPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Lowers the ops that are one instruction, or none.
void lowerSimpleOp(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Location loc = op->getLoc();
  if (isa<TeamOp>(op)) {
    int64_t teams = getRole(b).teams;
    op->replaceAllUsesWith(
        ValueRange{buildTeamNumber(b, loc, teams), buildI32(b, loc, teams)});
  } else if (isa<ElectOp>(op)) {
    op->replaceAllUsesWith(
        NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()));
  } else if (isa<ProxyFenceOp>(op)) {
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        NVVM::SharedSpaceAttr::get(b.getContext(),
                                   NVVM::SharedSpace::shared_cta));
  } else if (isa<AwaitPredecessorOp>(op)) {
    NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
  } else if (isa<StartSuccessorOp>(op)) {
    NVVM::GriddepcontrolOp::create(b,
                                   NVVM::GridDepActionKind::launch_dependents);
  } else if (auto box = dyn_cast<PrefetchBoxOp>(op)) {
    NVVM::CpAsyncBulkTensorPrefetchOp::create(
        b, castToPointer(b, loc, box.getSource()), box.getCoordinates(),
        /*im2colOffsets=*/ValueRange(), NVVM::TMALoadMode::TILE,
        box.getOnce() ? buildEvictFirst(b, loc) : Value());
  } else {
    return;
  }
  op->erase();
}

LogicalResult lowerMmas(gpu::GPUFuncOp kernel) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(kernel);
  if (starts.empty())
    return success();
  MmaAtom atom = starts.front().getAtom();
  for (MmaStartOp op : starts)
    if (op.getAtom() != atom)
      return op.emitOpError("expected the atom of the kernel's other MMAs");
  return atom.lowerAsync(kernel);
}

LogicalResult lowerAsync(gpu::GPUFuncOp kernel, const Chip &chip) {
  kernel.walk([](scf::ForOp loop) {
    if (!loop.getOps<RingAcquireOp>().empty())
      limitUnrolling(loop, 1);
  });
  if (failed(lowerMmas(kernel)) || failed(lowerRings(kernel, chip)) ||
      failed(lowerCopiesOut(kernel)))
    return failure();
  kernel.walk(lowerSimpleOp);
  removeRedundantOps(kernel);
  return success();
}

struct LowerAsync : qgemm::impl::LowerAsyncPassBase<LowerAsync> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto run = [&](gpu::GPUFuncOp kernel) {
      return lowerAsync(kernel, *target);
    };
    if (!target || failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
