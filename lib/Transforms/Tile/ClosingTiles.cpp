// The tile that a cluster's first block computes after those of the matmul.
#include "TileBuilder.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Dialect/AsyncOps.h"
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

void qgemm::buildClosing(const Closing &closing, ForTilesOp tiles,
                         const KernelContext &host, ValueRange handover,
                         ValueRange outputs) {
  ImplicitLocOpBuilder b(closing.fusion->getLoc(), tiles->getNextNode());
  Location loc = b.getLoc();
  Extents tile = {int64_t(llvm::bit_ceil<uint64_t>(closing.rows)),
                  tiles.getShape()[1]};
  // Few elements for each of many threads take the least time.
  constexpr int64_t kMostRun = 8;
  auto threads =
      int64_t(llvm::bit_floor<uint64_t>(WarpRole::of(tiles).warps)) * kWarpSize;
  auto op = PrologueOp::create(
      b, tile, std::clamp<int64_t>(tile[0] * tile[1] / threads, 1, kMostRun));
  op->setAttr(kFirstBlockAttr, b.getUnitAttr());
  b.createBlock(&op.getRegion());

  Value zero = buildI32(b, loc, 0);
  Value block = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  Value column = buildAffineI32(
      b, loc, b.getAffineDimExpr(0).floorDiv(closing.countBlocks()) * tile[1],
      block, {});
  SmallVector<Value> symbols = tiles.getSymbols();
  symbols.append(host.shapes.getDataOffsets().size(), zero);
  ReadRules rules = closing.launch.getRules(host.shapes);
  KernelContext context = {host.shapes,  rules, rules.getLimits(),
                           host.buffers, tile,  host.status};
  context.launch = &closing.launch;
  for (auto [result, buffer] : llvm::zip(closing.host->getResults(), handover))
    context.buffers[result] = buffer;

  TileBuilder builder(b, context, zero, column, symbols);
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
