#include "GroupTable.h"

#include "qgemm/Distributions/SortedRows.h"

using namespace mlir;
using namespace mlir::qgemm;
using Predicate = arith::CmpIPredicate;

static Value i32(ImplicitLocOpBuilder &b, int64_t value) {
  return buildI32(b, b.getLoc(), value);
}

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

void GroupTable::write(ImplicitLocOpBuilder &b, Column column, Value group,
                       Value value) const {
  LLVM::StoreOp::create(b, value, locate(b, column, group));
}

/// A binary search counts the groups that end at or before the row.
GroupedRow GroupTable::find(ImplicitLocOpBuilder &b, Value row) const {
  Value group = i32(b, 0), first = group, one = i32(b, 1);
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

SmallVector<Value> GroupTable::buildLoop(ImplicitLocOpBuilder &b,
                                         ForTilesOp op) const {
  Value rows = makeUniform(b, read(b, Column::RowsUpTo, i32(b, groups - 1)));
  return buildTileLoop(b, op, rows, /*isExact=*/false,
                       [&](Value row) { return find(b, row); });
}

static Value shuffle(ImplicitLocOpBuilder &b, Value value, NVVM::ShflKind kind,
                     int64_t lane) {
  return NVVM::ShflOp::create(
      b, value.getType(), i32(b, -1), value, i32(b, lane),
      i32(b, kind == NVVM::ShflKind::up ? 0 : kWarpSize - 1), kind, UnitAttr());
}

Scan::Scan(ImplicitLocOpBuilder &b, Value limit)
    : b(b), limit(limit), carry(i32(b, 0)),
      lane(buildLaneNumber(b, b.getLoc())) {}

std::pair<Value, Value> Scan::add(Value term) {
  Value sum = arith::MinUIOp::create(b, term, limit), zero = i32(b, 0);
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2)
    sum = plus(sum, takeFromBelow(sum, distance, zero));
  sum = plus(sum, carry);
  Value before = takeFromBelow(sum, 1, carry);
  carry = shuffle(b, sum, NVVM::ShflKind::idx, kWarpSize - 1);
  return {before, sum};
}

Value Scan::plus(Value x, Value y) {
  return arith::MinUIOp::create(b, arith::AddIOp::create(b, x, y), limit);
}

Value Scan::takeFromBelow(Value value, int64_t distance, Value otherwise) {
  Value exists =
      arith::CmpIOp::create(b, Predicate::uge, lane, i32(b, distance));
  return arith::SelectOp::create(
      b, exists, shuffle(b, value, NVVM::ShflKind::up, distance), otherwise);
}

Value mlir::qgemm::buildTotalRows(ImplicitLocOpBuilder &b, ForTilesOp op) {
  return buildAffineI32(b, b.getLoc(), op.getExtents().getResult(0), {},
                        op.getSymbols());
}

AffineExpr mlir::qgemm::countTileRows(ForTilesOp op, AffineExpr rows) {
  int64_t cluster = op.getDealing().multicast;
  return rows.ceilDiv(op.getShape()[0] * cluster) * cluster;
}

/// No group has more tiles than rows, and each leaves at most one partly empty.
SmallVector<AffineExpr, 2>
mlir::qgemm::boundTileRows(ForTilesOp op, int64_t groups, int64_t padding) {
  int64_t cluster = op.getDealing().multicast,
          height = op.getShape()[0] * cluster;
  AffineExpr rows = op.getExtents().getResult(0);
  AffineExpr padded = rows.ceilDiv(padding) * padding;
  return {(padded.ceilDiv(height) + groups) * cluster,
          rows * (llvm::divideCeilSigned(padding, height) * cluster)};
}

Value mlir::qgemm::loadEntry(ImplicitLocOpBuilder &b, Value buffer,
                             Value number) {
  Type type = cast<BufferType>(buffer.getType()).getElementType();
  Value pointer = castToPointer(b, b.getLoc(), buffer);
  return LLVM::LoadOp::create(
      b, type,
      LLVM::GEPOp::create(b, pointer.getType(), type, pointer, number));
}

std::pair<Value, Value> mlir::qgemm::loadIndex(ImplicitLocOpBuilder &b,
                                               ForTilesOp op, Value number,
                                               int64_t groups) {
  Value index = loadEntry(b, op.getGroups(), number);
  Value isBad = arith::CmpIOp::create(
      b, Predicate::uge, index,
      arith::ConstantIntOp::create(b, index.getType(), groups));
  if (!index.getType().isInteger(32))
    index = arith::TruncIOp::create(b, b.getI32Type(), index);
  return {index, isBad};
}

void mlir::qgemm::storeFault(ImplicitLocOpBuilder &b, Value status,
                             ::qgemm::runtime::Fault fault) {
  LLVM::StoreOp::create(b, i32(b, int64_t(fault)),
                        castToPointer(b, b.getLoc(), status));
}

void mlir::qgemm::report(ImplicitLocOpBuilder &b, ForTilesOp op, Value isBad,
                         ::qgemm::runtime::Fault fault) {
  buildIf(b, isBad, [&] {
    if (op->hasAttr(kEarlyAttr))
      AwaitPredecessorOp::create(b);
    storeFault(b, op.getStatus(), fault);
  });
}

LogicalResult
mlir::qgemm::verifyInner(function_ref<InFlightDiagnostic()> emitError,
                         WorkDistribution inner, int64_t groups) {
  if (!inner.hasGroups() && groups >= 1 && groups <= GroupingAttr::kMaxGroups)
    return success();
  return emitError() << "expected 1 to " << GroupingAttr::kMaxGroups
                     << " groups around a distribution without any, but got "
                     << groups;
}

LogicalResult mlir::qgemm::verifyEntries(Operation *loop, bool areIndices) {
  if (failed(expectGroupOperands(loop, /*expected=*/true)))
    return failure();
  Type entry = cast<ForTilesOp>(loop).getGroups().getType().getElementType();
  if (entry.isInteger(32) || (areIndices && entry.isInteger(64)))
    return success();
  return loop->emitOpError()
         << "expected groups of i32, or indices of i64, but got " << entry;
}
