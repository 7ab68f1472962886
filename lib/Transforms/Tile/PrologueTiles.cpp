// The tiles that a thread block computes before its K loop.
#include "TileBuilder.h"

#include "qgemm/Analysis/Prologue.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Leaves `b` where the first row and column of each tile are known.
static std::array<Value, 2> enterTiles(ImplicitLocOpBuilder &b,
                                       const Prologue::Step &step, Extents tile,
                                       ValueRange sizes) {
  Location loc = b.getLoc();
  Value zero = buildI32(b, loc, 0);
  int64_t columns = llvm::divideCeilSigned(step.most[1], tile[1]);
  if (step.most[0] <= tile[0] && columns == 1)
    return {zero, zero};
  Value count = buildAffineI32(
      b, loc, step.launch.domain[0].ceilDiv(tile[0]) * columns, {}, sizes);
  auto loop = scf::ForOp::create(b, zero, count, buildI32(b, loc, 1));
  b.setInsertionPointToStart(loop.getBody());
  AffineExpr at = b.getAffineDimExpr(0);
  auto apply = [&](AffineExpr expr) {
    return buildAffineI32(b, loc, expr, loop.getInductionVar(), {});
  };
  return {apply(at.floorDiv(columns) * tile[0]),
          columns == 1 ? zero : apply(at % columns * tile[1])};
}

/// A reduction's barriers would keep later loads from starting with the first.
static void loadFirst(Block &body) {
  Operation *firstOther = nullptr;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    bool isReady = llvm::all_of(op.getOperands(), [&](Value operand) {
      Operation *source = operand.getDefiningOp();
      return !firstOther || !source || source->getBlock() != &body ||
             source->isBeforeInBlock(firstOther);
    });
    if (!isReady || !(isa<LoadOp>(op) || isScalarArithmetic(&op)))
      firstOther = firstOther ? firstOther : &op;
    else if (firstOther)
      op.moveBefore(firstOther);
  }
}

static void buildStep(ImplicitLocOpBuilder b, const Prologue::Step &step,
                      const KernelContext &host,
                      const DenseMap<Value, Value> &copies,
                      ValueRange symbols) {
  Extents tile = step.chooseTile(WarpRole::of(b.getBlock()->getParent()).warps);
  int64_t run = takeDecision(step.fusion, Decision::Run);
  // A short row is reduced soonest by a whole warp.
  if (llvm::all_of(step.launch.outputs, [&](const Output &output) {
        return output.step[1] >= tile[1];
      }))
    run = std::clamp<int64_t>(tile[1] / kWarpSize, 1, run);
  auto op = PrologueOp::create(b, tile, run);
  qgemm::BarrierOp::create(b);
  b.createBlock(&op.getRegion());
  auto [row, column] = enterTiles(b, step, tile, symbols);
  ReadRules rules = step.launch.getRules(host.shapes);
  KernelContext context = {host.shapes,  rules, rules.getLimits(),
                           host.buffers, tile,  host.status};
  context.launch = &step.launch;
  TileBuilder tiles(b, context, row, column, symbols);
  for (const Output &output : step.launch.outputs)
    tiles.build(output.read);
  loadFirst(*b.getBlock());
  for (const Output &output : step.launch.outputs) {
    Value result = step.fusion->getResult(output.result);
    Location loc = output.read.first.getLoc();
    if (Value local = host.buffers.lookup(result))
      tiles.store(output, {1, 1}, local, loc);
  }
  if (llvm::none_of(step.fusion->getResults(),
                    [&](Value result) { return copies.contains(result); }))
    return;

  // The first block has a tile if any has. What is built for its stores stays
  // in this branch, which comes last.
  Value block = gpu::BlockIdOp::create(b, gpu::Dimension::x);
  enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, block,
                                   arith::ConstantIndexOp::create(b, 0)));
  for (const Output &output : step.launch.outputs)
    if (Value copy = copies.lookup(step.fusion->getResult(output.result)))
      tiles.store(output, {1, 1}, copy, output.read.first.getLoc());
}

void qgemm::buildPrologue(OpBuilder &builder, const Prologue &prologue,
                          KernelContext &host,
                          const DenseMap<Value, Value> &copies,
                          ValueRange symbols, int64_t depthRun) {
  auto tiles = dyn_cast<ForTilesOp>(builder.getBlock()->getParentOp());
  OpBuilder outside = tiles ? OpBuilder(tiles) : builder;
  for (auto [value, local] : prologue.getLocals())
    host.buffers[value] = LocalBufferOp::create(
        outside, value.getLoc(),
        BufferType::get(builder.getContext(),
                        getStorageType(getElementTypeOrSelf(value)),
                        kVectorBytes),
        local.rows, local.length, local.getPitch(depthRun));
  // Other warps may still be reading those buffers for the block's last tile.
  if (!prologue.getSteps().empty() && tiles && tiles.getDealing().isPersistent)
    qgemm::BarrierOp::create(builder, tiles.getLoc());
  for (const Prologue::Step &step : prologue.getSteps())
    buildStep({step.fusion->getLoc(), builder}, step, host, copies, symbols);
}
