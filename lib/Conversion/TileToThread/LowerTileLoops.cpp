#include "Groups.h"
#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Utils/PassUtils.h"
#include "qgemm/Utils/TileCounts.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERTILELOOPSPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Tile numbers run down a band of rows before they move to the next column, so
/// that blocks that run together share operands, and a cluster shares a column.
std::array<Value, 2> locateTile(ImplicitLocOpBuilder &b, Value tile, Value rows,
                                Value columns, int64_t band) {
  if (band == 1)
    return {arith::DivUIOp::create(b, tile, columns),
            arith::RemUIOp::create(b, tile, columns)};
  Value height = buildI32(b, b.getLoc(), band);
  Value perBand = arith::MulIOp::create(b, height, columns);
  Value firstRow = arith::MulIOp::create(
      b, arith::DivUIOp::create(b, tile, perBand), height);
  Value inBand = arith::RemUIOp::create(b, tile, perBand);
  height = arith::MinUIOp::create(b, height,
                                  arith::SubIOp::create(b, rows, firstRow));
  Value row = arith::AddIOp::create(b, firstRow,
                                    arith::RemUIOp::create(b, inBand, height));
  return {row, arith::DivUIOp::create(b, inBand, height)};
}

void lowerTileLoop(ForTilesOp op, ScheduleAttr schedule,
                   const GroupTable *table) {
  Location loc = op.getLoc();
  ImplicitLocOpBuilder b(loc, op);
  auto [rowCount, columnCount] = countTiles(op.getExtents(), schedule);
  Value rows = table ? table->countRows(b, op)
                     : buildAffineI32(b, loc, rowCount, {}, op.getSymbols());
  Value columns = buildAffineI32(b, loc, columnCount, {}, op.getSymbols());
  Value tile = NVVM::BlockIdXOp::create(b, b.getI32Type());
  auto enterIfBelow = [&](Value value, Value limit) {
    b.setInsertionPoint(
        scf::IfOp::create(b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                                   value, limit))
            .thenYield());
  };
  if (schedule.countSplits() > 1)
    tile = arith::DivUIOp::create(b, tile,
                                  buildI32(b, loc, schedule.countSplits()));
  if (schedule.isPersistent()) {
    Value tiles = arith::MulIOp::create(b, rows, columns);
    auto loop = scf::ForOp::create(b, tile, tiles,
                                   NVVM::GridDimXOp::create(b, b.getI32Type()));
    limitUnrolling(loop, 1);
    b.setInsertionPointToStart(loop.getBody());
    tile = loop.getInductionVar();
  } else if (table) {
    enterIfBelow(tile, arith::MulIOp::create(b, rows, columns));
  }

  SmallVector<Value> arguments(2);
  if (table) {
    GroupedRow group =
        table->find(b, op, arith::DivUIOp::create(b, tile, columns));
    if (op.getGroupingAttr().getKind() == GroupKind::Indices)
      enterIfBelow(buildI32(b, loc, 0), group.count);
    tile = arith::SubIOp::create(
        b, tile, arith::MulIOp::create(b, group.firstRow, columns));
    rows = group.rows;
    arguments.append({group.start, group.count, group.number});
  }
  for (auto [origin, number, extent] : llvm::zip(
           arguments, locateTile(b, tile, rows, columns, schedule.getBand()),
           Extents{schedule.getRows(), schedule.getColumns()}))
    origin = arith::MulIOp::create(b, number, buildI32(b, loc, extent),
                                   arith::IntegerOverflowFlags::nsw |
                                       arith::IntegerOverflowFlags::nuw);
  IRRewriter rewriter(op.getContext());
  rewriter.inlineBlockBefore(op.getBody(), b.getInsertionBlock(),
                             b.getInsertionPoint(), arguments);
  op.erase();
}

LogicalResult lowerTileLoops(gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
  // The loops of a kernel's roles share one table.
  DenseMap<Operation *, GroupTable> tables;
  WalkResult walk = kernel.walk([&](ForTilesOp op) -> WalkResult {
    if (!op.getGroups()) {
      lowerTileLoop(op, schedule, nullptr);
      return WalkResult::advance();
    }
    if (!llvm::all_of(op->getOperands(), [&](Value value) {
          return llvm::is_contained(kernel.getArguments(), value);
        }))
      return op.emitOpError(
          "expected groups and sizes that are parameters of the kernel");
    Operation *nest = kernel.getBody().findAncestorOpInRegion(*op);
    ImplicitLocOpBuilder b(op.getLoc(), nest);
    lowerTileLoop(op, schedule,
                  &tables.try_emplace(nest, b, op, schedule).first->second);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

struct LowerTileLoops : qgemm::impl::LowerTileLoopsPassBase<LowerTileLoops> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), lowerTileLoops)))
      signalPassFailure();
  }
};

} // namespace
