// The tiles that one block of a column computes after those of the matmul.
#include "TileBuilder.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Distributions/Columns.h"
#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<Value> qgemm::buildHandover(const Closing &closing,
                                        ForTilesOp tiles) {
  OpBuilder builder(tiles);
  int64_t columns = tiles.getShape()[1];
  return llvm::map_to_vector(
      closing.host->getResults(), [&](Value result) -> Value {
        auto type = BufferType::get(
            builder.getContext(), getStorageType(getElementTypeOrSelf(result)),
            kVectorBytes);
        auto buffer = LocalBufferOp::create(builder, result.getLoc(), type,
                                            closing.hostRows, columns, columns);
        buffer->setAttr(kFirstBlockAttr, builder.getUnitAttr());
        return buffer;
      });
}

/// Few elements for each of many threads take the least time.
static constexpr int64_t kMostRun = 8;

static int64_t countThreads(ForTilesOp tiles) {
  return int64_t(llvm::bit_floor<uint64_t>(WarpRole::of(tiles).warps)) *
         kWarpSize;
}

/// Leaves `b` where only the last block of column `number` goes on, once for
/// each `tile`. The block's first column is in `origin`, and then that tile's
/// first row and column are.
static void enterLastBlock(ImplicitLocOpBuilder &b, const Closing &closing,
                           ForTilesOp tiles, Value counters, Value number,
                           Extents tile, std::array<Value, 2> &origin) {
  auto build = [&](AffineExpr expr) {
    return buildAffineI32(b, b.getLoc(), expr, origin[1], tiles.getSymbols());
  };
  enterIf(b,
          ArriveOp::create(b, b.getI1Type(), counters, number,
                           findColumns(tiles.getDistribution()).getBlocks()));
  const Shape &domain = closing.launch.domain;
  if (int64_t columns = tiles.getShape()[1]; tile[1] < columns) {
    Value end = build(b.getAffineDimExpr(0) + columns);
    end = arith::MinUIOp::create(b, end, build(domain[1]));
    origin[1] = enterLoop(b, origin[1], end, buildI32(b, b.getLoc(), tile[1]));
  }
  if (tile[0] < closing.rows) {
    Value end = build(domain[0]);
    origin[0] = enterLoop(b, origin[0], end, buildI32(b, b.getLoc(), tile[0]));
  }
}

void qgemm::buildClosing(const Closing &closing, ForTilesOp tiles,
                         const KernelContext &host, ValueRange handover,
                         ValueRange outputs, Value counters) {
  ImplicitLocOpBuilder b(closing.fusion->getLoc(), tiles->getNextNode());
  Location loc = b.getLoc();
  int64_t threads = countThreads(tiles), columns = tiles.getShape()[1];
  Extents tile = {int64_t(llvm::bit_ceil<uint64_t>(closing.rows)),
                  columns & -columns};
  if (counters)
    tile[0] = std::clamp<int64_t>(threads * kMostRun / tile[1], 1, tile[0]);
  auto enterTile = [&] {
    auto op = PrologueOp::create(
        b, tile, std::clamp<int64_t>(tile[0] * tile[1] / threads, 1, kMostRun));
    b.createBlock(&op.getRegion());
    return op;
  };
  if (!counters)
    enterTile()->setAttr(kFirstBlockAttr, b.getUnitAttr());

  Value zero = buildI32(b, loc, 0);
  Value block = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  AffineExpr number = b.getAffineDimExpr(0).floorDiv(
      findColumns(tiles.getDistribution()).getBlocks());
  std::array<Value, 2> origin = {
      zero, buildAffineI32(b, loc, number * columns, block, {})};
  if (counters) {
    enterLastBlock(b, closing, tiles, counters,
                   buildAffineI32(b, loc, number, block, {}), tile, origin);
    enterTile();
  }

  SmallVector<Value> symbols = tiles.getSymbols();
  symbols.append(host.shapes.getDataOffsets().size(), zero);
  ReadRules rules = closing.launch.getRules(host.shapes);
  KernelContext context = {host.shapes,  rules, rules.getLimits(),
                           host.buffers, tile,  host.status};
  context.launch = &closing.launch;
  for (auto [result, buffer] : llvm::zip(closing.host->getResults(), handover))
    context.buffers[result] = buffer;

  TileBuilder builder(b, context, origin[0], origin[1], symbols);
  // What comes from memory need not wait for the other blocks.
  for (Read read : closing.launch.loads)
    if (read.first.getDefiningOp() != closing.host)
      builder.build(read);
  for (const Output &output : closing.launch.outputs)
    builder.build(output.read);
  for (const Output &output : closing.launch.outputs)
    builder.store(output, {1, 1}, outputs[output.result],
                  output.read.first.getLoc());
}
