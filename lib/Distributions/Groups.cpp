// Finds the group that a tile belongs to, from counts that lie on the device or
// from the number of batches.
#include "GroupTable.h"

using namespace mlir;
using namespace mlir::qgemm;
using ::qgemm::runtime::Fault;
using Predicate = arith::CmpIPredicate;

static Value i32(ImplicitLocOpBuilder &b, int64_t value) {
  return buildI32(b, b.getLoc(), value);
}

static Value clamp(ImplicitLocOpBuilder &b, Value value, Value low,
                   Value high) {
  return arith::MinSIOp::create(b, arith::MaxSIOp::create(b, value, low), high);
}

/// For one warp.
static void fillTable(ImplicitLocOpBuilder &b, GroupedAttr distribution,
                      ForTilesOp op, const GroupTable &table) {
  using Column = GroupTable::Column;
  int64_t groups = distribution.getGroups();
  Location loc = b.getLoc();
  GroupingAttr grouping = distribution.getGrouping();
  bool hasOffsets = grouping.getKind() == GroupKind::Offsets;
  int64_t skipped = distribution.getEntries() - groups;
  Value zero = i32(b, 0), total = buildTotalRows(b, op);

  // Each lane has a group in each turn. All loads start before the first sum.
  struct Turn {
    Value group, exists, given, previous;
  };
  SmallVector<Turn> turns;
  for (int64_t first = 0; first < groups; first += kWarpSize) {
    Turn &turn = turns.emplace_back();
    Value own =
        arith::AddIOp::create(b, buildLaneNumber(b, loc), i32(b, first));
    turn.exists = arith::CmpIOp::create(b, Predicate::ult, own, i32(b, groups));
    turn.group = arith::MinUIOp::create(b, own, i32(b, groups - 1));
    Value at = arith::AddIOp::create(b, turn.group, i32(b, skipped));
    turn.given = loadEntry(b, op.getGroups(), at);
    if (hasOffsets) {
      Value below = arith::MaxSIOp::create(
          b, arith::SubIOp::create(b, at, i32(b, 1)), zero);
      turn.previous = arith::SelectOp::create(
          b, arith::CmpIOp::create(b, Predicate::eq, at, zero), zero,
          loadEntry(b, op.getGroups(), below));
    }
  }

  AffineExpr rows = b.getAffineDimExpr(0);
  auto roundUp = [&](int64_t multiple) {
    return rows.ceilDiv(multiple) * multiple;
  };
  AffineExpr tileRows = countTileRows(op, roundUp(distribution.getPadding()));
  Scan starts(b, total);
  Scan ends(b, buildAffineI32(b, loc, distribution.boundTileRows(op).front(),
                              {}, op.getSymbols()));
  for (const Turn &turn : turns) {
    Value wanted = turn.given, start, room;
    if (hasOffsets) {
      start = clamp(b, turn.previous, zero, total);
      wanted =
          arith::SubIOp::create(b, clamp(b, turn.given, start, total), start);
    } else if (grouping.getKind() == GroupKind::Masked) {
      room = arith::DivUIOp::create(b, total, i32(b, groups));
      start = arith::MulIOp::create(b, turn.group, room);
    } else {
      start = starts
                  .add(buildAffineI32(b, loc, roundUp(grouping.getAlign()),
                                      clamp(b, wanted, zero, total), {}))
                  .first;
    }
    Value count = clamp(b, wanted, zero,
                        room ? room : arith::SubIOp::create(b, total, start));
    Value isBad = arith::CmpIOp::create(
        b, Predicate::ne, turn.given,
        hasOffsets ? arith::AddIOp::create(b, start, count) : count);
    if (hasOffsets)
      isBad = arith::OrIOp::create(
          b, isBad,
          arith::CmpIOp::create(b, Predicate::ne, turn.previous, start));
    Value end = ends.add(buildAffineI32(b, loc, tileRows, count, {})).second;

    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(scf::IfOp::create(b, turn.exists).thenYield());
    table.write(b, Column::RowsUpTo, turn.group, end);
    table.write(b, Column::Start, turn.group, start);
    table.write(b, Column::Count, turn.group, count);
    report(b, op, isBad, Fault::GroupExtent);
  }
}

/// Each row is a group of its own. A tile whose index is bad is skipped.
static SmallVector<Value> buildLoopOverRows(ImplicitLocOpBuilder &b,
                                            ForTilesOp op, int64_t groups) {
  Value rows = i32(b, op.getDealing().multicast);
  return buildTileLoop(
      b, op, arith::MulIOp::create(b, buildTotalRows(b, op), rows),
      /*isExact=*/false, [&](Value row) {
        Value zero = i32(b, 0), start = arith::DivUIOp::create(b, row, rows);
        auto [index, isBad] = loadIndex(b, op, start, groups);
        report(b, op, isBad, Fault::GroupIndex);
        GroupedRow group = {
            start,
            makeUniform(b, arith::SelectOp::create(b, isBad, zero, i32(b, 1))),
            makeUniform(b, index), arith::MulIOp::create(b, start, rows), rows};
        enterIfBelow(b, zero, group.count);
        return group;
      });
}

LogicalResult GroupedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  WorkDistribution inner, GroupingAttr grouping,
                                  int64_t groups, int64_t entries,
                                  int64_t padding) {
  if (failed(verifyInner(emitError, inner, groups)))
    return failure();
  int64_t spare = grouping.getKind() == GroupKind::Offsets ? 1 : 0;
  if (grouping.getKind() != GroupKind::Indices &&
      (entries < groups || entries > groups + spare))
    return emitError() << "expected an entry for each of " << groups
                       << " groups, but got " << entries;
  if (padding != 1 && padding != grouping.getAlign())
    return emitError()
           << "expected a padding of 1 or the grouping's alignment, but got "
           << padding;
  return success();
}

LogicalResult GroupedAttr::verifyLoop(Operation *loop) const {
  return verifyEntries(loop, getGrouping().getKind() == GroupKind::Indices);
}

SmallVector<AffineExpr, 2> GroupedAttr::boundTileRows(Operation *loop) const {
  SmallVector<AffineExpr, 2> bounds = qgemm::boundTileRows(
      llvm::cast<ForTilesOp>(loop), getGroups(), getPadding());
  if (getGrouping().getKind() == GroupKind::Indices)
    return {bounds.back()};
  return bounds;
}

Value GroupedAttr::buildSetup(ImplicitLocOpBuilder &b, Operation *loop) const {
  if (getGrouping().getKind() == GroupKind::Indices)
    return {};
  Value table =
      ScratchOp::create(b, getSharedPointerType(b.getContext()),
                        getGroups() * kGroupTableBytes, /*alignment=*/4);
  Value isFirst = arith::CmpIOp::create(
      b, Predicate::eq, buildUniformWarpNumber(b, b.getLoc()), i32(b, 0));
  buildIf(b, isFirst, [&] {
    fillTable(b, *this, llvm::cast<ForTilesOp>(loop), {getGroups(), table});
  });
  NVVM::Barrier0Op::create(b);
  return table;
}

SmallVector<Value> GroupedAttr::buildLoop(ImplicitLocOpBuilder &b,
                                          Operation *loop, Value setup) const {
  auto op = llvm::cast<ForTilesOp>(loop);
  return setup ? GroupTable(getGroups(), setup).buildLoop(b, op)
               : buildLoopOverRows(b, op, getGroups());
}

LogicalResult BatchedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  WorkDistribution inner, AffineMapAttr shape) {
  if (shape.getValue().getNumDims() != 0 ||
      shape.getValue().getNumResults() != 2)
    return emitError()
           << "expected a map from symbols to batches and rows, but got "
           << shape;
  return verifyInner(emitError, inner, /*groups=*/1);
}

LogicalResult BatchedAttr::verifyLoop(Operation *loop) const {
  size_t symbols = llvm::cast<ForTilesOp>(loop).getSymbols().size();
  if (getShape().getValue().getNumSymbols() != symbols)
    return loop->emitOpError() << "expected batches of its " << symbols
                               << " symbols, but got " << getShape();
  return expectGroupOperands(loop, /*expected=*/false);
}

SmallVector<AffineExpr, 2> BatchedAttr::boundTileRows(Operation *loop) const {
  AffineMap shape = getShape().getValue();
  return {countTileRows(llvm::cast<ForTilesOp>(loop), shape.getResult(1)) *
          shape.getResult(0)};
}

Value BatchedAttr::buildSetup(ImplicitLocOpBuilder &, Operation *) const {
  return {};
}

SmallVector<Value> BatchedAttr::buildLoop(ImplicitLocOpBuilder &b,
                                          Operation *loop, Value) const {
  auto op = llvm::cast<ForTilesOp>(loop);
  auto build = [&](AffineExpr expr) {
    return buildAffineI32(b, b.getLoc(), expr, {}, op.getSymbols());
  };
  AffineMap shape = getShape().getValue();
  Value count = build(shape.getResult(1));
  Value rows = build(countTileRows(op, shape.getResult(1)));
  Value all = arith::MulIOp::create(b, rows, build(shape.getResult(0)));
  return buildTileLoop(
      b, op, all, /*isExact=*/true, [&](Value row) -> GroupedRow {
        Value number = arith::DivUIOp::create(b, row, rows);
        return {arith::MulIOp::create(b, number, count), count, number,
                arith::MulIOp::create(b, number, rows), rows};
      });
}
