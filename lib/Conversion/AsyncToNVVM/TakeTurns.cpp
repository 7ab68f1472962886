#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "qgemm/Dialect/AsyncOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_TAKETURNSPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The last op of a tile that multiplies, or that frees a slot; null if none.
Operation *findEndOfProducts(ForTilesOp tiles) {
  Operation *last = nullptr;
  tiles.walk([&](Operation *op) {
    if (isa<MmaStartOp, MmaWaitOp, RingReleaseOp>(op))
      last = tiles.getBody()->findAncestorOpInBlock(*op);
  });
  return last;
}

/// Each set has a barrier at which it waits, and at which the other arrives
/// when its own epilogue has ended.
LogicalResult takeTurns(ForTilesOp tiles) {
  if (tiles.getTurns() == 1)
    return success();
  tiles.setTurns(1);
  int64_t warps = WarpRole::of(tiles).warps;
  Operation *products = findEndOfProducts(tiles);
  if (!products)
    return success();
  WalkResult walk = tiles.walk([](NVVM::BarrierOp op) -> WalkResult {
    return op.emitOpError("expected one turn where warps wait for each other");
  });
  if (walk.wasInterrupted())
    return failure();

  Location loc = tiles.getLoc();
  ImplicitLocOpBuilder b(loc, tiles);
  Value threads = buildI32(b, loc, warps * kWarpSize);
  Value isSecond = arith::CmpIOp::create(b, arith::CmpIPredicate::uge,
                                         buildUniformWarpNumber(b, loc),
                                         buildI32(b, loc, warps / 2));
  Value first = buildI32(b, loc, kFirstTeamBarrier);
  Value second = buildI32(b, loc, kFirstTeamBarrier + 1);
  Value own = arith::SelectOp::create(b, isSecond, second, first);
  Value other = arith::SelectOp::create(b, isSecond, first, second);
  auto await = [&] {
    NVVM::BarrierOp::create(b, Type(), own, threads, nullptr, Value());
  };
  auto handOver = [&] { NVVM::BarrierArriveOp::create(b, other, threads); };

  b.setInsertionPoint(scf::IfOp::create(b, isSecond).thenYield());
  handOver();
  b.setInsertionPointAfter(products);
  await();
  b.setInsertionPointToEnd(tiles.getBody());
  handOver();
  // No arrival is left over when the block ends.
  b.setInsertionPointAfter(tiles);
  b.setInsertionPoint(
      scf::IfOp::create(b, isSecond, /*withElseRegion=*/true).elseYield());
  await();
  return success();
}

struct TakeTurns : qgemm::impl::TakeTurnsPassBase<TakeTurns> {
  void runOnOperation() override {
    if (llvm::all_of(collectOps<ForTilesOp>(getOperation()),
                     [](ForTilesOp tiles) { return tiles.getTurns() == 1; }))
      return markAllAnalysesPreserved();
    auto run = [](gpu::GPUFuncOp kernel) {
      WalkResult walk = kernel.walk(
          [&](ForTilesOp tiles) -> WalkResult { return takeTurns(tiles); });
      return failure(walk.wasInterrupted());
    };
    if (failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
