#include "PlannedLaunch.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Distributions/Columns.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Transforms/Passes.h"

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

/// The blocks that reductions span, which are those of a row of tiles, or 1.
FailureOr<int64_t> countBlocksAcross(ForTilesOp loop) {
  int64_t count = 1;
  Dealing dealing = loop.getDealing();
  WalkResult walk = loop->getParentOfType<gpu::GPUFuncOp>().walk(
      [&](Operation *op) -> WalkResult {
        auto blocks = op->getAttrOfType<IntegerAttr>(kAcrossClusterAttr);
        if (!blocks)
          return WalkResult::advance();
        count = int64_t(blocks.getValue().getLimitedValue(INT32_MAX));
        if (count > kMaxClusterBlocks || loop.countTiles()[1] != count ||
            dealing.isPersistent || dealing.band > 1 || dealing.scope)
          return op->emitOpError()
                 << "expected a plain grid with " << count
                 << " tiles in a row, at most " << kMaxClusterBlocks;
        return WalkResult::advance();
      });
  return walk.wasInterrupted() ? FailureOr<int64_t>() : count;
}

LogicalResult describeGrid(PlannedLaunch &planned, ForTilesOp loop) {
  PlanLaunchOp launch = planned.launch;
  Dealing dealing = loop.getDealing();
  AffineExpr perRow = loop.countTiles()[1] * dealing.sharers;
  SmallVector<AffineExpr, 2> tiles = loop.getDistribution().boundTileRows(loop);
  // The blocks of a column all run, unless there are no rows.
  ColumnsAttr columns = findColumns(loop.getDistribution());
  if (columns)
    tiles = {perRow * 0 + columns.getBlocks(),
             tiles.back() * columns.getBlocks()};
  for (AffineExpr &count : tiles)
    count = planned.toPlan(count * perRow, loop.getSymbols());
  if (llvm::is_contained(tiles, AffineExpr()))
    return loop.emitOpError(
        "expected extents that depend only on the plan's sizes");
  gpu::GPUFuncOp kernel = planned.kernel;
  SmallVector<RolesOp> roles = collectOps<RolesOp>(kernel);
  launch.setTiles(planned.getPlanMap(tiles));
  launch.setThreads(kWarpSize * (roles.empty()
                                     ? WarpRole::of(loop).warps
                                     : llvm::sum_of(roles.front().getWarps())));
  FailureOr<int64_t> across = countBlocksAcross(loop);
  if (failed(across))
    return failure();
  launch.setCluster(columns && columns.getCluster()
                        ? columns.getBlocks()
                        : *across * dealing.getClusterSize());
  launch.setPersistent(dealing.isPersistent && !columns);
  if (int64_t blocks = takeDecision(kernel, Decision::Blocks))
    launch.setBlocks(blocks);
  bool isOpen = takeDecision(kernel, Decision::OpenBound) && !roles.empty();
  if (int64_t blocks = takeDecision(kernel, Decision::MinBlocks);
      blocks && !isOpen)
    launch.setMinBlocks(blocks);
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
                         const Chip &chip) {
  PlannedLaunch planned = {
      launch,
      kernel,
      llvm::to_vector_of<Value>(
          launch->getParentOfType<PlanOp>().getOps<PlanSizeOp>()),
      takeDecision(kernel, Decision::Fetch),
      takeDecision(kernel, Decision::EarlyBytes),
      takeDecision(kernel, Decision::EvictFirst) != 0};
  SmallVector<CopyOp> copies;
  ForTilesOp loop;
  kernel.walk([&](CopyOp op) {
    if (getFiller(op.getRing()) == Filler::Engine && !SortedRows(op))
      copies.push_back(op);
  });
  kernel.walk([&](ForTilesOp op) { loop = loop ? loop : op; });
  if (!loop)
    return kernel.emitOpError("expected a qgemm.for_tiles");
  if (llvm::any_of(kernel.front().getOps<RingCreateOp>(),
                   [](RingCreateOp ring) {
                     return ring.getFiller() == Filler::Engine;
                   }) &&
      kernel.front().getOps<RolesOp>().empty())
    return kernel.emitOpError("has a ring, but no warps that fill it; run "
                              "--qgemm-specialize-warps");
  auto describe = [&](auto copy) {
    return succeeded(chip.require(Feature::TensorCopy, copy.getLoc(),
                                  "a tensor copy engine")) &&
           succeeded(describeCopy(planned, copy));
  };
  if (!llvm::all_of(copies, describe) ||
      !llvm::all_of(collectOps<CopyOutOp>(kernel), describe) ||
      failed(describeGrid(planned, loop)))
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
    auto plan = [&](PlanLaunchOp launch, gpu::GPUFuncOp kernel) {
      return launch.getTiles() ? success()
                               : planLaunch(launch, kernel, *target);
    };
    if (!target || failed(forEachLaunch(getOperation(), plan)))
      signalPassFailure();
  }
};

} // namespace
