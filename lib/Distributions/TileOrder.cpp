#include "TileOrder.h"

#include "qgemm/Distributions/Columns.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Groups seldom have several of the shorter tiles, which all cost the same.
static constexpr int64_t kTallRows = 32;

/// Tile numbers run down a band of rows before they move to the next column, so
/// that blocks that run together share operands, and a cluster shares a column.
///
/// A group's last tile is cheaper than the others, and the same blocks would
/// get all of those. So if the tile's `number` in the launch is given, the rows
/// of a column start one further in each wave.
static std::array<Value, 2> locateTile(ImplicitLocOpBuilder &b, Value tile,
                                       Value rows, Value columns, int64_t band,
                                       Value number) {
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
  Value row = arith::RemUIOp::create(b, inBand, height);
  if (number) {
    Value wave =
        arith::DivUIOp::create(b, arith::SubIOp::create(b, number, row),
                               NVVM::GridDimXOp::create(b, b.getI32Type()));
    row =
        arith::RemUIOp::create(b, arith::AddIOp::create(b, row, wave), height);
  }
  return {arith::AddIOp::create(b, firstRow, row),
          arith::DivUIOp::create(b, inBand, height)};
}

SmallVector<Value> qgemm::buildTileLoop(ImplicitLocOpBuilder &b, ForTilesOp op,
                                        Value rows, bool isExact,
                                        GroupFinder find) {
  Location loc = b.getLoc();
  ValueRange symbols = op.getSymbols();
  bool takesSlab = op->hasAttr(kSlabAttr) && symbols.size() >= 2;
  Value columns = buildAffineI32(
      b, loc,
      takesSlab
          ? b.getAffineSymbolExpr(symbols.size() - 1).ceilDiv(op.getShape()[1])
          : op.countTiles()[1],
      {}, symbols);
  Share share = op.getDistribution().buildShare(
      b, arith::MulIOp::create(b, rows, columns), int64_t(op.getSteps()),
      isExact);
  Value tile = share.tile;
  SmallVector<Value> arguments(2);
  if (find) {
    GroupedRow group = find(arith::DivUIOp::create(b, tile, columns));
    tile = arith::SubIOp::create(
        b, tile, arith::MulIOp::create(b, group.firstRow, columns));
    rows = group.rows;
    arguments.append({group.start, group.count, group.number});
  }
  Dealing dealing = op.getDealing();
  bool rotates = op.getGroups() && dealing.isPersistent &&
                 dealing.multicast == 1 && op.getShape()[0] >= kTallRows &&
                 !findColumns(op.getDistribution());
  for (auto [origin, number, extent] :
       llvm::zip(arguments,
                 locateTile(b, tile, rows, columns, dealing.band,
                            rotates ? share.tile : Value()),
                 op.getShape()))
    origin = arith::MulIOp::create(b, number, buildI32(b, loc, extent),
                                   arith::IntegerOverflowFlags::nsw |
                                       arith::IntegerOverflowFlags::nuw);
  if (takesSlab)
    arguments[1] = arith::AddIOp::create(
        b, arguments[1], symbols[symbols.size() - 2],
        arith::IntegerOverflowFlags::nsw | arith::IntegerOverflowFlags::nuw);
  if (op.getSteps())
    arguments.append({share.begin, share.end, share.place, share.sharers});
  return arguments;
}

LogicalResult qgemm::expectGroupOperands(Operation *loop, bool expected) {
  auto op = cast<ForTilesOp>(loop);
  if (bool(op.getGroups()) == expected && bool(op.getStatus()) == expected)
    return success();
  return op.emitOpError(
      "expected groups and a status with #qgemm.grouped, and only then");
}

void qgemm::enterIfBelow(ImplicitLocOpBuilder &b, Value value, Value limit) {
  enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value, limit));
}
