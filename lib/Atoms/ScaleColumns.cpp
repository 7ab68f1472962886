#include "ScaleColumns.h"

#include "qgemm/Emission/Descriptors.h"
#include "qgemm/Emission/Operands.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qgemm;

/// One copy fills four columns with a word for each of 32 lanes.
static constexpr int64_t kCopyColumns = 4, kColumnBytes = 4 * kWarpSize;

/// The columns that one word of scales of each row takes. Each warp's lanes
/// hold the scales of all rows.
static int64_t getWidth(int64_t rows) {
  return int64_t(llvm::alignTo(rows / kWarpSize, kCopyColumns));
}

int64_t ScaleColumns::count(Extents shape, int64_t count) {
  return 2 * (count / 4) * (getWidth(shape[0]) + getWidth(shape[1]));
}

ScaleColumns::ScaleColumns(ImplicitLocOpBuilder &b, TensorMemory &memory,
                           MmaStartOp op, Extents shape, int64_t first)
    : b(b), memory(memory) {
  Value turns = buildVariable(b, b.getLoc(), 0);
  Value turn = arith::XOrIOp::create(
      b, LLVM::LoadOp::create(b, b.getI32Type(), turns), i32(1));
  LLVM::StoreOp::create(b, turn, turns);
  Value mirror;
  if (getRole(b).warps == 1) {
    mirror = ScratchOp::create(
        b, getSharedPointerType(b.getContext()),
        op.getStaging().getType().getColumns() * kColumnBytes, kColumnBytes);
    mirror = buildByteOffset(b, b.getLoc(), mirror, i32(-first * kColumnBytes));
  }
  for (auto [scales, extent, own] : llvm::zip(op.getScales(), shape, columns)) {
    ValueRange words = vector::ToElementsOp::create(b, scales).getResults();
    int64_t rows = extent / kWarpSize, perRow = int64_t(words.size()) / rows;
    int64_t width = getWidth(extent);
    for (int64_t word = 0; word < perRow; ++word, first += 2 * width) {
      Value column = apply(b.getAffineDimExpr(0) * width + first, turn);
      own.push_back(column);
      SmallVector<Value> ofRows;
      for (int64_t row = 0; row < rows; ++row)
        ofRows.push_back(words[row * perRow + word]);
      if (mirror)
        writeMirror(mirror, column, ofRows);
      else
        buildIf(b,
                arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                      buildUniformWarpNumber(b, b.getLoc()),
                                      i32(4)),
                [&] { memory.store(column, ofRows); });
    }
  }
  if (mirror)
    ProxyFenceOp::create(b);
  else
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
}

void ScaleColumns::writeMirror(Value mirror, Value column,
                               SmallVector<Value> words) {
  words.resize(llvm::alignTo(words.size(), kCopyColumns), i32(0));
  Value lane = apply(b.getAffineDimExpr(0) * kVectorBytes,
                     buildLaneNumber(b, b.getLoc()));
  for (size_t first = 0; first < words.size(); first += kCopyColumns) {
    Value target = arith::AddIOp::create(b, column, i32(int64_t(first)));
    Value source =
        buildByteOffset(b, b.getLoc(), mirror,
                        apply(b.getAffineDimExpr(0) * kColumnBytes, target));
    Value vector = vector::FromElementsOp::create(
        b, VectorType::get(kCopyColumns, b.getI32Type()),
        ArrayRef(words).slice(first, kCopyColumns));
    LLVM::StoreOp::create(
        b, vector, buildByteOffset(b, b.getLoc(), source, lane), kVectorBytes);
    copies.emplace_back(source, target);
  }
}

void ScaleColumns::copy(NVVM::CTAGroupKind kind) {
  // Rows of 16 bytes without a swizzle: eight of them take 128 bytes.
  constexpr uint64_t kStride = 8 * kVectorBytes / kDescriptorUnit;
  for (auto [source, column] : copies) {
    Value target = memory.locate(column);
    Value start = buildStartField(b, source);
    NVVM::Tcgen05CpOp::create(
        b,
        b.getAttr<NVVM::Tcgen05CpShapeAttr>(
            NVVM::Tcgen05CpShape::SHAPE_32x128b),
        b.getAttr<NVVM::CTAGroupKindAttr>(kind),
        b.getAttr<NVVM::Tcgen05CpMulticastAttr>(
            NVVM::Tcgen05CpMulticast::WARPX4),
        /*srcFormat=*/nullptr, target,
        joinWords(b, start, i32(kDescriptorVersion >> 32 | kStride)));
  }
}
