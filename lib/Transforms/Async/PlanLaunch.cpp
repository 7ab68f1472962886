#include "PlannedLaunch.h"
#include "qgemm/Transforms/Passes.h"

#include "qgemm/Utils/TileCounts.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLANLAUNCHPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

Value PlannedLaunch::getParameter(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != &kernel.front())
    return {};
  return launch.getParameters()[argument.getArgNumber()];
}

AffineExpr PlannedLaunch::toPlan(AffineExpr expr, ValueRange symbols) {
  SmallVector<AffineExpr> replacements;
  for (auto [number, symbol] : llvm::enumerate(symbols)) {
    const Value *size = llvm::find(sizes, getParameter(symbol));
    if (size == sizes.end() && expr.isFunctionOfSymbol(number))
      return {};
    replacements.push_back(
        getAffineSymbolExpr(size - sizes.begin(), expr.getContext()));
  }
  return expr.replaceSymbols(replacements);
}

AffineMap PlannedLaunch::getPlanMap(ArrayRef<AffineExpr> results) {
  return AffineMap::get(0, sizes.size(), results, launch.getContext());
}

namespace {

LogicalResult describeGrid(PlannedLaunch &planned, ForTilesOp loop) {
  PlanLaunchOp launch = planned.launch;
  ScheduleAttr schedule = planned.schedule;
  AffineExpr perRow =
      countTiles(loop.getExtents(), schedule)[1] * schedule.countSplits();
  SmallVector<AffineExpr, 2> tiles = boundTileRows(loop, schedule);
  for (AffineExpr &count : tiles)
    count = planned.toPlan(count * perRow, loop.getSymbols());
  if (llvm::is_contained(tiles, AffineExpr()))
    return loop.emitOpError(
        "expected extents that depend only on the plan's sizes");
  bool hasRoles = !planned.kernel.front().getOps<RolesOp>().empty();
  launch.setTiles(planned.getPlanMap(tiles));
  launch.setThreads(
      (schedule.getWarps() + (hasRoles ? schedule.countCopyWarps() : 0)) *
      kWarpSize);
  launch.setCluster(schedule.getCluster() * schedule.countSplits());
  launch.setPersistent(schedule.isPersistent());
  return success();
}

LogicalResult dropUnusedParameters(PlanLaunchOp launch, gpu::GPUFuncOp kernel) {
  BitVector unused(kernel.getNumArguments());
  for (BlockArgument argument : kernel.getArguments())
    unused[argument.getArgNumber()] = argument.use_empty();
  launch->eraseOperands(unused);
  return kernel.eraseArguments(unused);
}

LogicalResult planLaunch(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                         ScheduleAttr schedule, const Chip &chip) {
  PlannedLaunch planned = {
      launch, kernel, schedule,
      llvm::to_vector_of<Value>(
          launch->getParentOfType<PlanOp>().getOps<PlanSizeOp>())};
  SmallVector<CopyOp> copies;
  ForTilesOp loop;
  kernel.walk([&](CopyOp op) {
    if (getFiller(op.getRing()) == Filler::Engine)
      copies.push_back(op);
  });
  kernel.walk([&](ForTilesOp op) { loop = op; });
  if (!loop)
    return kernel.emitOpError("expected a qgemm.for_tiles");
  if (llvm::any_of(kernel.front().getOps<RingCreateOp>(),
                   [](RingCreateOp ring) {
                     return ring.getFiller() == Filler::Engine;
                   }) &&
      kernel.front().getOps<RolesOp>().empty())
    return kernel.emitOpError("has a ring, but no warps that fill it; run "
                              "--qgemm-specialize-warps");
  for (CopyOp copy : copies)
    if (failed(chip.require(Feature::TensorCopy, copy.getLoc(),
                            "a tensor copy engine")) ||
        failed(describeCopy(planned, copy)))
      return failure();
  if (failed(describeGrid(planned, loop)))
    return failure();
  if (chip.has(Feature::DependentLaunch))
    overlapWithNeighbours(planned, loop);
  removeRedundantOps(kernel);
  return dropUnusedParameters(launch, kernel);
}

struct PlanLaunch : qgemm::impl::PlanLaunchPassBase<PlanLaunch> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto plan = [&](PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                    ScheduleAttr schedule) {
      return launch.getTiles() ? success()
                               : planLaunch(launch, kernel, schedule, *target);
    };
    if (!target || failed(forEachLaunch(getOperation(), plan)))
      signalPassFailure();
  }
};

} // namespace
