// Writes one thread's share of a tile to its swizzled place in shared memory.
#include "Fragments.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

Value qgemm::buildSwizzledOffset(ImplicitLocOpBuilder &b, SharedType tile,
                                 Value atRow, Value atByte) {
  AffineExpr row, byte;
  bindDims(b.getContext(), row, byte);
  int64_t width = tile.getPanelBytes();
  // Otherwise each panel starts a period of the swizzle.
  AffineExpr place =
      tile.isShort() ? byte.floorDiv(width) * tile.getRows() + row : row;
  Value twist =
      buildAffineI32(b, b.getLoc(),
                     (place * width).floorDiv(SharedType::kMaxPanelBytes) *
                         kVectorBytes % width,
                     {atRow, atByte}, {});
  Value plain = buildAffineI32(
      b, b.getLoc(),
      (byte.floorDiv(width) * tile.getRows() + row) * width + byte % width,
      {atRow, atByte}, {});
  return arith::XOrIOp::create(b, plain, twist);
}

Value qgemm::buildNextPlace(ImplicitLocOpBuilder &b, SharedType tile) {
  Location loc = b.getLoc();
  Value places =
      ScratchOp::create(b, getSharedPointerType(b.getContext()),
                        2 * tile.getBytes(), 8 * tile.getPanelBytes());
  Value latest = buildVariable(b, loc, 0);
  Value next =
      arith::XOrIOp::create(b, LLVM::LoadOp::create(b, b.getI32Type(), latest),
                            buildI32(b, loc, tile.getBytes()));
  LLVM::StoreOp::create(b, next, latest);
  return UnrealizedConversionCastOp::create(
             b, tile, buildByteOffset(b, loc, places, next))
      .getResult(0);
}

LogicalResult qgemm::buildLocalStore(ImplicitLocOpBuilder &b, Value target,
                                     Value fragment, LayoutAttr layout) {
  constexpr int64_t kPeriod = 8;
  // The thread's and the register's part of a coordinate must not share bits.
  for (unsigned dim : {0, 1})
    for (auto [number, digit] : llvm::enumerate(layout.getDigits(dim)))
      if (number > 0 && !llvm::isPowerOf2_64(digit.extent))
        return failure();
  Location loc = b.getLoc();
  auto tile = cast<SharedType>(target.getType());
  int64_t bytes = getStorageBytes(tile.getElementType()),
          panel = tile.getPanelBytes();
  int64_t width = std::gcd(layout.getRun(), kVectorBytes / bytes);
  auto word = b.getIntegerType(8 * std::min<int64_t>(width * bytes, 4));
  auto access = VectorType::get(8 * width * bytes / word.getWidth(), word);
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  Value bits = vector::BitCastOp::create(
      b,
      VectorType::get(int64_t(offsets.size()) / width * access.getNumElements(),
                      word),
      fragment);
  ValueRange words = vector::ToElementsOp::create(b, bits).getResults();

  Value column = buildAffineI32(b, loc, b.getAffineDimExpr(0) * bytes,
                                buildThreadOffset(b, layout, 1), {});
  Value own =
      buildSwizzledOffset(b, tile, buildThreadOffset(b, layout, 0), column);
  Value base = castToPointer(b, loc, target);
  OpBuilder::InsertionGuard guard(b);
  if (Value isFirstCopy = buildIsFirstCopy(b, layout, getRole(b).warps))
    enterIf(b, isFirstCopy);
  for (size_t reg = 0; reg < offsets.size(); reg += width) {
    // Whole periods of the swizzle stay a constant, which needs no register.
    int64_t row = offsets[reg][0], byte = offsets[reg][1] * bytes;
    Value mixed = arith::XOrIOp::create(
        b, own, buildI32(b, loc, tile.locate(row % kPeriod, byte % panel)));
    Value address = buildByteOffset(
        b, loc, buildByteOffset(b, loc, base, mixed),
        buildI32(b, loc,
                 tile.locate(row - row % kPeriod, byte - byte % panel)));
    LLVM::StoreOp::create(
        b,
        vector::FromElementsOp::create(
            b, access, words.take_front(access.getNumElements())),
        address, width * bytes);
    words = words.drop_front(access.getNumElements());
  }
  return success();
}
