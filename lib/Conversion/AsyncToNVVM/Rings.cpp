#include "Rings.h"

#include "qgemm/Dialect/Chain.h"
#include "qgemm/Emission/Descriptors.h"
#include "qgemm/Emission/Threads.h"

#include "qgemm/Emission/Operands.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kBarrierBytes = 8;

/// Slot `n % depth` serves the `n`th use, which has two barriers: `full`, which
/// completes a phase when the copies have arrived, and `empty`, when every warp
/// of the cluster has released it. Each thread counts its own uses.
///
/// A thread can only tell one phase from the next if it sees them all, so there
/// are enough barriers for each to always serve the same team.
class RingLowering {
public:
  RingLowering(RingCreateOp create, const Chip &chip)
      : create(create), chip(chip), b(create.getLoc(), create),
        depth(create.getDepth()), cluster(create.getBlocks()),
        warps(getRole(b).warps), slot(create.getType()) {
    std::optional<WarpRole> storing;
    for (Operation *user : create->getUsers())
      if (auto tile = dyn_cast<RingSlotOp>(user); tile && !tile.getAwaited()) {
        copiedByLanes.insert(tile.getTile());
        storing = WarpRole::of(user);
      }
    findCommitters(storing);
    for (auto [number, tile] : llvm::enumerate(create.getType().getTiles())) {
      if (tile.getDense())
        copiedByLanes.insert(number);
      if (!copiedByLanes.contains(number))
        boxBytes += tile.countCopiedBytes(tile.getBytes());
      group = std::max(group, tile.countHolders());
    }
    DenseSet<unsigned> consumers;
    for (Operation *user : create->getUsers()) {
      WarpRole role = WarpRole::of(user);
      auto release = dyn_cast<RingReleaseOp>(user);
      if (!release || !consumers.insert(role.number).second)
        continue;
      readers += release.getDeferred() ? cluster / group
                                       : role.warps / role.teams * cluster;
      teams = std::max(teams, role.teams);
    }
    consumerCount = consumers.size();
    pairs = std::lcm(depth, teams);
  }

  LogicalResult run() {
    if (consumerCount == 0 || (teams > 1 && consumerCount > 1))
      return create.emitOpError("expected roles that release its slots, "
                                "and only one if that has teams");
    if (teams % producer.teams != 0 || depth < producer.teams)
      return create.emitOpError("expected a slot and whole teams that read for "
                                "each team that fills it");
    if (cluster % group != 0)
      return create.emitOpError()
             << "expected pairs of blocks for a paired tile, but got "
             << cluster;
    initialize();
    freeSlotsAfterLastRelease();
    for (Operation *op : llvm::to_vector(create->getUsers())) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      LogicalResult result =
          llvm::TypeSwitch<Operation *, LogicalResult>(op)
              .Case<RingAcquireOp, RingCommitOp, RingDrainOp, RingPeekOp,
                    RingReleaseOp, RingSlotOp, RingWaitOp, CopyBoxOp>(
                  [&](auto typed) { return lower(typed); })
              .Default([](Operation *other) {
                return other->emitOpError(
                    "has no lowering; run --qgemm-plan-launch");
              });
      if (failed(result))
        return failure();
      op->erase();
    }
    create.erase();
    return success();
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }

  Value isEqual(Value value, int64_t constant) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                                 i32(constant));
  }

  Value getRank() { return NVVM::ClusterId::create(b, b.getI32Type()); }
  Value getMask(int64_t blocks) {
    return arith::ConstantIntOp::create(b, (1 << blocks) - 1, 16);
  }

  Value electLane() {
    return NVVM::ElectSyncOp::create(b, b.getI1Type(), Value());
  }

  Value read(Value counter) {
    return LLVM::LoadOp::create(b, b.getI32Type(), counter);
  }

  /// Returns the count before.
  Value advance(Value counter, int64_t step) {
    Value use = read(counter);
    LLVM::StoreOp::create(b, arith::AddIOp::create(b, use, i32(step)), counter);
    return use;
  }

  Value getAwaitedUse(int64_t lag) {
    return arith::SubIOp::create(b, read(awaited), i32((1 + lag) * teams));
  }

  Value getOffset(Value use, int64_t count, int64_t stride) {
    return arith::MulIOp::create(b, arith::RemUIOp::create(b, use, i32(count)),
                                 i32(stride));
  }

  Value locate(Value base, Value use, int64_t count, int64_t stride,
               int64_t offset = 0) {
    Value start = getOffset(use, count, stride);
    return buildByteOffset(b, b.getLoc(), base,
                           arith::AddIOp::create(b, start, i32(offset)));
  }

  Value getFull(Value use) {
    return locate(barriers, use, pairs, kBarrierBytes);
  }
  Value getEmpty(Value use) {
    return locate(barriers, use, pairs, kBarrierBytes, pairs * kBarrierBytes);
  }
  Value getTile(Value use, size_t tile, int64_t panel = 0) {
    SharedType type = create.getType().getTiles()[tile];
    return locate(slots, use, depth, slot.bytes,
                  slot.offsets[tile] +
                      panel * type.getRows() * type.getPanelBytes());
  }

  /// Waits for the phase of the use that lies `back` rounds before `use`. A
  /// round before the first counts as complete.
  void await(Value barrier, Value use, int64_t back) {
    Value round = arith::SubIOp::create(
        b, arith::DivUIOp::create(b, use, i32(pairs)), i32(back));
    NVVM::MBarrierTryWaitParityOp::create(
        b, barrier, arith::AndIOp::create(b, round, i32(1)), i32(kSuspendHint));
  }

  void prefetchTensorMaps() {
    for (Value parameter :
         create->getParentOfType<gpu::GPUFuncOp>().getArguments())
      if (boxBytes && isa<TensorMapType>(parameter.getType()))
        NVVM::PrefetchOp::create(b, /*cacheLevel=*/nullptr,
                                 /*evictPriority=*/nullptr,
                                 castToPointer(b, b.getLoc(), parameter),
                                 /*predicate=*/Value(), /*tensormap=*/true);
  }

  void allowMissingRows() {
    SetVector<uint64_t> tiles = copiedByLanes;
    tiles.remove_if([&](uint64_t tile) {
      return create.getType().getTiles()[tile].getDense();
    });
    for (Operation *user : create->getUsers())
      if (auto copy = dyn_cast<CopyBoxOp>(user); copy && copy.getMissing())
        tiles.insert(copy.getTile());
    for (uint64_t tile : tiles)
      for (int64_t use = 0; use < depth; ++use)
        buildJunkMark(b, getTile(i32(use), tile),
                      create.getType().getTiles()[tile].getBytes());
  }

  /// The role that is `storing` to the slots is the producer unless another one
  /// commits too.
  void findCommitters(std::optional<WarpRole> storing) {
    std::optional<WarpRole> other;
    for (Operation *user : create->getUsers()) {
      if (!isa<RingCommitOp>(user))
        continue;
      WarpRole role = WarpRole::of(user);
      (storing && role.number == storing->number ? gatherer : other) = role;
    }
    producer = other ? *other : std::exchange(gatherer, {}).value_or(producer);
  }

  void initializePair(Value pair) {
    int64_t lanes = kWarpSize * (gatherer ? gatherer->warps : 1);
    int64_t writers = (boxBytes ? 1 : 0) + (copiedByLanes.empty() ? 0 : lanes);
    NVVM::MBarrierInitOp::create(b, getFull(pair), i32(writers), Value());
    NVVM::MBarrierInitOp::create(b, getEmpty(pair), i32(readers), Value());
  }

  /// Each team starts at the use that has its number.
  Value buildCounter(WarpRole role) {
    Value counter = buildVariable(b, b.getLoc(), 0);
    if (role.teams > 1) {
      Value warp = arith::SubIOp::create(
          b, buildUniformWarpNumber(b, b.getLoc()), i32(role.firstWarp));
      LLVM::StoreOp::create(b, arith::RemUIOp::create(b, warp, i32(role.teams)),
                            counter);
    }
    return counter;
  }

  void initialize() {
    written = buildCounter(producer);
    awaited = buildCounter({/*number=*/0, /*firstWarp=*/0, warps, teams});
    missingBytes = buildVariable(b, b.getLoc(), 0);
    for (Operation *user : create->getUsers())
      if (user->hasAttr(kAheadAttrName))
        filledAhead[user] = buildCounter(producer);
    Type pointer = getSharedPointerType(b.getContext());
    slots =
        ScratchOp::create(b, pointer, depth * slot.bytes, kSwizzleAlignment);
    barriers =
        ScratchOp::create(b, pointer, 2 * pairs * kBarrierBytes, kBarrierBytes);
    Value thread = buildThreadNumber(b);
    buildIf(b, isEqual(thread, producer.firstWarp * kWarpSize), [&] {
      prefetchTensorMaps();
      allowMissingRows();
    });
    // A warp sets up one barrier at a time, so all warps share the work.
    Value warp = buildUniformWarpNumber(b, b.getLoc());
    buildIf(b, electLane(), [&] {
      for (int64_t first = 0; first < pairs; first += warps) {
        Value pair = arith::AddIOp::create(b, warp, i32(first));
        buildIf(b,
                arith::CmpIOp::create(b, arith::CmpIPredicate::ult, warp,
                                      i32(std::min(pairs - first, warps))),
                [&] { initializePair(pair); });
      }
      NVVM::FenceMbarrierInitOp::create(b);
    });
    if (cluster == 1) {
      NVVM::Barrier0Op::create(b);
    } else {
      // The fence above orders all that the other blocks rely on.
      NVVM::ClusterArriveRelaxedOp::create(b, b.getUnitAttr());
      NVVM::ClusterWaitOp::create(b, b.getUnitAttr());
    }
  }

  /// Every copy has arrived by then, so the producer needs the slots no longer.
  void freeSlotsAfterLastRelease() {
    if (consumerCount > 1)
      return;
    RingReleaseOp last;
    create->getParentOp()->walk([&](RingReleaseOp op) {
      last = op.getRing() == create.getRing() ? op : last;
    });
    if (last.getDeferred())
      return;
    b.setInsertionPointAfter(last);
    ScratchFreeOp::create(b, slots);
  }

  /// Waits for the release of the use that had the slot of `use` before.
  void awaitSlot(Value use) {
    Value roundAhead = arith::AddIOp::create(b, use, i32(pairs - depth));
    await(getEmpty(roundAhead), roundAhead, /*back=*/1);
  }

  LogicalResult lower(RingAcquireOp) {
    awaitSlot(read(written));
    return success();
  }

  LogicalResult lower(CopyBoxOp op) {
    Value source = castToPointer(b, b.getLoc(), op.getSource());
    if (Value missing = op.getMissing()) {
      SharedType tile = op.getRing().getType().getTiles()[op.getTile()];
      int64_t rowBytes = tile.countCopiedBytes(tile.getPanelBytes());
      Value bytes = arith::MulIOp::create(b, missing, i32(rowBytes));
      LLVM::StoreOp::create(
          b, arith::AddIOp::create(b, read(missingBytes), bytes), missingBytes);
      if (op.getEdge()) {
        Value edge = castToPointer(b, b.getLoc(), op.getEdge());
        source = arith::SelectOp::create(b, isEqual(missing, 0), source, edge);
      }
    }
    OpBuilder::InsertionGuard guard(b);
    // A barrier counts the bytes that arrive before a commit announces them.
    Value use = op->hasAttr(kAheadAttrName)
                    ? advance(filledAhead.lookup(op), producer.teams)
                    : read(written);
    auto copy = [&](Value mask) {
      bool namesCluster = mask || chip.has(Feature::NativeClusterCopy);
      Value tile = getTile(use, op.getTile(), op.getPanel());
      // A block's addresses are the cluster's too. A cast would go through a
      // generic one, which costs every step the read of a special register.
      if (namesCluster)
        tile = LLVM::IntToPtrOp::create(
            b, getClusterPointerType(b.getContext()),
            LLVM::PtrToIntOp::create(b, b.getI32Type(), tile)->getResults());
      NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
          b, tile, source, op.getCoordinates(), getFull(use),
          /*im2colOffsets=*/ValueRange(), mask,
          op.getOnce() ? buildEvictFirst(b, b.getLoc()) : Value(),
          NVVM::TMALoadMode::TILE,
          /*isCTAOnly=*/!namesCluster, /*group=*/nullptr,
          /*predicate=*/Value());
    };
    // The blocks of a cluster take turns at the tiles that they share.
    int64_t holders =
        op.getRing().getType().getTiles()[op.getTile()].countHolders();
    int64_t sharers = op.getMulticast() ? cluster / holders : 1;
    Value mask;
    if (sharers > 1) {
      Value rank = getRank();
      mask = getMask(cluster);
      // Every other block has the same half of a paired tile.
      if (holders > 1) {
        Value half = arith::TruncIOp::create(
            b, b.getI16Type(), arith::AndIOp::create(b, rank, i32(1)));
        Value even =
            arith::ConstantIntOp::create(b, ((1 << cluster) - 1) & 0x5555, 16);
        mask = arith::ShLIOp::create(b, even, half);
        rank = arith::DivUIOp::create(b, rank, i32(holders));
      }
      enterIf(b, isEqual(rank, int64_t(op.getTile()) % sharers));
    }
    buildIf(b, electLane(), [&] { copy(mask); });
    return success();
  }

  /// One lane announces the boxes, and each arrives once its elements have.
  LogicalResult lower(RingCommitOp op) {
    Value full = getFull(advance(written, producer.teams));
    Value bytes = arith::SubIOp::create(b, i32(boxBytes), read(missingBytes));
    LLVM::StoreOp::create(b, i32(0), missingBytes);
    bool gathers = gatherer && getRole(b).number == gatherer->number;
    if (boxBytes && !gathers)
      buildIf(b, electLane(), [&] {
        NVVM::MBarrierArriveExpectTxOp::create(b, Type(), full, bytes,
                                               NVVM::MemScopeKind::CTA,
                                               /*relaxed=*/false, Value());
      });
    if (copiedByLanes.empty() || (gatherer && !gathers))
      return success();
    if (op.getStored())
      NVVM::MBarrierArriveOp::create(b, Type(), full, Value(),
                                     NVVM::MemScopeKind::CTA,
                                     /*relaxed=*/false);
    else
      NVVM::CpAsyncMBarrierArriveOp::create(b, full, /*noinc=*/true);
    return success();
  }

  LogicalResult lower(RingDrainOp) {
    for (int64_t use = 0; use < depth; use += producer.teams)
      awaitSlot(advance(written, producer.teams));
    return success();
  }

  LogicalResult lower(RingSlotOp op) {
    Value use = op.getAwaited() ? getAwaitedUse(/*lag=*/0) : read(written);
    // Counted in a descriptor's units, a slot is one multiply-add from the
    // ring.
    replaceStartFields(op, [&]() -> Value {
      Value first = buildStartField(b, slots);
      first = arith::AddIOp::create(
          b, first, i32(slot.offsets[op.getTile()] / kDescriptorUnit));
      return arith::AddIOp::create(
          b, first, getOffset(use, depth, slot.bytes / kDescriptorUnit));
    });
    return replaceCasts(op, getTile(use, op.getTile()));
  }

  LogicalResult lower(RingPeekOp) {
    Value use = read(awaited);
    await(getFull(use), use, /*back=*/0);
    return success();
  }

  LogicalResult lower(RingWaitOp op) {
    Value use = advance(awaited, teams);
    if (!op.getPeeked())
      await(getFull(use), use, /*back=*/0);
    return success();
  }

  /// The lane that has started the MMAs has them tell all blocks.
  void releaseAfterMmas(Value use) {
    OpBuilder::InsertionGuard guard(b);
    if (getRole(b).warps > 1)
      enterIf(b, isEqual(buildUniformWarpNumber(b, b.getLoc()), 0));
    if (group > 1)
      enterIf(b, isEqual(arith::RemUIOp::create(b, getRank(), i32(group)), 0));
    buildIf(b, electLane(), [&] {
      NVVM::Tcgen05CommitOp::create(
          b, getEmpty(use), cluster > 1 ? getMask(cluster) : Value(),
          group > 1 ? NVVM::CTAGroupKind::CTA_2 : NVVM::CTAGroupKind::CTA_1);
    });
  }

  /// Lane `n` of each warp tells block `n` of the cluster.
  LogicalResult lower(RingReleaseOp op) {
    if (op.getSync())
      NVVM::SyncWarpOp::create(b, i32(-1));
    if (op.getDeferred()) {
      releaseAfterMmas(getAwaitedUse(op.getLag()));
      return success();
    }
    Value lane = buildLaneNumber(b, b.getLoc());
    Value theirs = barriers;
    if (cluster > 1)
      theirs = NVVM::MapaOp::create(
          b, getClusterPointerType(b.getContext()), barriers,
          arith::RemUIOp::create(b, lane, i32(cluster)));
    Value barrier = locate(theirs, getAwaitedUse(op.getLag()), pairs,
                           kBarrierBytes, pairs * kBarrierBytes);
    buildIf(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, lane, i32(cluster)),
        [&] {
          NVVM::MBarrierArriveOp::create(b, Type(), barrier, Value(),
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false);
        });
    return success();
  }

  RingCreateOp create;
  const Chip &chip;
  ImplicitLocOpBuilder b;
  int64_t depth, cluster, warps, teams = 1, readers = 0, pairs;
  /// The blocks that multiply together. The first releases the slots for all.
  int64_t group = 1;
  WarpRole producer;
  /// Its lanes copy what the producer's boxes leave, in place of the
  /// producer's.
  std::optional<WarpRole> gatherer;
  size_t consumerCount;
  SlotLayout slot;
  int64_t boxBytes = 0;
  /// The tiles that the producer's lanes fill, and not the copy engine.
  SetVector<uint64_t> copiedByLanes;
  Value slots, barriers, written, awaited;
  /// What the boxes of the acquired slot lack.
  Value missingBytes;
  /// How many slots each such copy has filled ahead of their turn.
  DenseMap<Operation *, Value> filledAhead;
};

} // namespace

SlotLayout::SlotLayout(RingType ring) {
  for (SharedType tile : ring.getTiles()) {
    offsets.push_back(llvm::alignTo(
        bytes, tile.getDense() ? kVectorBytes : kSwizzleAlignment));
    bytes = offsets.back() + tile.getBytes();
  }
  bytes = llvm::alignTo(bytes, kSwizzleAlignment);
}

LogicalResult qgemm::lowerRings(gpu::GPUFuncOp kernel, const Chip &chip) {
  for (RingCreateOp ring :
       llvm::to_vector(kernel.front().getOps<RingCreateOp>()))
    if (failed(ring.getFiller() == Filler::Engine
                   ? RingLowering(ring, chip).run()
                   : lowerTeamRing(ring)))
      return failure();
  return success();
}
