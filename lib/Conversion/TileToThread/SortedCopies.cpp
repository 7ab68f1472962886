// A role copies the rows of a sorted group into a ring, from wherever they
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
        bytes(getStorageBytes(tile.getElementType())), warps(getRole(b).warps),
        lanesOfRow(std::min(tile.getRowBytes() / kVectorBytes,
                            warps > 1 ? kLineLanes : kFewLanes)),
        band(warps * kWarpSize / lanesOfRow) {}

  LogicalResult build() {
    AffineExpr map = op.getMap().getResult(0), column = b.getAffineDimExpr(1);
    if (!areEqual(map, map.replace(column, column * 0) + column) ||
        tile.getRun() != SharedType::kPlainRun || tile.getDense() ||
        tile.getPackedBits() || tile.isShort() || tile.getTransposed() ||
        op.getBuffer().getType().getAlignment() < kVectorBytes)
      return op.emitOpError(
          "expected sorted rows that are aligned and in plain order");
    prepare();
    slot = castToPointer(
        b, b.getLoc(),
        RingSlotOp::create(b, tile, op.getRing(), op.getTile(), false));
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
  /// A lone warp gives a row few lanes, so that each looks few up. Otherwise
  /// they take a whole line, which meets all banks. A band is the rows of one
  /// instruction. A thread looks up several together, or keeps all of its own.
  static constexpr int64_t kFewLanes = 4, kLineLanes = 8, kBands = 4,
                           kKeptBands = 11;

  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value offset(Value pointer, Value by) {
    return buildByteOffset(b, b.getLoc(), pointer, by);
  }

  /// What all steps of a tile share. Warps that only gather have the registers
  /// to keep it.
  void prepare() {
    OpBuilder::InsertionGuard guard(b);
    auto steps = dyn_cast<scf::ForOp>(op->getParentOp());
    bool keeps = warps > 1 && tile.getRows() <= kKeptBands * band && steps &&
                 steps.isDefinedOutsideOfLoop(op.getRow()) &&
                 steps.isDefinedOutsideOfLoop(rows.getStart());
    if (keeps)
      b.setInsertionPoint(steps);
    Value thread = buildThreadNumber(b);
    ownRow = arith::DivUIOp::create(b, thread, i32(lanesOfRow));
    ownByte = arith::MulIOp::create(
        b, arith::RemUIOp::create(b, thread, i32(lanesOfRow)),
        i32(kVectorBytes));
    // A cluster's second tile may lie wholly past the group.
    left = arith::MinSIOp::create(
        b, arith::SubIOp::create(b, rows.getCount(), op.getRow()),
        i32(tile.getRows()));
    if (keeps)
      kept = findBands(i32(0), tile.getRows());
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

  void copyRow(Value source, Value target, Value row) {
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
      Value place =
          buildSwizzledOffset(b, tile, row, add(ownByte, i32(first % width)));
      NVVM::CpAsyncOp::create(
          b,
          offset(offset(target, place),
                 i32(first / width * width * tile.getRows())),
          from, kVectorBytes, NVVM::LoadCacheModifierKind::CG, size);
    }
  }

  /// Where the thread's row of each band lies; negative if it has none.
  SmallVector<Value> findBands(Value first, int64_t count) {
    SmallVector<Value> own, found;
    for (int64_t below = 0; below < count; below += band) {
      own.push_back(add(add(first, i32(below)), ownRow));
      found.push_back(rows.find(b, add(op.getRow(), own.back())));
    }
    for (auto [row, place] : llvm::zip_equal(own, found))
      place = arith::SelectOp::create(
          b, arith::CmpIOp::create(b, arith::CmpIPredicate::slt, row, left),
          rows.check(b, place), i32(-1));
    return found;
  }

  void copyBands(Value first, ArrayRef<Value> found) {
    constexpr int64_t kSwizzledRows = 8;
    Value buffer = castToPointer(b, b.getLoc(), op.getBuffer());
    for (auto [number, place] : llvm::enumerate(found)) {
      OpBuilder::InsertionGuard guard(b);
      Value start = arith::IndexCastOp::create(
          b, b.getI64Type(), rows.evaluateAt(b, place, op.getColumn()));
      Value source = LLVM::GEPOp::create(
          b, buffer.getType(), b.getIntegerType(8 * bytes), buffer, start);
      enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::sge, place,
                                       i32(0)));
      int64_t below = int64_t(number) * band, phase = below % kSwizzledRows;
      Value top = add(first, i32(below - phase));
      copyRow(source,
              offset(slot,
                     arith::MulIOp::create(b, top, i32(tile.getPanelBytes()))),
              add(ownRow, i32(phase)));
    }
  }

  void copyRows() {
    if (!kept.empty())
      return copyBands(i32(0), kept);
    int64_t batch = std::min(kBands * band, tile.getRows());
    Value first = i32(0);
    if (batch < tile.getRows()) {
      auto loop = scf::ForOp::create(b, first, left, i32(batch));
      limitUnrolling(loop, 1);
      b.setInsertionPointToStart(loop.getBody());
      first = loop.getInductionVar();
    }
    copyBands(first, findBands(first, batch));
  }

  ImplicitLocOpBuilder &b;
  CopyOp op;
  SortedRows rows;
  SharedType tile;
  int64_t bytes, warps, lanesOfRow, band;
  Value ownRow, ownByte, slot;
  SmallVector<Value> kept;
  /// The rows of the tile that the group has.
  Value left;
  /// Where the tile reaches past the buffer's row: the bytes that it has of it.
  Value restBytes;
};

} // namespace

LogicalResult qgemm::buildSortedCopies(ImplicitLocOpBuilder &b, CopyOp op) {
  return RowCopier(b, op).build();
}
