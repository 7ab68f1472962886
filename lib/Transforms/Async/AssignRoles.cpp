#include "PlannedLaunch.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include <numeric>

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
             RingDrainOp, PrefetchRowsOp>(op);
}

/// Whether `op` is for a ring whose copies wait for their loads.
bool widens(Operation *op) {
  if (auto copy = dyn_cast<CopyElementsOp>(op))
    op = copy.getTile().getDefiningOp<RingSlotOp>();
  if (!isa_and_present<RingAcquireOp, RingSlotOp, RingCommitOp>(op))
    return false;
  return llvm::any_of(op->getOperand(0).getUsers(), [](Operation *user) {
    auto commit = dyn_cast<RingCommitOp>(user);
    return commit && commit.getStored();
  });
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
    return isa_and_present<RingReleaseOp, MmaStartOp>(op->getNextNode()) &&
           fillsSums(op->getNextNode());
  if (isa<RingWaitOp, RingSlotOp, RingReleaseOp>(op))
    return isReleasedByMmas(op->getOperand(0));
  return isa<TmemAcquireOp, ShareOp, MmaStartOp, MmaWaitOp, TmemCommitOp>(op);
}

/// Also marks what computes the tiles that `op` takes. All roles have
/// constants.
void mark(Operation *op, int64_t role) {
  if (!op || op->hasAttr(kRoleAttr) || isa<arith::ConstantOp>(op))
    return;
  op->setAttr(kRoleAttr, Builder(op->getContext()).getI64IntegerAttr(role));
  for (Value operand : op->getOperands()) {
    if (!isa<TensorType>(operand.getType()))
      continue;
    mark(operand.getDefiningOp(), role);
    auto carried = dyn_cast<BlockArgument>(operand);
    if (auto loop = dyn_cast_if_present<scf::ForOp>(
            carried ? carried.getOwner()->getParentOp() : nullptr))
      for (OpOperand *use : {loop.getTiedLoopInit(carried),
                             loop.getTiedLoopYieldedValue(carried)})
        mark(use->get().getDefiningOp(), role);
  }
}

/// What the threads of the first role keep, those that copy, and any that
/// decode; empty if all have enough. Registers change hands in groups of four
/// warps.
SmallVector<int64_t> shareRegisters(int64_t warps, int64_t copyWarps,
                                    int64_t decodingWarps, bool holdsScales) {
  constexpr int64_t kRegistersPerSm = 65536, kMaxRegisters = 255;
  constexpr int64_t kRegistersPerLane = kRegistersPerSm / kWarpSize;
  int64_t all = warps + copyWarps + decodingWarps;
  if (copyWarps % 4 != 0 || warps % 4 != 0 ||
      kRegistersPerLane / all >= kMaxRegisters || (decodingWarps && warps > 8))
    return {};
  // Three groups that compute need what the producer can spare.
  int64_t copying = warps > 8 ? 32 : holdsScales ? 88 : 40;
  // A block only has what its threads start with.
  int64_t pool = all * int64_t(llvm::alignDown(kRegistersPerLane / all, 8)) -
                 copyWarps * copying;
  auto computing = int64_t(llvm::alignDown(pool / (warps + decodingWarps), 8));
  if (!decodingWarps)
    return {computing, copying};
  computing = std::max(computing, kRegistersBesideDecoding);
  return {computing, copying, (pool - warps * computing) / decodingWarps};
}

/// The copies of sorted rows that would hold up those of the copy engine.
SmallVector<CopyOp> findLongGathers(gpu::GPUFuncOp kernel) {
  constexpr int64_t kFewRows = 16;
  return llvm::filter_to_vector(collectOps<CopyOp>(kernel), [](CopyOp op) {
    auto isBox = [](Operation *user) {
      return isa<CopyOp>(user) && !SortedRows(cast<CopyOp>(user));
    };
    return SortedRows(op) && llvm::any_of(op.getRing().getUsers(), isBox) &&
           op.getRing().getType().getTiles()[op.getTile()].getRows() > kFewRows;
  });
}

/// That role acquires and commits each of their slots too.
void markGathers(ArrayRef<CopyOp> gathers, int64_t role) {
  SetVector<Value> rings;
  for (CopyOp op : gathers) {
    mark(op, role);
    rings.insert(op.getRing());
  }
  for (Value ring : rings)
    for (Operation *user : llvm::to_vector(ring.getUsers()))
      if (isa<RingAcquireOp, RingCommitOp>(user))
        mark(OpBuilder(user).clone(*user), role);
}

/// All roles need the groups, so a prologue that computes those comes before
/// them, up to its barrier. Without one, that is `otherwise`.
Operation *findLastCommonOp(Block &entry, Operation *otherwise) {
  Operation *last = otherwise;
  for (ForTilesOp tiles : entry.getOps<ForTilesOp>()) {
    Value groups = tiles.getGroups();
    if (!groups || !groups.getDefiningOp<LocalBufferOp>())
      continue;
    last = groups.getDefiningOp();
    for (Operation *user : groups.getUsers())
      if (Operation *writer = entry.findAncestorOpInBlock(*user);
          isa<StoreOp>(user) && writer->isBeforeInBlock(tiles) &&
          isa<qgemm::BarrierOp>(writer->getNextNode()))
        last = writer->getNextNode();
  }
  return last;
}

/// Where a step has few weights, one warp takes longer to start its copies than
/// memory to bring them, so warps take turns as the teams do. With more
/// weights, that only delays the first slot.
int64_t countProducers(gpu::GPUFuncOp kernel, int64_t copyWarps) {
  constexpr int64_t kMostWeightBytes = 7 << 10;
  int64_t bytes = 0;
  for (CopyOp copy : collectOps<CopyOp>(kernel)) {
    if (SortedRows(copy))
      return 1;
    if (copiesWeights(copy))
      bytes += copy.getRing().getType().getTiles()[copy.getTile()].getBytes();
  }
  if (bytes > kMostWeightBytes || containsOp<CopyElementsOp>(kernel) ||
      !llvm::hasSingleElement(kernel.front().getOps<RingCreateOp>()))
    return 1;
  return std::gcd(copyWarps, WarpRole::of(&kernel.getBody()).teams);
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

  WarpRole computing = WarpRole::of(&kernel.getBody());
  int64_t producers = countProducers(kernel, copyWarps);
  // Teams have few sums, and need no registers of idle warps.
  if (computing.teams > 1)
    copyWarps = 1;
  SmallVector<int64_t> warps = {computing.warps, producers};
  auto memories = llvm::to_vector(entry.getOps<TmemAllocOp>());
  bool isStaged = llvm::any_of(
      memories, [](TmemAllocOp op) { return op.getStages().has_value(); });
  bool decodes = isStaged && containsOp<ShareOp>(kernel);
  bool holdsScales =
      isStaged && !decodes &&
      llvm::any_of(collectOps<MmaStartOp>(kernel),
                   [](MmaStartOp op) { return !op.getScales().empty(); });
  auto addRole = [&](int64_t count) {
    warps.push_back(count);
    return int64_t(warps.size()) - 1;
  };
  int64_t multiplier = isStaged && !decodes ? addRole(1) : 0;
  int64_t widener = llvm::any_of(collectOps<RingCommitOp>(kernel), widens)
                        ? addRole(1)
                        : kProducer;
  auto working = int64_t(warps.size()) - 1;
  // Those that decode are a group of their own.
  copyWarps = std::max(decodes ? kDecodingWarps : copyWarps, working);
  if (copyWarps > working)
    markGathers(findLongGathers(kernel), addRole(copyWarps - working));
  SmallVector<int64_t> shares = shareRegisters(
      warps.front(), copyWarps, decodes ? kDecodingWarps : 0, holdsScales);
  if (decodes)
    multiplier = addRole(kDecodingWarps);
  SmallVector<int64_t> registers;
  if (!shares.empty()) {
    registers.assign(warps.size(), shares[1]);
    registers.front() = shares.front();
    registers.back() = shares.back();
  }
  // Rings come first, since setting them up needs nothing from memory.
  for (RingCreateOp ring : llvm::reverse(rings))
    ring->moveBefore(&entry, entry.begin());
  ImplicitLocOpBuilder b(kernel.getLoc(),
                         findLastCommonOp(entry, rings.back())->getNextNode());
  auto roles = RolesOp::create(
      b, warps, registers.empty() ? nullptr : b.getDenseI64ArrayAttr(registers),
      warps.size());
  if (producers > 1)
    roles->setAttr(kTeamsAttr, b.getDenseI64ArrayAttr(producers));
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
      mark(op, widens(op) ? widener : kProducer);
    else if (isStaged && fillsSums(op))
      mark(op, multiplier);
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
