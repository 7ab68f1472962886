// Divides a copy into a ring among the threads of a team, 16 bytes at a time.
#include "Fragments.h"

#include "qgemm/Emission/Threads.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Distributions/SortedRows.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class Copier {
public:
  Copier(ImplicitLocOpBuilder &b, CopyOp op)
      : b(b), op(op), tile(op.getRing().getType().getTiles()[op.getTile()]),
        bytes(getStorageBytes(tile.getElementType())), teams(getRole(b).teams),
        threads(getRole(b).warps / teams * kWarpSize),
        perRow(tile.getRowBytes() / kVectorBytes) {}

  LogicalResult build() {
    AffineExpr row, column;
    bindDims(b.getContext(), row, column);
    AffineExpr map = op.getMap().getResult(0);
    rowStart = map.replace(column, column * 0);
    std::optional<int64_t> columns = getConstant(op.getLimits().getResult(1));
    if (columns.value_or(0) < 1 || !areEqual(map, rowStart + column) ||
        tile.getRun() != SharedType::kPlainRun || tile.getDense() ||
        tile.getPackedBits() || SortedRows(op) ||
        op.getBuffer().getType().getAlignment() < kVectorBytes)
      return op.emitOpError(
          "expected aligned rows of a static length, in plain order");
    rowBytes = columns.value_or(0) * bytes;
    Operation *commit = op;
    while (commit && !isa<RingCommitOp>(commit))
      commit = commit->getNextNode();
    bool isAsync = getFiller(op.getRing()) == Filler::Async;
    if (!isAsync && !commit)
      return op.emitOpError("expected a qgemm.ring.commit after it");

    // The thread's number within its team.
    AffineExpr id =
        row.floorDiv(kWarpSize * teams) * kWarpSize + row % kWarpSize;
    thread = buildAffineI32(b, b.getLoc(), teams > 1 ? id : row,
                            buildThreadNumber(b), {});
    for (int64_t first = 0; first < tile.getRows() * perRow; first += threads) {
      Piece piece = locate(first);
      Value size = buildSize(piece), source = buildSource(piece);
      Value words = isAsync ? Value() : load(source, size);
      OpBuilder::InsertionGuard guard(b);
      if (!isAsync)
        b.setInsertionPoint(commit);
      Value target = buildTarget(piece);
      if (int64_t left = tile.getRows() * perRow - first; left < threads)
        b.setInsertionPoint(
            scf::IfOp::create(b, isBelow(thread, i32(left))).thenYield());
      if (isAsync)
        NVVM::CpAsyncOp::create(b, target, source, kVectorBytes,
                                NVVM::LoadCacheModifierKind::CG, size);
      else
        LLVM::StoreOp::create(b, words, target, kVectorBytes);
    }
    return success();
  }

private:
  /// A thread's 16 bytes start at `byte` of the tile's row `row + below`.
  struct Piece {
    Value row, byte;
    int64_t below;
  };

  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value isBelow(Value x, Value y) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, x, y);
  }
  Value apply(AffineExpr expr, ValueRange dims) {
    return buildAffineI32(b, b.getLoc(), expr, dims, {});
  }

  /// Whole periods of the swizzle stay a constant, which needs no register.
  Piece locate(int64_t first) {
    int64_t period = 8 * perRow;
    AffineExpr number = b.getAffineDimExpr(0) + first % period;
    return {apply(number.floorDiv(perRow), thread),
            apply(number % perRow * kVectorBytes, thread), first / period * 8};
  }

  Value buildTarget(const Piece &piece) {
    Value offset = buildSwizzledOffset(b, tile, piece.row, piece.byte);
    if (!slot)
      slot = castToPointer(
          b, b.getLoc(),
          RingSlotOp::create(b, tile, op.getRing(), op.getTile(), false));
    return buildByteOffset(b, b.getLoc(),
                           buildByteOffset(b, b.getLoc(), slot, offset),
                           i32(piece.below * tile.getPanelBytes()));
  }

  bool isRagged() const { return rowBytes % tile.getRowBytes() != 0; }

  /// Where the piece starts in the buffer's row.
  Value buildByte(const Piece &piece) {
    AffineExpr column, byte;
    bindDims(b.getContext(), column, byte);
    return buildAffine(b, b.getLoc(), column * bytes + byte,
                       {op.getColumn(), piece.byte}, {});
  }

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }

  /// The piece's bytes before the end of the row; null if all always are.
  Value buildSize(const Piece &piece) {
    if (!isRagged())
      return {};
    Value left = arith::SubIOp::create(b, index(rowBytes), buildByte(piece));
    left = arith::MinSIOp::create(b, arith::MaxSIOp::create(b, left, index(0)),
                                  index(kVectorBytes));
    return arith::IndexCastOp::create(b, b.getI32Type(), left);
  }

  /// A row inside the limit. If tiles are whole, one check serves all pieces.
  Value buildRow(const Piece &piece) {
    Location loc = b.getLoc();
    AffineExpr limit = op.getLimits().getResult(0), first, own;
    bindDims(b.getContext(), first, own);
    AffineExpr sum = first + own + piece.below;
    int64_t rows = getConstant(limit).value_or(0);
    if (rows > 0 && rows % tile.getRows() == 0 &&
        tile.getRows() * perRow % threads == 0) {
      Value start =
          arith::MinUIOp::create(b, op.getRow(), i32(rows - tile.getRows()));
      return buildAffine(b, loc, sum, {start, piece.row}, {});
    }
    Value last = buildAffineI32(b, loc, limit - 1, {}, op.getSymbols());
    return arith::MinUIOp::create(b, apply(sum, {op.getRow(), piece.row}),
                                  last);
  }

  Value buildSource(const Piece &piece) {
    Value row = buildRow(piece), byte = buildByte(piece);
    if (isRagged())
      byte = arith::MinUIOp::create(
          b, byte, index((rowBytes - 1) / kVectorBytes * kVectorBytes));
    Value pointer = castToPointer(b, b.getLoc(), op.getBuffer());
    for (Value offset : {buildAffine(b, b.getLoc(), rowStart * bytes,
                                     {row, row}, op.getSymbols()),
                         byte})
      pointer = buildByteOffset(
          b, b.getLoc(), pointer,
          arith::IndexCastOp::create(b, b.getI64Type(), offset));
    return pointer;
  }

  /// Rows are whole vectors apart, so what follows `size` bytes can be read.
  Value load(Value source, Value size) {
    auto type = VectorType::get(kVectorBytes / 4, b.getI32Type());
    Value words = LLVM::LoadOp::create(b, type, source, kVectorBytes);
    if (!size)
      return words;
    SmallVector<Value> masks;
    for (int64_t start = 0; start < kVectorBytes; start += 4) {
      Value kept = arith::MinSIOp::create(
          b, arith::MaxSIOp::create(b, add(size, i32(-start)), i32(0)), i32(3));
      Value low = add(arith::ShLIOp::create(
                          b, i32(1), arith::MulIOp::create(b, kept, i32(8))),
                      i32(-1));
      masks.push_back(arith::SelectOp::create(b, isBelow(size, i32(start + 4)),
                                              low, i32(-1)));
    }
    return arith::AndIOp::create(
        b, words, vector::FromElementsOp::create(b, type, masks));
  }

  ImplicitLocOpBuilder &b;
  CopyOp op;
  SharedType tile;
  int64_t bytes, teams, threads, perRow;
  /// Where a row starts in the buffer, and its length.
  AffineExpr rowStart;
  int64_t rowBytes = 0;
  Value thread, slot;
};

} // namespace

LogicalResult qgemm::buildCopies(ImplicitLocOpBuilder &b, CopyOp op) {
  return Copier(b, op).build();
}
