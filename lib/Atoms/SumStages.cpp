#include "SumStages.h"

#include "qgemm/Emission/Descriptors.h"
#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kBarrierBytes = 8;

SumStages::SumStages(ImplicitLocOpBuilder &b, BlockGroup &blocks,
                     TmemAllocOp memory)
    : b(b), blocks(blocks), stages(int64_t(memory.getStages().value_or(1))),
      columns(memory.getType().getColumns()) {
  Location loc = b.getLoc();
  int64_t readers = kWarpSize;
  for (Operation *user : memory->getUsers())
    if (isa<TmemReleaseOp>(user))
      readers = WarpRole::of(user).warps * kWarpSize;
  barriers = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                               2 * stages * kBarrierBytes, kBarrierBytes);
  uses = buildVariable(b, loc, 0);
  written = buildVariable(b, loc, 0);
  Value thread = buildThreadNumber(b);
  buildIf(b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::ult, thread,
                                buildI32(b, loc, stages)),
          [&] {
            for (bool isEmpty : {false, true})
              NVVM::MBarrierInitOp::create(
                  b, getBarrier(thread, isEmpty),
                  buildI32(b, loc, isEmpty ? readers * blocks.size() : 1),
                  Value());
            NVVM::FenceMbarrierInitOp::create(b);
          });
}

Value SumStages::read(Value variable) {
  return LLVM::LoadOp::create(b, b.getI32Type(), variable);
}

void SumStages::write(Value variable, Value value) {
  LLVM::StoreOp::create(b, value, variable);
}

Value SumStages::apply(AffineExpr expr, Value use) {
  return buildAffineI32(b, b.getLoc(), expr, use, {});
}

Value SumStages::getBarrier(Value use, bool isEmpty) {
  AffineExpr number = b.getAffineDimExpr(0) % stages + (isEmpty ? stages : 0);
  return buildByteOffset(b, b.getLoc(), barriers,
                         apply(number * kBarrierBytes, use));
}

/// A stage is empty once the round before has ended. That before the first has.
void SumStages::await(bool isEmpty) {
  Value use = read(uses);
  AffineExpr round = b.getAffineDimExpr(0).floorDiv(stages) + (isEmpty ? 1 : 0);
  NVVM::MBarrierTryWaitParityOp::create(b, getBarrier(use, isEmpty),
                                        apply(round % 2, use),
                                        buildI32(b, b.getLoc(), kSuspendHint));
  NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
}

/// Returns the count before.
Value SumStages::advance() {
  Value use = read(uses);
  write(uses, apply((b.getAffineDimExpr(0) + 1) % (2 * stages), use));
  return use;
}

void SumStages::acquire() {
  blocks.inLeader([&] { await(/*isEmpty=*/true); });
  write(written, buildI32(b, b.getLoc(), 0));
}

/// The same lane is elected each time, and has started the MMAs.
void SumStages::commit() {
  Value full = getBarrier(advance(), /*isEmpty=*/false);
  blocks.inLeader([&] {
    buildIf(b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()),
            [&] { blocks.commit(full); });
  });
}

void SumStages::wait() { await(/*isEmpty=*/false); }

void SumStages::release() {
  NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  blocks.arriveAtLeader(getBarrier(advance(), /*isEmpty=*/true));
}

void SumStages::drain() {
  blocks.inLeader([&] {
    for (int64_t stage = 0; stage < stages; ++stage) {
      await(/*isEmpty=*/true);
      advance();
    }
  });
}

Value SumStages::getColumnOffset() {
  return apply(b.getAffineDimExpr(0) % stages * columns, read(uses));
}

Value SumStages::markWritten() {
  Value before = read(written), one = buildI32(b, b.getLoc(), 1);
  write(written, one);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, before, one);
}
