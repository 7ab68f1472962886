#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ASSIGNROLESPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kProducer = 1, kMultiplier = 2;

bool fillsRing(Operation *op) {
  if (auto slot = dyn_cast<RingSlotOp>(op))
    return !slot.getAwaited();
  return isa<RingAcquireOp, CopyOp, CopyBoxOp, CopyElementsOp, RingCommitOp,
             RingDrainOp>(op);
}

/// Whether MMAs alone read the slots of `ring`, and release them.
bool isReleasedByMmas(Value ring) {
  return llvm::any_of(ring.getUsers(), [](Operation *user) {
    auto release = dyn_cast<RingReleaseOp>(user);
    return release && release.getDeferred();
  });
}

/// Given that all the kernel's sums are staged.
bool fillsSums(Operation *op) {
  if (isa<ProxyFenceOp>(op))
    return isa_and_present<RingReleaseOp>(op->getNextNode()) &&
           fillsSums(op->getNextNode());
  if (isa<RingWaitOp, RingSlotOp, RingReleaseOp>(op))
    return isReleasedByMmas(op->getOperand(0));
  return isa<TmemAcquireOp, MmaStartOp, MmaWaitOp, TmemCommitOp>(op);
}

/// Also marks what computes the tiles that `op` takes.
void mark(Operation *op, int64_t role) {
  if (op->hasAttr(kRoleAttr))
    return;
  op->setAttr(kRoleAttr, Builder(op->getContext()).getI64IntegerAttr(role));
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()) && operand.getDefiningOp())
      mark(operand.getDefiningOp(), role);
}

/// What the first role's threads keep, and the others'; empty if all have
/// enough. Registers change hands in groups of four warps.
SmallVector<int64_t> shareRegisters(int64_t warps, int64_t copyWarps,
                                    bool holdsScales) {
  constexpr int64_t kRegistersPerSm = 65536, kMaxRegisters = 255;
  constexpr int64_t kRegistersPerLane = kRegistersPerSm / kWarpSize;
  if (copyWarps % 4 != 0 || warps % 4 != 0 ||
      kRegistersPerLane / (warps + copyWarps) >= kMaxRegisters)
    return {};
  // Three groups that compute need what the producer can spare.
  int64_t copying = warps > 8 ? 32 : holdsScales ? 88 : 40;
  // A block only has what its threads start with.
  int64_t all = warps + copyWarps;
  int64_t pool = all * int64_t(llvm::alignDown(kRegistersPerLane / all, 8));
  auto computing =
      int64_t(llvm::alignDown((pool - copyWarps * copying) / warps, 8));
  return {computing, copying};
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
  auto memories = llvm::to_vector(entry.getOps<TmemAllocOp>());
  bool isStaged = llvm::any_of(
      memories, [](TmemAllocOp op) { return op.getStages().has_value(); });
  bool holdsScales = isStaged && llvm::any_of(collectOps<MmaStartOp>(kernel),
                                              [](MmaStartOp op) {
                                                return !op.getScales().empty();
                                              });
  if (isStaged)
    warps.push_back(1);
  auto working = int64_t(warps.size()) - 1;
  if (copyWarps > working)
    warps.push_back(copyWarps - working);
  SmallVector<int64_t> registers =
      shareRegisters(warps.front(), std::max(copyWarps, working), holdsScales);
  if (!registers.empty())
    registers.resize(warps.size(), registers.back());
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &entry);
  auto roles = RolesOp::create(
      b, warps, registers.empty() ? nullptr : b.getDenseI64ArrayAttr(registers),
      warps.size());
  for (RingCreateOp ring : rings)
    ring->moveBefore(roles);
  for (TmemAllocOp memory : memories)
    memory->moveBefore(roles);
  for (Region &role : roles.getRoles())
    role.emplaceBlock();
  Block &first = roles.getRoles().front().front();
  first.getOperations().splice(first.end(), entry.getOperations(),
                               std::next(roles->getIterator()),
                               entry.getTerminator()->getIterator());
  first.walk([&](Operation *op) {
    if (fillsRing(op))
      mark(op, kProducer);
    else if (isStaged && fillsSums(op))
      mark(op, kMultiplier);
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
