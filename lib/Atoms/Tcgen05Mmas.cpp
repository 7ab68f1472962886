#include "Tcgen05Mmas.h"

#include "ScaleColumns.h"
#include "SumStages.h"

#include "qgemm/Emission/Descriptors.h"
#include "qgemm/Emission/Operands.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kRows = TmemType::kRows;
/// More than twice the groups that a wait may leave running.
constexpr int64_t kBarriers = 16, kBarrierBytes = 8;

/// The instruction descriptor, but for the bytes at which its scales start.
uint32_t describeInstruction(SharedType lhs, SharedType rhs, int64_t block) {
  auto encode = [](SharedType tile) -> uint32_t {
    return llvm::TypeSwitch<Type, uint32_t>(tile.getElementType())
        .Case<IntegerType, BFloat16Type, Float8E5M2Type>([](auto) { return 1; })
        .Case([](Float6E2M3FNType) { return 3; })
        .Case([](Float6E3M2FNType) { return 4; })
        .Case([](Float4E2M1FNType) { return 5; })
        .Default(0U);
  };
  int64_t blocks = rhs.countHolders();
  uint32_t bits = encode(lhs) << 7 | encode(rhs) << 10 |
                  uint32_t(blocks * rhs.getRows() / 8) << 17 |
                  uint32_t(blocks * kRows / 16) << 24;
  if (block)
    return bits | uint32_t(block != kE4M3ScaleBlock) << 23;
  return bits | (lhs.getElementType().isInteger() ? 2U : 1U) << 4;
}

bool isStaged(Value memory) {
  auto alloc = memory.getDefiningOp<TmemAllocOp>();
  return alloc && alloc.getStages();
}

/// One thread of the role `body` starts all groups of MMAs. If the role waits
/// for them, group `n` completes a phase of barrier `n % kBarriers`.
class MmaLowering {
public:
  MmaLowering(Block &body, Location loc, int64_t lead)
      : body(body), b(loc, body.getParentOp()),
        role(WarpRole::of(body.getParent())),
        hasWaits(containsOp<MmaWaitOp>(body.getParentOp())), blocks(b, lead),
        memory(setUp()) {}

  LogicalResult run(ArrayRef<Operation *> ops) {
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(op)
                     .Case<MmaStartOp, MmaWaitOp, TmemLoadOp, TmemStoreOp>(
                         [&](auto typed) { return lower(typed); })
                     .Default([&](Operation *) { return lowerHandOver(op); })))
        return failure();
      op->erase();
    }
    for (TmemAllocOp op :
         collectOps<TmemAllocOp>(body.getParentOp()->getParentOp()))
      if (op.use_empty())
        op.erase();
    b.setInsertionPointToEnd(&body);
    for (SumStages &each : llvm::make_second_range(stages))
      inFirstWarp([&] { each.drain(); });
    synchronize();
    if (blocks.size() > 1)
      inFirstWarp([&] { blocks.part(); });
    buildIf(b, isFirstWarp(), [&] { memory.free(); });
    return success();
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value apply(AffineExpr expr, Value value) {
    return buildAffineI32(b, b.getLoc(), expr, value, {});
  }
  Value isBelow(Value value, int64_t limit) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                 i32(limit));
  }
  Value getWarp() { return buildUniformWarpNumber(b, b.getLoc()); }
  Value isFirstWarp() { return isBelow(getWarp(), 1); }
  /// That one starts the MMAs, and alone speaks for the role.
  void inFirstWarp(function_ref<void()> build) {
    if (role.warps > 1)
      buildIf(b, isFirstWarp(), build);
    else
      build();
  }
  Value read(Value pointer) {
    return LLVM::LoadOp::create(b, b.getI32Type(), pointer);
  }

  void synchronize() {
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
    if (role.warps > 1)
      synchronizeRole(b);
    else
      NVVM::SyncWarpOp::create(b, i32(-1));
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  }

  TensorMemory setUp() {
    if (hasWaits)
      initializeGroups();
    for (TmemAllocOp op : b.getBlock()->getOps<TmemAllocOp>())
      if (op.getStages())
        stages.try_emplace(op, b, blocks, op);
    return {b, blocks, role.firstWarp};
  }

  void initializeGroups() {
    barriers = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                 kBarriers * kBarrierBytes, kBarrierBytes);
    started = buildVariable(b, b.getLoc(), 0);
    Value thread = buildThreadNumber(b);
    buildIf(b, isBelow(thread, kBarriers), [&] {
      NVVM::MBarrierInitOp::create(b, getBarrier(thread), i32(1), Value());
      NVVM::FenceMbarrierInitOp::create(b);
    });
  }

  SumStages *findStages(Value sums) {
    auto *found = stages.find(sums);
    return found == stages.end() ? nullptr : &found->second;
  }

  /// The first column of `sums`, or of their current stage.
  Value getStageColumn(Value sums, int64_t first) {
    SumStages *own = findStages(sums);
    return own ? add(own->getColumnOffset(), i32(first)) : i32(first);
  }

  Value getBarrier(Value group) {
    return buildByteOffset(
        b, b.getLoc(), barriers,
        apply(b.getAffineDimExpr(0) % kBarriers * kBarrierBytes, group));
  }

  static int64_t countElements(Value value) {
    auto type = dyn_cast<VectorType>(value.getType());
    return type ? type.getNumElements() : 0;
  }

  /// The bytes of K for each scale; 0 without scales, and -1 for wrong ones.
  static int64_t findBlock(MmaStartOp op, SharedType lhs, int64_t columns) {
    if (op.getScales().empty())
      return 0;
    int64_t perRow = countElements(op.getScales()[0]);
    if (perRow == 0 || perRow % 4 != 0 || lhs.getColumns() % perRow != 0 ||
        countElements(op.getScales()[1]) * kRows != perRow * columns ||
        !isScaleBlock(lhs.getElementType(), lhs.getColumns() / perRow))
      return -1;
    return lhs.getColumns() / perRow;
  }

  LogicalResult lower(MmaStartOp op) {
    SharedType lhs = op.getLhs().getType();
    Extents shape = {lhs.getRows(),
                     getAsTensor(op.getRhs().getType()).getDimSize(0)};
    int64_t block = findBlock(op, lhs, shape[1]);
    if (shape[0] != kRows || block < 0)
      return op.emitOpError() << "expected " << kRows
                              << " rows, and scales that are distributed";
    FailureOr<int64_t> found =
        TensorMemory::findColumn(op, op.getAccumulator(), shape[1]);
    if (failed(found))
      return failure();
    Value column = getStageColumn(op.getAccumulator(), found.value_or(0));
    SumStages *own = findStages(op.getAccumulator());
    Value adds = arith::ConstantIntOp::create(b, !op.getOverwrite(), 1);
    if (own)
      adds = arith::AndIOp::create(b, adds, own->markWritten());
    std::optional<ScaleColumns> scales;
    if (block) {
      found = TensorMemory::findColumn(
          op, op.getStaging(),
          ScaleColumns::count(shape, lhs.getColumns() / block));
      if (failed(found))
        return failure();
      scales.emplace(b, memory, op, shape, found.value_or(0));
    }
    op->replaceAllUsesWith(ValueRange(op.getAccumulator()));

    // That also keeps this thread from running a phase ahead of another's wait.
    synchronize();
    if (blocks.size() > 1)
      inFirstWarp([&] { blocks.meet(); });
    Value group = hasWaits ? read(started) : Value();
    if (group)
      LLVM::StoreOp::create(b, add(group, i32(1)), started);
    blocks.inLeader([&] {
      OpBuilder::InsertionGuard guard(b);
      enterIf(b, isFirstWarp());
      buildIf(b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), [&] {
        if (scales)
          scales->copy(blocks.getKind());
        for (int64_t k = 0; k < lhs.getRowBytes(); k += kTcgen05DepthBytes)
          multiply(op, k, column, adds, block, scales);
        if (group)
          blocks.commit(getBarrier(group));
      });
    });
    if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
      limitUnrolling(loop, 1);
    return success();
  }

  /// The instruction for the bytes of K from `k` on.
  void multiply(MmaStartOp op, int64_t k, Value column, Value adds,
                int64_t block, std::optional<ScaleColumns> &scales) {
    std::array<SharedType, 2> tiles;
    std::array<Value, 2> descriptors;
    for (unsigned side : {0, 1}) {
      Value tile = op->getOperand(side);
      tiles[side] = cast<SharedType>(tile.getType());
      descriptors[side] =
          buildDescriptor(b, tiles[side], castToStartField(b, tile),
                          tiles[side].locate(0, k), kDescriptorVersion);
    }
    Type element = tiles[0].getElementType();
    uint32_t instruction = describeInstruction(tiles[0], tiles[1], block);
    Value sums = memory.locate(column);
    if (k > 0)
      adds = arith::ConstantIntOp::create(b, 1, 1);
    constexpr auto kNoReuse = NVVM::Tcgen05MMACollectorOp::DISCARD;
    if (!scales) {
      NVVM::Tcgen05MMAOp::create(
          b,
          element.isInteger()             ? NVVM::Tcgen05MMAKind::I8
          : getStorageBytes(element) == 1 ? NVVM::Tcgen05MMAKind::F8F6F4
                                          : NVVM::Tcgen05MMAKind::F16,
          blocks.getKind(), kNoReuse, /*aShift=*/false, sums, descriptors[0],
          descriptors[1], i32(instruction), adds, Value(), Value());
      return;
    }
    int64_t word = k / block / 4, byte = k / block % 4;
    NVVM::Tcgen05MMABlockScaleOp::create(
        b,
        element.isInteger() ? NVVM::MMABlockScaleKind::MXF4NVF4
                            : NVVM::MMABlockScaleKind::MXF8F6F4,
        blocks.getKind(),
        block == kE4M3ScaleBlock ? NVVM::Tcgen05MMABlockScale::BLOCK16
                                 : NVVM::Tcgen05MMABlockScale::BLOCK32,
        kNoReuse, sums, descriptors[0], descriptors[1],
        i32(instruction | byte << 4 | byte << 29), adds,
        scales->locate(0, word), scales->locate(1, word));
  }

  LogicalResult lower(MmaWaitOp op) {
    if (op.getNumResults() > 0)
      return op.emitOpError("expected no sums; run --qgemm-place-sums");
    Value count = read(started);
    auto pending = int64_t(op.getPending());
    buildIf(b,
            arith::CmpIOp::create(b, arith::CmpIPredicate::ugt, count,
                                  i32(pending)),
            [&] {
              Value group = add(count, i32(-1 - pending));
              NVVM::MBarrierTryWaitParityOp::create(
                  b, getBarrier(group),
                  apply(b.getAffineDimExpr(0).floorDiv(kBarriers) % 2, group),
                  i32(kSuspendHint));
            });
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
    return success();
  }

  /// Where the sums are of which each thread holds `fragment`.
  FailureOr<int64_t> findSums(Operation *op, Value sums, Value fragment) {
    int64_t registers = countElements(fragment), warps = getRole(b).warps;
    if (registers == 0 || registers % TensorMemory::kRun != 0)
      return op->emitOpError()
             << "expected sums that are distributed over " << warps << " warps";
    return TensorMemory::findColumn(op, sums, registers * warps / 4);
  }

  LogicalResult lower(TmemStoreOp op) {
    FailureOr<int64_t> column = findSums(op, op.getMemory(), op.getValue());
    if (succeeded(column))
      memory.storeSums(column.value_or(0), op.getValue());
    return column;
  }

  LogicalResult lower(TmemLoadOp op) {
    FailureOr<int64_t> column = findSums(op, op.getMemory(), op);
    if (failed(column))
      return failure();
    Value sums =
        memory.loadSums(getStageColumn(op.getMemory(), column.value_or(0)),
                        cast<VectorType>(op.getType()));
    op.replaceAllUsesWith(sums);
    if (isa<scf::ForOp>(op->getParentOp()))
      pinTotals(sums);
    return success();
  }

  /// LLVM would add all of a step's partial sums at its end, and keep them and
  /// their scales until then.
  void pinTotals(Value partial) {
    for (Operation *user : partial.getUsers()) {
      if (!isa<math::FmaOp>(user))
        continue;
      SmallVector<OpOperand *> uses =
          llvm::to_vector(llvm::make_pointer_range(user->getUses()));
      b.setInsertionPointAfter(user);
      Value pinned = pinRegisters(b, user->getResult(0));
      for (OpOperand *use : uses)
        use->set(pinned);
    }
  }

  LogicalResult lowerHandOver(Operation *op) {
    SumStages *own = findStages(op->getOperand(0));
    if (!own)
      return op->emitOpError(
          "expected tensor memory with stages, from in front of the roles");
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](TmemAcquireOp) { inFirstWarp([&] { own->acquire(); }); })
        .Case([&](TmemCommitOp) { inFirstWarp([&] { own->commit(); }); })
        .Case([&](TmemWaitOp) { own->wait(); })
        .Case([&](TmemReleaseOp) { own->release(); });
    return success();
  }

  Block &body;
  ImplicitLocOpBuilder b;
  WarpRole role;
  bool hasWaits;
  BlockGroup blocks;
  Value barriers, started;
  llvm::MapVector<Value, SumStages> stages;
  TensorMemory memory;
};

/// Whether `op` is in a role that can run it, if `issuer` starts the MMAs.
bool isInItsRole(Operation *op, WarpRole issuer) {
  WarpRole role = WarpRole::of(op);
  bool isIssuer = role.number == issuer.number;
  bool reachesRows = role.warps % 4 == 0 && role.firstWarp % 4 == 0;
  return op->getParentOfType<RolesOp>() &&
         llvm::TypeSwitch<Operation *, bool>(op)
             .Case([&](MmaStartOp) {
               return isIssuer && (reachesRows || role.warps == 1);
             })
             .Case([&](TmemStoreOp store) {
               return isIssuer && reachesRows && !isStaged(store.getMemory());
             })
             .Case([&](TmemLoadOp load) {
               return reachesRows && isIssuer != isStaged(load.getMemory());
             })
             .Case<TmemWaitOp, TmemReleaseOp>([&](auto) { return !isIssuer; })
             .Default(isIssuer);
}

/// The MMAs for which a pair's second block can have the operands before the
/// leader has started any of them. It is 0 without pairs.
FailureOr<int64_t> findLead(Operation *kernel) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(kernel);
  auto isPaired = [](MmaStartOp op) {
    return cast<SharedType>(op.getRhs().getType()).getPaired();
  };
  if (llvm::none_of(starts, isPaired))
    return 0;
  int64_t lead = 0;
  for (MmaStartOp op : starts) {
    auto slot = op.getLhs().getDefiningOp<RingSlotOp>();
    auto ring = slot ? slot.getRing().getDefiningOp<RingCreateOp>() : nullptr;
    // MMAs into staged sums free the slots of both blocks.
    if (!isPaired(op) || !ring ||
        (isStaged(op.getAccumulator()) && ring.getBlocks() % 2 != 0))
      return op.emitOpError("expected a paired rhs, and an lhs from a ring "
                            "that pairs of blocks share");
    lead += int64_t(ring.getDepth());
  }
  return lead;
}

} // namespace

LogicalResult qgemm::lowerTcgen05Mmas(Operation *kernel) {
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (isa<MmaStartOp, MmaWaitOp, TmemLoadOp, TmemStoreOp, TmemAcquireOp,
            TmemCommitOp, TmemWaitOp, TmemReleaseOp>(op))
      ops.push_back(op);
  });
  Operation *start = *llvm::find_if(ops, llvm::IsaPred<MmaStartOp>);
  auto roles = start->getParentOfType<RolesOp>();
  WarpRole role = WarpRole::of(start);
  if (!llvm::all_of(ops, [&](Operation *op) { return isInItsRole(op, role); }))
    return kernel->emitOpError("expected tensor memory to be used by one role, "
                               "of whole groups of warps, or to pass from "
                               "another to such a role in stages");
  FailureOr<int64_t> lead = findLead(kernel);
  if (failed(lead))
    return failure();
  return MmaLowering(roles.getRoles()[role.number].front(),
                     ops.front()->getLoc(), lead.value_or(0))
      .run(ops);
}
