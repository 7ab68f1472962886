// Lowers rings that the computing warps fill for themselves.
#include "Rings.h"

#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Each team has slots of its own. A thread keeps the offsets of the slot that
/// it fills and of the one that it reads.
class TeamRingLowering {
public:
  TeamRingLowering(RingCreateOp create)
      : create(create), b(create.getLoc(), create), slot(create.getType()),
        teams(getRole(b).teams), warps(getRole(b).warps / teams),
        depth(int64_t(create.getDepth()) / teams) {}

  LogicalResult run() {
    if (depth < 2)
      return create.emitOpError("expected two slots for each team");
    Value all =
        ScratchOp::create(b, getSharedPointerType(b.getContext()),
                          teams * depth * slot.bytes, kSwizzleAlignment);
    team = teams > 1 ? buildTeamNumber(b, b.getLoc(), teams) : i32(0);
    slots = buildByteOffset(
        b, b.getLoc(), all,
        arith::MulIOp::create(b, team, i32(depth * slot.bytes)));
    written = buildVariable(b, b.getLoc(), 0);
    awaited = buildVariable(b, b.getLoc(), (depth - 1) * slot.bytes);
    for (Operation *op : llvm::to_vector(create->getUsers())) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (failed(lower(op)))
        return failure();
      op->erase();
    }
    create.erase();
    return success();
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }

  Value read(Value variable) {
    return LLVM::LoadOp::create(b, b.getI32Type(), variable);
  }

  void advance(Value variable) {
    Value next = arith::AddIOp::create(b, read(variable), i32(slot.bytes));
    Value wraps = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, next,
                                        i32(depth * slot.bytes));
    LLVM::StoreOp::create(b, arith::SelectOp::create(b, wraps, i32(0), next),
                          variable);
  }

  void synchronizeTeam() {
    if (warps == 1)
      NVVM::SyncWarpOp::create(b, i32(-1));
    else if (teams == 1)
      NVVM::Barrier0Op::create(b);
    else
      NVVM::BarrierOp::create(
          b, Type(), arith::AddIOp::create(b, team, i32(kFirstTeamBarrier)),
          i32(warps * kWarpSize), nullptr, Value());
  }

  LogicalResult lower(Operation *op) {
    bool isAsync = create.getFiller() == Filler::Async;
    if (auto tile = dyn_cast<RingSlotOp>(op)) {
      Value start = buildByteOffset(
          b, b.getLoc(), slots, read(tile.getAwaited() ? awaited : written));
      return replaceCasts(tile,
                          buildByteOffset(b, b.getLoc(), start,
                                          i32(slot.offsets[tile.getTile()])));
    }
    if (isa<RingCommitOp>(op)) {
      if (isAsync)
        NVVM::CpAsyncCommitGroupOp::create(b);
      advance(written);
      return success();
    }
    if (!isa<RingWaitOp>(op))
      return op->emitOpError("has no lowering without the copy engine; run "
                             "--qgemm-distribute");
    // After the barrier, the team has also read the slot before this one.
    if (isAsync)
      NVVM::CpAsyncWaitGroupOp::create(b, depth - 2);
    synchronizeTeam();
    advance(awaited);
    return success();
  }

  RingCreateOp create;
  ImplicitLocOpBuilder b;
  SlotLayout slot;
  int64_t teams, warps, depth;
  Value team, slots, written, awaited;
};

} // namespace

LogicalResult qgemm::lowerTeamRing(RingCreateOp ring) {
  return TeamRingLowering(ring).run();
}
