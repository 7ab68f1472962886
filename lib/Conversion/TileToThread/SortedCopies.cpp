// One warp copies the rows of a sorted group into a ring, from wherever they
// lie. It leaves the rows past the group's last as they are.
#include "Fragments.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Distributions/SortedRows.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class RowCopier {
public:
  RowCopier(ImplicitLocOpBuilder &b, CopyOp op)
      : b(b), op(op), rows(op),
        tile(op.getRing().getType().getTiles()[op.getTile()]),
        bytes(getStorageBytes(tile.getElementType())),
        lanesOfRow(std::min(tile.getRowBytes() / kVectorBytes, kMostLanes)) {}

  LogicalResult build() {
    AffineExpr map = op.getMap().getResult(0), column = b.getAffineDimExpr(1);
    if (!areEqual(map, map.replace(column, column * 0) + column) ||
        tile.getRun() != SharedType::kPlainRun || tile.getDense() ||
        tile.getPackedBits() || tile.isShort() || tile.getTransposed() ||
        getRole(b).warps != 1 ||
        op.getBuffer().getType().getAlignment() < kVectorBytes)
      return op.emitOpError(
          "expected one warp to copy sorted rows, aligned and in plain order");
    Value lane = buildLaneNumber(b, b.getLoc());
    ownRow = arith::DivUIOp::create(b, lane, i32(lanesOfRow));
    ownByte = arith::MulIOp::create(
        b, arith::RemUIOp::create(b, lane, i32(lanesOfRow)), i32(kVectorBytes));
    slot = castToPointer(
        b, b.getLoc(),
        RingSlotOp::create(b, tile, op.getRing(), op.getTile(), false));
    // A cluster's second tile may lie wholly past the group.
    left = arith::MinSIOp::create(
        b, arith::SubIOp::create(b, rows.getCount(), op.getRow()),
        i32(tile.getRows()));
    AffineExpr columns = op.getLimits().getResult(1);
    if (areEqual(columns % tile.getColumns(), columns * 0)) {
      copyRows();
      return success();
    }
    // Only the last step pays for cutting its copies short.
    Value rest = arith::SubIOp::create(
        b, buildAffineI32(b, b.getLoc(), columns, {}, op.getSymbols()),
        op.getColumn());
    auto branch =
        scf::IfOp::create(b,
                          arith::CmpIOp::create(b, arith::CmpIPredicate::sge,
                                                rest, i32(tile.getColumns())),
                          /*withElseRegion=*/true);
    b.setInsertionPoint(branch.thenYield());
    copyRows();
    b.setInsertionPoint(branch.elseYield());
    restBytes = arith::MulIOp::create(b, rest, i32(bytes));
    copyRows();
    return success();
  }

private:
  /// Few lanes share a row, so that each looks few up. A band is the rows of
  /// one instruction, and the lookups of several wait together.
  static constexpr int64_t kMostLanes = 4, kBands = 4;

  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value offset(Value pointer, Value by) {
    return buildByteOffset(b, b.getLoc(), pointer, by);
  }

  /// The bytes of the buffer's row from the tile's `byte` on, up to a vector.
  /// Null if the tile ends within the row.
  Value buildSize(Value byte) {
    if (!restBytes)
      return {};
    Value rest = arith::SubIOp::create(b, restBytes, byte);
    return arith::MinSIOp::create(b, arith::MaxSIOp::create(b, rest, i32(0)),
                                  i32(kVectorBytes));
  }

  void copyRow(Value source, Value target) {
    int64_t width = tile.getPanelBytes();
    for (int64_t first = 0; first < tile.getRowBytes();
         first += lanesOfRow * kVectorBytes) {
      Value byte = add(ownByte, i32(first)), size = buildSize(byte);
      Value from = offset(offset(source, ownByte), i32(first));
      // Even a copy of nothing needs an address in the buffer.
      if (size)
        from = LLVM::SelectOp::create(
            b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, size, i32(0)),
            source, from);
      Value place = buildSwizzledOffset(b, tile, ownRow,
                                        add(ownByte, i32(first % width)));
      NVVM::CpAsyncOp::create(
          b,
          offset(offset(target, place),
                 i32(first / width * width * tile.getRows())),
          from, kVectorBytes, NVVM::LoadCacheModifierKind::CG, size);
    }
  }

  void copyBands(Value first, int64_t count) {
    Value buffer = castToPointer(b, b.getLoc(), op.getBuffer());
    SmallVector<std::pair<Value, Value>> bands;
    for (int64_t below = 0; below < count; below += kWarpSize / lanesOfRow) {
      Value top = add(first, i32(below));
      Value start =
          rows.evaluate(b, add(add(op.getRow(), top), ownRow), op.getColumn());
      bands.emplace_back(
          top,
          LLVM::GEPOp::create(
              b, buffer.getType(), b.getIntegerType(8 * bytes), buffer,
              Value(arith::IndexCastOp::create(b, b.getI64Type(), start))));
    }
    for (auto [top, source] : bands) {
      OpBuilder::InsertionGuard guard(b);
      enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::slt,
                                       add(top, ownRow), left));
      copyRow(source, offset(slot, arith::MulIOp::create(
                                       b, top, i32(tile.getPanelBytes()))));
    }
  }

  void copyRows() {
    int64_t batch = kBands * kWarpSize / lanesOfRow;
    if (tile.getRows() <= batch)
      return copyBands(i32(0), tile.getRows());
    auto loop = scf::ForOp::create(b, i32(0), left, i32(batch));
    limitUnrolling(loop, 1);
    b.setInsertionPointToStart(loop.getBody());
    copyBands(loop.getInductionVar(), batch);
  }

  ImplicitLocOpBuilder &b;
  CopyOp op;
  SortedRows rows;
  SharedType tile;
  int64_t bytes, lanesOfRow;
  Value ownRow, ownByte, slot;
  /// The rows of the tile that the group has.
  Value left;
  /// Where the tile reaches past the buffer's row: the bytes that it has of it.
  Value restBytes;
};

} // namespace

LogicalResult qgemm::buildSortedCopies(ImplicitLocOpBuilder &b, CopyOp op) {
  return RowCopier(b, op).build();
}
