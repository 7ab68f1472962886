#include "BlockGroup.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kBarrierBytes = 8;

/// Meetings take `lead` barriers in turn, and the parting has one more.
BlockGroup::BlockGroup(ImplicitLocOpBuilder &b, int64_t lead)
    : b(b), lead(lead) {
  if (!lead)
    return;
  barriers = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                               (lead + 1) * kBarrierBytes, kBarrierBytes);
  meetings = buildVariable(b, b.getLoc(), 0);
  OpBuilder::InsertionGuard guard(b);
  auto loop = scf::ForOp::create(b, buildThreadNumber(b), i32(lead + 1),
                                 NVVM::BlockDimXOp::create(b, b.getI32Type()));
  limitUnrolling(loop, 1);
  b.setInsertionPointToStart(loop.getBody());
  NVVM::MBarrierInitOp::create(b, getBarrier(loop.getInductionVar()), i32(1),
                               Value());
  NVVM::FenceMbarrierInitOp::create(b);
}

Value BlockGroup::getRank() {
  return NVVM::ClusterId::create(b, b.getI32Type());
}

Value BlockGroup::getLeaderRank() {
  return arith::AndIOp::create(b, getRank(), i32(~1));
}

Value BlockGroup::isLeader() {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, getRank(),
                               getLeaderRank());
}

Value BlockGroup::getBarrier(Value number) {
  return buildByteOffset(b, b.getLoc(), barriers,
                         arith::MulIOp::create(b, number, i32(kBarrierBytes)));
}

void BlockGroup::synchronize() {
  if (!lead) {
    NVVM::Barrier0Op::create(b);
    return;
  }
  NVVM::ClusterArriveOp::create(b, b.getUnitAttr());
  NVVM::ClusterWaitOp::create(b, b.getUnitAttr());
}

void BlockGroup::inLeader(function_ref<void()> build) {
  if (lead)
    buildIf(b, isLeader(), build);
  else
    build();
}

void BlockGroup::commit(Value barrier) {
  Value blocks;
  if (lead)
    blocks = arith::TruncIOp::create(
        b, b.getI16Type(), arith::ShLIOp::create(b, i32(3), getLeaderRank()));
  NVVM::Tcgen05CommitOp::create(b, barrier, blocks, getKind());
}

void BlockGroup::arrive(Value barrier, Value rank) {
  if (rank)
    barrier = NVVM::MapaOp::create(b, getClusterPointerType(b.getContext()),
                                   barrier, rank);
  NVVM::MBarrierArriveOp::create(b, Type(), barrier, Value(),
                                 NVVM::MemScopeKind::CTA, /*relaxed=*/false);
}

void BlockGroup::arriveAtLeader(Value barrier) {
  arrive(barrier, lead ? getLeaderRank() : Value());
}

void BlockGroup::signal(Value isWaiter, Value barrier, Value phase) {
  OpBuilder::InsertionGuard guard(b);
  auto branch = scf::IfOp::create(b, isWaiter, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  NVVM::MBarrierTryWaitParityOp::create(b, barrier, phase, i32(kSuspendHint));
  NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  b.setInsertionPoint(branch.elseYield());
  buildIf(b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), [&] {
    arrive(barrier, arith::XOrIOp::create(b, getRank(), i32(1)));
  });
}

void BlockGroup::meet() {
  if (!lead)
    return;
  Value count = LLVM::LoadOp::create(b, b.getI32Type(), meetings);
  AffineExpr number = b.getAffineDimExpr(0);
  auto apply = [&](AffineExpr expr) {
    return buildAffineI32(b, b.getLoc(), expr, count, {});
  };
  LLVM::StoreOp::create(b, apply((number + 1) % (2 * lead)), meetings);
  Value barrier = getBarrier(apply(number % lead));
  Value phase = apply(number.floorDiv(lead));
  signal(isLeader(), barrier, phase);
}

void BlockGroup::part() {
  if (!lead)
    return;
  Value barrier = getBarrier(i32(lead)), leads = isLeader();
  signal(leads, barrier, i32(0));
  Value follows =
      arith::XOrIOp::create(b, leads, arith::ConstantIntOp::create(b, 1, 1));
  signal(follows, barrier, i32(0));
}
