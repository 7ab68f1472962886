#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/IR/Matchers.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_STAGESUMSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// More would only let the MMAs run further ahead of slower readers.
constexpr int64_t kMaxStages = 4;

/// Sums that start from zero, and are read once when their MMAs have ended.
struct Sums {
  TmemAllocOp memory;
  /// Their only MMA, or the loop of their MMAs.
  Operation *work = nullptr;
  TmemStoreOp zeros = {};
  TmemLoadOp load = {};
};

bool isZero(Value sums) {
  return matchPattern(sums, m_Zero()) || matchPattern(sums, m_PosZeroFloat());
}

std::optional<Sums> describe(TmemAllocOp memory, scf::ForOp loop) {
  Sums sums = {memory};
  SmallVector<MmaStartOp> starts;
  for (Operation *user : memory->getUsers()) {
    if (auto start = dyn_cast<MmaStartOp>(user))
      starts.push_back(start);
    else if (isa<TmemStoreOp>(user) && !sums.zeros)
      sums.zeros = cast<TmemStoreOp>(user);
    else if (isa<TmemLoadOp>(user) && !sums.load)
      sums.load = cast<TmemLoadOp>(user);
    else
      return std::nullopt;
  }
  if (memory.getStages() || starts.empty() || !sums.load)
    return std::nullopt;
  auto precedes = [](Operation *first, Operation *second) {
    return first->getBlock() == second->getBlock() &&
           first->isBeforeInBlock(second);
  };
  // Without an MMA, a stage would keep its old sums.
  std::optional<APInt> trips = loop.getStaticTripCount();
  if (!sums.zeros && starts.size() == 1 && starts.front().getOverwrite())
    sums.work = starts.front();
  else if (sums.zeros && isZero(sums.zeros.getValue()) &&
           precedes(sums.zeros, loop) && trips && !trips->isZero())
    sums.work = loop;
  if (!sums.work || !precedes(sums.work, sums.load))
    return std::nullopt;
  return sums;
}

/// Adds the ops that compute the tile `scales` from slots and constants alone.
bool collectScaleOps(Value scales, DenseSet<Operation *> &ops) {
  Operation *op = scales.getDefiningOp();
  if (!op || !(isa<GatherOp>(op) || (isPure(op) && op->getNumRegions() == 0)))
    return false;
  return !ops.insert(op).second ||
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return !isa<TensorType>(operand.getType()) ||
                  collectScaleOps(operand, ops);
         });
}

/// The ring from which all `starts` take all their operands and scales, if
/// nothing else reads it and `loop` has them all.
Value findRing(ArrayRef<MmaStartOp> starts, scf::ForOp loop) {
  auto first = MmaStartOp(starts.front()).getLhs().getDefiningOp<RingSlotOp>();
  if (!first)
    return {};
  Value ring = first.getRing();
  DenseSet<Operation *> readers;
  for (MmaStartOp op : starts) {
    readers.insert(op);
    if (op->getParentOp() != loop || !isa<SharedType>(op.getRhs().getType()) ||
        !op.getAccumulator().getDefiningOp<TmemAllocOp>() ||
        !llvm::all_of(op.getScales(), [&](Value scales) {
          return collectScaleOps(scales, readers);
        }))
      return {};
  }
  auto isPrivate = [&](Operation *op) {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return readers.contains(user);
    });
  };
  auto isOwnOrNoTile = [&](Value operand) {
    auto slot = operand.getDefiningOp<RingSlotOp>();
    return !isa<SharedType>(operand.getType()) ||
           (slot && slot.getRing() == ring);
  };
  for (Operation *op : readers)
    if (!isPrivate(op) || !llvm::all_of(op->getOperands(), isOwnOrNoTile))
      return {};
  return llvm::all_of(ring.getUsers(), isPrivate) ? ring : Value();
}

void handOver(Sums sums, int64_t stages, Block &entry) {
  ImplicitLocOpBuilder b(sums.work->getLoc(), sums.work);
  TmemAcquireOp::create(b, sums.memory);
  b.setInsertionPointAfter(sums.work);
  TmemCommitOp::create(b, sums.memory);
  b.setInsertionPoint(sums.load);
  TmemWaitOp::create(b, sums.memory);
  b.setInsertionPointAfter(sums.load);
  TmemReleaseOp::create(b, sums.memory);
  if (sums.zeros)
    sums.zeros.erase();
  sums.memory.setStages(stages);
  sums.memory->moveBefore(&entry, entry.begin());
}

/// Has the MMAs of a step free its slot.
void releaseAfter(ArrayRef<MmaStartOp> starts, Value ring) {
  for (Operation *user : llvm::to_vector(ring.getUsers()))
    if (isa<RingReleaseOp>(user))
      user->erase();
  MmaStartOp last = starts.back();
  ImplicitLocOpBuilder b(last.getLoc(), last->getNextNode());
  auto release = RingReleaseOp::create(b, ring, /*lag=*/0);
  release.setDeferred(true);
  if (last.getScales().empty())
    return;
  // The next step's scales take the place of the previous step's.
  MmaWaitOp::create(b, TypeRange(), ValueRange(), starts.size());
  for (ProxyFenceOp fence :
       llvm::to_vector(last->getBlock()->getOps<ProxyFenceOp>()))
    fence->moveBefore(release);
  release.setSync(true);
}

LogicalResult stageSums(gpu::GPUFuncOp kernel) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(kernel);
  SmallVector<MmaWaitOp> waits = collectOps<MmaWaitOp>(kernel);
  auto loop = starts.empty()
                  ? scf::ForOp()
                  : dyn_cast<scf::ForOp>(starts.front()->getParentOp());
  Value ring = loop ? findRing(starts, loop) : Value();
  constexpr size_t kMaxPending = 7;
  if (!ring || starts.size() > kMaxPending || containsOp<RolesOp>(kernel) ||
      llvm::any_of(waits, [](MmaWaitOp op) { return op.getNumResults() > 0; }))
    return success();
  SmallVector<Sums> all;
  SmallVector<TmemAllocOp> scales;
  int64_t columns = 0, room = TmemType::kColumns;
  for (TmemAllocOp memory : collectOps<TmemAllocOp>(kernel)) {
    if (llvm::any_of(starts, [&](MmaStartOp op) {
          return op.getStaging() == memory.getResult();
        })) {
      scales.push_back(memory);
      room -= memory.getType().getColumns();
      continue;
    }
    std::optional<Sums> sums = describe(memory, loop);
    if (!sums)
      return success();
    all.push_back(*sums);
    columns += memory.getType().getColumns();
  }
  // Sums that are not staged can share their columns.
  if (columns == 0 || columns > room)
    return success();

  Block &entry = kernel.front();
  for (TmemAllocOp memory : scales)
    memory->moveBefore(&entry, entry.begin());
  for (const Sums &sums : llvm::reverse(all))
    handOver(sums, std::min(room / columns, kMaxStages), entry);
  for (MmaWaitOp wait : waits)
    wait.erase();
  releaseAfter(starts, ring);
  removeRedundantOps(kernel);
  return success();
}

struct StageSums : qgemm::impl::StageSumsPassBase<StageSums> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), stageSums)))
      signalPassFailure();
  }
};

} // namespace
