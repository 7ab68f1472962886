#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ASSIGNROLESPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kProducer = 1;

bool fillsRing(Operation *op) {
  if (auto slot = dyn_cast<RingSlotOp>(op))
    return !slot.getAwaited();
  return isa<RingAcquireOp, CopyOp, CopyBoxOp, CopyElementsOp, RingCommitOp,
             RingDrainOp>(op);
}

/// What each role's threads keep; empty if all have enough as they are.
/// Registers change hands in groups of four warps.
SmallVector<int64_t> shareRegisters(int64_t warps, int64_t copyWarps) {
  constexpr int64_t kRegistersPerSm = 65536, kMaxRegisters = 255;
  constexpr int64_t kRegistersPerLane = kRegistersPerSm / kWarpSize;
  if (copyWarps % 4 != 0 || warps % 4 != 0 ||
      kRegistersPerLane / (warps + copyWarps) >= kMaxRegisters)
    return {};
  // Three groups that compute need what the producer can spare.
  int64_t copying = warps > 8 ? 32 : 40;
  auto computing = int64_t(
      llvm::alignDown((kRegistersPerLane - copyWarps * copying) / warps, 8));
  return {computing, copying, copying};
}

LogicalResult assignRoles(gpu::GPUFuncOp kernel) {
  int64_t copyWarps = takeDecision(kernel, Decision::CopyWarps);
  Block &entry = kernel.front();
  auto rings = llvm::to_vector(entry.getOps<RingCreateOp>());
  llvm::erase_if(rings, [](RingCreateOp ring) {
    return ring.getFiller() != Filler::Engine;
  });
  if (rings.empty() || !entry.getOps<RolesOp>().empty())
    return success();

  SmallVector<int64_t> warps = {WarpRole::of(&kernel.getBody()).warps, 1};
  if (copyWarps > 1)
    warps.push_back(copyWarps - 1);
  SmallVector<int64_t> registers = shareRegisters(warps.front(), copyWarps);
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &entry);
  auto roles = RolesOp::create(
      b, warps, registers.empty() ? nullptr : b.getDenseI64ArrayAttr(registers),
      warps.size());
  for (RingCreateOp ring : rings)
    ring->moveBefore(roles);
  for (Region &role : roles.getRoles())
    role.emplaceBlock();
  Block &first = roles.getRoles().front().front();
  first.getOperations().splice(first.end(), entry.getOperations(),
                               std::next(roles->getIterator()),
                               entry.getTerminator()->getIterator());
  first.walk([&](Operation *op) {
    if (fillsRing(op))
      op->setAttr(kRoleAttr, b.getI64IntegerAttr(kProducer));
  });
  return success();
}

struct AssignRoles : qgemm::impl::AssignRolesPassBase<AssignRoles> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), assignRoles)))
      signalPassFailure();
  }
};

} // namespace
