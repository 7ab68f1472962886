// Finds the group that a tile belongs to, from counts that lie on the device or
// from the number of batches.
#include "TileOrder.h"

#include "qgemm/Runtime/Fault.h"

using namespace mlir;
using namespace mlir::qgemm;
using ::qgemm::runtime::Fault;
using Predicate = arith::CmpIPredicate;

namespace {

Value i32(ImplicitLocOpBuilder &b, int64_t value) {
  return buildI32(b, b.getLoc(), value);
}

Value shuffle(ImplicitLocOpBuilder &b, Value value, NVVM::ShflKind kind,
              int64_t lane) {
  return NVVM::ShflOp::create(
      b, value.getType(), i32(b, -1), value, i32(b, lane),
      i32(b, kind == NVVM::ShflKind::up ? 0 : kWarpSize - 1), kind, UnitAttr());
}

Value clamp(ImplicitLocOpBuilder &b, Value value, Value low, Value high) {
  return arith::MinSIOp::create(b, arith::MaxSIOp::create(b, value, low), high);
}

Value buildTotalRows(ImplicitLocOpBuilder &b, ForTilesOp op) {
  return buildAffineI32(b, b.getLoc(), op.getExtents().getResult(0), {},
                        op.getSymbols());
}

Value loadEntry(ImplicitLocOpBuilder &b, ForTilesOp op, Value number) {
  Type type = op.getGroups().getType().getElementType();
  Value pointer = castToPointer(b, b.getLoc(), op.getGroups());
  return LLVM::LoadOp::create(
      b, type,
      LLVM::GEPOp::create(b, pointer.getType(), type, pointer, number));
}

void report(ImplicitLocOpBuilder &b, ForTilesOp op, Value isBad, Fault fault) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(scf::IfOp::create(b, isBad).thenYield());
  LLVM::StoreOp::create(b, i32(b, int64_t(fault)),
                        castToPointer(b, b.getLoc(), op.getStatus()));
}

/// Running sums over a warp's lanes and over several turns. They stop at
/// `limit`, so that no input makes them wrap.
class Scan {
public:
  Scan(ImplicitLocOpBuilder &b, Value limit)
      : b(b), limit(limit), carry(i32(b, 0)),
        lane(buildLaneNumber(b, b.getLoc())) {}

  /// The sums without and with the lane's own term.
  std::pair<Value, Value> add(Value term) {
    Value sum = arith::MinUIOp::create(b, term, limit), zero = i32(b, 0);
    for (int64_t distance = 1; distance < kWarpSize; distance *= 2)
      sum = plus(sum, takeFromBelow(sum, distance, zero));
    sum = plus(sum, carry);
    Value before = takeFromBelow(sum, 1, carry);
    carry = shuffle(b, sum, NVVM::ShflKind::idx, kWarpSize - 1);
    return {before, sum};
  }

private:
  Value plus(Value x, Value y) {
    return arith::MinUIOp::create(b, arith::AddIOp::create(b, x, y), limit);
  }

  Value takeFromBelow(Value value, int64_t distance, Value otherwise) {
    Value exists =
        arith::CmpIOp::create(b, Predicate::uge, lane, i32(b, distance));
    return arith::SelectOp::create(
        b, exists, shuffle(b, value, NVVM::ShflKind::up, distance), otherwise);
  }

  ImplicitLocOpBuilder &b;
  Value limit, carry, lane;
};

/// Rows of tiles are numbered group after group.
class GroupTable {
public:
  /// `table` is null for indices, where each row is a group.
  GroupTable(GroupedAttr distribution, Value table)
      : distribution(distribution), groups(distribution.getGroups()),
        cluster(distribution.getDealing().multicast), table(table) {}

  /// For one warp.
  void fill(ImplicitLocOpBuilder &b, ForTilesOp op) const;
  Value countRows(ImplicitLocOpBuilder &b, ForTilesOp op) const;
  /// A group without rows, as a bad index gives, must be skipped.
  GroupedRow find(ImplicitLocOpBuilder &b, ForTilesOp op, Value row) const;

private:
  enum class Column : uint8_t { RowsUpTo, Start, Count };

  Value locate(ImplicitLocOpBuilder &b, Column column, Value group) const;
  Value read(ImplicitLocOpBuilder &b, Column column, Value group) const;

  GroupedAttr distribution;
  int64_t groups, cluster;
  Value table;
};

} // namespace

Value GroupTable::locate(ImplicitLocOpBuilder &b, Column column,
                         Value group) const {
  AffineExpr word = b.getAffineDimExpr(0) + int64_t(column) * groups;
  return buildByteOffset(b, b.getLoc(), table,
                         buildAffineI32(b, b.getLoc(), word * 4, group, {}));
}

Value GroupTable::read(ImplicitLocOpBuilder &b, Column column,
                       Value group) const {
  return LLVM::LoadOp::create(b, b.getI32Type(), locate(b, column, group));
}

void GroupTable::fill(ImplicitLocOpBuilder &b, ForTilesOp op) const {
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
    turn.given = loadEntry(b, op, at);
    if (hasOffsets) {
      Value below = arith::MaxSIOp::create(
          b, arith::SubIOp::create(b, at, i32(b, 1)), zero);
      turn.previous = arith::SelectOp::create(
          b, arith::CmpIOp::create(b, Predicate::eq, at, zero), zero,
          loadEntry(b, op, below));
    }
  }

  AffineExpr rows = b.getAffineDimExpr(0);
  auto roundUp = [&](int64_t multiple) {
    return rows.ceilDiv(multiple) * multiple;
  };
  AffineExpr tileRows =
      roundUp(distribution.getPadding()).ceilDiv(op.getShape()[0] * cluster) *
      cluster;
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
    LLVM::StoreOp::create(b, end, locate(b, Column::RowsUpTo, turn.group));
    LLVM::StoreOp::create(b, start, locate(b, Column::Start, turn.group));
    LLVM::StoreOp::create(b, count, locate(b, Column::Count, turn.group));
    report(b, op, isBad, Fault::GroupExtent);
  }
}

Value GroupTable::countRows(ImplicitLocOpBuilder &b, ForTilesOp op) const {
  if (table)
    return makeUniform(b, read(b, Column::RowsUpTo, i32(b, groups - 1)));
  return arith::MulIOp::create(b, buildTotalRows(b, op), i32(b, cluster));
}

GroupedRow GroupTable::find(ImplicitLocOpBuilder &b, ForTilesOp op,
                            Value row) const {
  Value zero = i32(b, 0), one = i32(b, 1);
  if (!table) {
    Value rows = i32(b, cluster);
    Value start = arith::DivUIOp::create(b, row, rows);
    Value index = loadEntry(b, op, start);
    Value isBad = arith::CmpIOp::create(
        b, Predicate::uge, index,
        arith::ConstantIntOp::create(b, index.getType(), groups));
    report(b, op, isBad, Fault::GroupIndex);
    if (!index.getType().isInteger(32))
      index = arith::TruncIOp::create(b, b.getI32Type(), index);
    return {start, makeUniform(b, arith::SelectOp::create(b, isBad, zero, one)),
            makeUniform(b, index), arith::MulIOp::create(b, start, rows), rows};
  }

  // A binary search counts the groups that end at or before the row.
  Value group = zero, first = zero;
  for (auto step = int64_t(llvm::bit_ceil<uint64_t>(groups)) / 2; step > 0;
       step /= 2) {
    Value next = arith::MinUIOp::create(
        b, arith::AddIOp::create(b, group, i32(b, step)), i32(b, groups));
    Value end = read(b, Column::RowsUpTo, arith::SubIOp::create(b, next, one));
    Value isBefore = arith::CmpIOp::create(b, Predicate::ule, end, row);
    group = arith::SelectOp::create(b, isBefore, next, group);
    first = arith::SelectOp::create(b, isBefore, end, first);
  }
  Value rows =
      arith::SubIOp::create(b, read(b, Column::RowsUpTo, group), first);
  return {makeUniform(b, read(b, Column::Start, group)),
          makeUniform(b, read(b, Column::Count, group)), makeUniform(b, group),
          makeUniform(b, first), makeUniform(b, rows)};
}

static LogicalResult verifyInner(function_ref<InFlightDiagnostic()> emitError,
                                 WorkDistribution inner, int64_t groups) {
  if (!inner.hasGroups() && groups >= 1 && groups <= GroupingAttr::kMaxGroups)
    return success();
  return emitError() << "expected 1 to " << GroupingAttr::kMaxGroups
                     << " groups around a distribution without any, but got "
                     << groups;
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
  if (failed(expectGroupOperands(loop, /*expected=*/true)))
    return failure();
  Type entry =
      llvm::cast<ForTilesOp>(loop).getGroups().getType().getElementType();
  if (entry.isInteger(32) ||
      (getGrouping().getKind() == GroupKind::Indices && entry.isInteger(64)))
    return success();
  return loop->emitOpError()
         << "expected groups of i32, or indices of i64, but got " << entry;
}

SmallVector<AffineExpr, 2> GroupedAttr::boundTileRows(Operation *loop) const {
  auto op = llvm::cast<ForTilesOp>(loop);
  int64_t cluster = getDealing().multicast, height = op.getShape()[0] * cluster;
  AffineExpr rows = op.getExtents().getResult(0);
  // No group has more tiles than rows, and each leaves at most one partly
  // empty.
  AffineExpr oneEach =
      rows * (llvm::divideCeilSigned(getPadding(), height) * cluster);
  if (getGrouping().getKind() == GroupKind::Indices)
    return {oneEach};
  AffineExpr padded = rows.ceilDiv(getPadding()) * getPadding();
  return {(padded.ceilDiv(height) + getGroups()) * cluster, oneEach};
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
    GroupTable(*this, table).fill(b, llvm::cast<ForTilesOp>(loop));
  });
  NVVM::Barrier0Op::create(b);
  return table;
}

SmallVector<Value> GroupedAttr::buildLoop(ImplicitLocOpBuilder &b,
                                          Operation *loop, Value setup) const {
  auto op = llvm::cast<ForTilesOp>(loop);
  GroupTable table(*this, setup);
  return buildTileLoop(b, op, table.countRows(b, op), /*isExact=*/false,
                       [&](Value row) {
                         GroupedRow group = table.find(b, op, row);
                         if (getGrouping().getKind() == GroupKind::Indices)
                           enterIfBelow(b, i32(b, 0), group.count);
                         return group;
                       });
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

/// The rows of tiles that cover one batch.
static AffineExpr countTileRows(ForTilesOp op, AffineMap shape) {
  int64_t cluster = op.getDealing().multicast;
  return shape.getResult(1).ceilDiv(op.getShape()[0] * cluster) * cluster;
}

SmallVector<AffineExpr, 2> BatchedAttr::boundTileRows(Operation *loop) const {
  AffineMap shape = getShape().getValue();
  return {countTileRows(llvm::cast<ForTilesOp>(loop), shape) *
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
  Value rows = build(countTileRows(op, shape));
  Value all = arith::MulIOp::create(b, rows, build(shape.getResult(0)));
  return buildTileLoop(
      b, op, all, /*isExact=*/true, [&](Value row) -> GroupedRow {
        Value number = arith::DivUIOp::create(b, row, rows);
        return {arith::MulIOp::create(b, number, count), count, number,
                arith::MulIOp::create(b, number, rows), rows};
      });
}
