// Tiles that are read or written at indices which are data.
#include "TileBuilder.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/DataOffsets.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Runtime/Fault.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The points that one element of `tile` covers.
static Extents findStep(Value tile, Extents shape) {
  auto type = cast<ShapedType>(tile.getType());
  return {shape[0] / type.getDimSize(0), shape[1] / type.getDimSize(1)};
}

static uint64_t findMultiple(const Indexing &indexing) {
  return getPowerOfTwoDivisor(indexing.stride, kVectorBytes);
}

Value TileBuilder::buildOffsets(const Indexing &indexing, Value indices,
                                Location loc) {
  Type i64 = builder.getI64Type();
  auto buildWide = [&](AffineExpr expr) {
    return castElements(buildIndex(loc, expr), i64);
  };
  if (auto type = cast<ShapedType>(indices.getType());
      type.getElementType() != i64)
    indices = arith::ExtSIOp::create(builder, loc, type.clone(i64), indices);
  SmallVector<Value> sides = unify({indices, buildWide(indexing.count)});
  Value isBad = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::uge,
                                      sides[0], sides[1]);

  // Outside the domain, an index that is computed may be anything.
  Value isFault = isBad;
  for (auto [dim, step] : llvm::enumerate(findStep(isBad, kernel.shape)))
    isFault = mask(isFault,
                   builder.getAffineDimExpr(dim).floorDiv(step) -
                       kernel.domain[dim].ceilDiv(step),
                   builder.getBoolAttr(false));
  ReportOp::create(builder, loc, isFault, kernel.status,
                   uint32_t(::qgemm::runtime::Fault::RowIndex));

  Value offsets = arith::MulIOp::create(
      builder, loc, unify({indices, buildWide(indexing.stride)}));
  return arith::SelectOp::create(
      builder, loc,
      unify({isBad, buildWide(builder.getAffineConstantExpr(-1)), offsets}));
}

Value TileBuilder::getTable(Value source) {
  // Between the source and its memory or constant lie only reshapes.
  while (!kernel.buffers.contains(source)) {
    if (auto constant = source.getDefiningOp<arith::ConstantOp>())
      return ConstantBufferOp::create(
          builder, source.getLoc(),
          BufferType::get(builder.getContext(),
                          getStorageType(getElementTypeOrSelf(source)),
                          kVectorBytes),
          getDenseNumbers(constant.getValue()));
    source = source.getDefiningOp()->getOperand(0);
  }
  return kernel.buffers.lookup(source);
}

Value TileBuilder::buildLookup(Read read, Value indices) {
  auto op = read.first.getDefiningOp<TakeOp>();
  Value table = getTable(op.getSource());
  Type stored = cast<BufferType>(table.getType()).getElementType();
  Value tile = LookupOp::create(
      builder, op.getLoc(), cast<ShapedType>(indices.getType()).clone(stored),
      table, castElements(indices, builder.getI32Type()),
      op.getSource().getType().getDimSize(0));
  return castElements(tile, op.getType().getElementType());
}

Value TileBuilder::buildDataOffset(const Shapes::DataOffset &offset) {
  ImplicitLocOpBuilder b(offset.value.getLoc(), builder);
  IRMapping mapping;
  for (Value part : findOffsetOps(offset.value, kernel.shapes)
                        .value_or(SetVector<Value>())) {
    if (std::optional<Scalar> scalar = findScalar(part))
      mapping.map(part,
                  LoadScalarOp::create(b, part.getType(),
                                       kernel.buffers.lookup(scalar->argument),
                                       scalar->position));
    else if (AffineExpr size = kernel.shapes.getIndexValue(part))
      mapping.map(part, buildAffine(b, b.getLoc(), size, {}, symbols));
    else
      b.clone(*part.getDefiningOp(), mapping);
  }
  Value value = mapping.lookup(offset.value);
  Value unit = arith::ConstantIndexOp::create(b, offset.unit);
  Value units = arith::DivUIOp::create(b, value, unit);
  Value isGood = arith::AndIOp::create(
      b,
      arith::CmpIOp::create(
          b, arith::CmpIPredicate::ule, value,
          buildAffine(b, b.getLoc(), offset.most, {}, symbols)),
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                            arith::MulIOp::create(b, units, unit)));

  // As a further symbol, the verdict becomes a tile.
  TileBuilder judged =
      inLoops(arith::ExtUIOp::create(b, b.getI32Type(), isGood).getResult());
  Value isBad = judged.mask(buildSplat(b.getLoc(), b.getBoolAttr(true), {1, 1}),
                            b.getAffineSymbolExpr(symbols.size()) - 1,
                            b.getBoolAttr(false));
  ReportOp::create(b, isBad, kernel.status,
                   uint32_t(::qgemm::runtime::Fault::SliceOffset));
  return arith::SelectOp::create(
      b, isGood, arith::IndexCastUIOp::create(b, b.getI32Type(), units),
      buildI32(b, b.getLoc(), 0));
}

Value TileBuilder::buildTake(Read read, Value indices) {
  Location loc = read.first.getLoc();
  Indexing indexing = rules.getIndexing(read.first.getDefiningOp(), read);
  Value offsets = buildOffsets(indexing, indices, loc);
  Extents step = getStep(indexing.offset);
  for (auto [own, most] : llvm::zip(step, findStep(offsets, kernel.shape)))
    own = std::min(own, most);
  Value buffer = getTable(read.first.getDefiningOp<TakeOp>().getSource());
  Type stored = cast<BufferType>(buffer.getType()).getElementType();
  Value tile = LoadOp::create(
      builder, loc, getTileType(step, stored), buffer, origin[0], origin[1],
      symbols, getMap(2, indexing.offset), getMap(0, kernel.domain), step,
      /*side=*/IntegerAttr(), offsets, findMultiple(indexing));
  return castElements(tile, getElementTypeOrSelf(read.first));
}

void TileBuilder::scatter(const Output &output, Value tile, Value buffer,
                          const Shape &extents, Extents step) {
  Location loc = output.read.first.getLoc();
  Indexing indexing = rules.getIndexing(output.scatter, output.read);
  Value offsets = buildOffsets(indexing, build(indexing.indices), loc);
  if (output.columns)
    offsets = guardColumns(offsets, *output.columns);
  StoreOp::create(builder, loc, tile, buffer, origin[0], origin[1], symbols,
                  getMap(2, indexing.offset), getMap(0, extents), step, offsets,
                  findMultiple(indexing));
}
