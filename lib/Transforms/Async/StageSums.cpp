#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/GraphOps.h"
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

bool decodes(MmaStartOp op) { return op.getRhs().getDefiningOp<ShareOp>(); }

/// The MMAs of a loop, and the ops that compute their scales and weights.
class Multiplier {
public:
  explicit Multiplier(scf::ForOp loop) : loop(loop) {}

  /// The ring from which all `starts` take their operands and scales, if
  /// nothing else reads it or what comes from it, and the loop has them all.
  Value findRing(ArrayRef<MmaStartOp> starts) {
    auto first =
        MmaStartOp(starts.front()).getLhs().getDefiningOp<RingSlotOp>();
    if (!first ||
        !llvm::all_of(starts, [&](MmaStartOp op) { return add(op, first); }))
      return {};
    Value ring = first.getRing();
    auto isPrivate = [&](Value value) {
      return llvm::all_of(value.getUses(), [&](OpOperand &use) {
        return ops.contains(use.getOwner()) || carried.contains(&use);
      });
    };
    auto isOwnOrNoTile = [&](Value operand) {
      auto slot = operand.getDefiningOp<RingSlotOp>();
      return !isa<SharedType>(operand.getType()) ||
             ops.contains(operand.getDefiningOp()) ||
             (slot && slot.getRing() == ring);
    };
    for (Operation *op : ops)
      if (!llvm::all_of(op->getOperands(), isOwnOrNoTile))
        return {};
    for (Operation *user : ring.getUsers())
      llvm::append_range(values, user->getResults());
    return llvm::all_of(values, isPrivate) ? ring : Value();
  }

private:
  bool add(MmaStartOp op, RingSlotOp first) {
    ops.insert(op);
    values.push_back(op);
    auto rhs = dyn_cast<SharedType>(op.getRhs().getType());
    if (op->getParentOp() != loop || !rhs ||
        !op.getAccumulator().getDefiningOp<TmemAllocOp>())
      return false;
    // The MMAs of a pair can only free a ring that is the pair's.
    if (rhs.getPaired() &&
        llvm::none_of(first.getRing().getType().getTiles(),
                      [](SharedType tile) { return tile.getPaired(); }))
      return false;
    // Each of the warps has all block scales, and no registers to load them.
    return (!decodes(op) || add(op.getRhs(), /*mayLoad=*/true)) &&
           llvm::all_of(op.getScales(), [&](Value scales) {
             return add(scales, /*mayLoad=*/false);
           });
  }

  bool add(Value tile, bool mayLoad) {
    if (auto argument = dyn_cast<BlockArgument>(tile))
      return mayLoad && addCarried(argument);
    Operation *op = tile.getDefiningOp();
    if (isa<arith::ConstantOp>(op) || !ops.insert(op).second)
      return true;
    llvm::append_range(values, op->getResults());
    return (isa<GatherOp, ShareOp, LookupOp>(op) ||
            (mayLoad && isa<LoadOp>(op)) ||
            (isPure(op) && op->getNumRegions() == 0)) &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return !isa<TensorType>(operand.getType()) ||
                    add(operand, mayLoad);
           });
  }

  /// For a tile that is loaded a step early.
  bool addCarried(BlockArgument tile) {
    if (tile.getOwner() != loop.getBody() ||
        !loop.getTiedLoopResult(tile).use_empty())
      return false;
    values.push_back(tile);
    return llvm::all_of(std::array{loop.getTiedLoopInit(tile),
                                   loop.getTiedLoopYieldedValue(tile)},
                        [&](OpOperand *use) {
                          return !carried.insert(use).second ||
                                 (use->get().getDefiningOp<LoadOp>() &&
                                  add(use->get(), /*mayLoad=*/true));
                        });
  }

  scf::ForOp loop;
  DenseSet<Operation *> ops;
  SmallVector<Value> values;
  DenseSet<OpOperand *> carried;
};

/// Moves the reads of scales, and what follows from them, down to their first
/// use. They then take no registers while the sums are awaited.
void readScalesLate(Block &step) {
  SetVector<Operation *> ops;
  for (Operation &op : step)
    if (isa<ReadOp>(op) || (isa<BlockBroadcastOp>(op) &&
                            ops.contains(op.getOperand(0).getDefiningOp())))
      ops.insert(&op);
  for (Operation *op : llvm::reverse(ops))
    for (Operation *next = op; next; next = next->getNextNode())
      if (isa<scf::YieldOp>(next) || next->getNumRegions() > 0 ||
          llvm::is_contained(op->getUsers(), next)) {
        op->moveBefore(next);
        break;
      }
  // No instruction of the whole warp then lies between those and the release.
  step.walk([](RingReleaseOp op) { op.setSync(!op.getDeferred()); });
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
  if (last.getScales().empty() && !decodes(last))
    return;
  // The next step's scales and weights take the place of the previous step's.
  MmaWaitOp::create(b, TypeRange(), ValueRange(), starts.size());
  // Warps that decode meet as each MMA starts, and one then speaks for all.
  for (ProxyFenceOp fence :
       llvm::to_vector(last->getBlock()->getOps<ProxyFenceOp>()))
    fence->moveBefore(decodes(last) ? last.getOperation() : release);
  release.setSync(!decodes(last));
}

LogicalResult stageSums(gpu::GPUFuncOp kernel) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(kernel);
  SmallVector<MmaWaitOp> waits = collectOps<MmaWaitOp>(kernel);
  auto loop = starts.empty()
                  ? scf::ForOp()
                  : dyn_cast<scf::ForOp>(starts.front()->getParentOp());
  Value ring = loop ? Multiplier(loop).findRing(starts) : Value();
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
  if (decodes(starts.front()))
    readScalesLate(*loop.getBody());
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
