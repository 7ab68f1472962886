// Tiles that are read or written at indices which are data.
#include "TileBuilder.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Runtime/Fault.h"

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

Value TileBuilder::buildTake(Read read, Value indices) {
  Location loc = read.first.getLoc();
  Indexing indexing = rules.getIndexing(read.first.getDefiningOp(), read);
  Value offsets = buildOffsets(indexing, indices, loc);
  Extents step = getStep(indexing.offset);
  for (auto [own, most] : llvm::zip(step, findStep(offsets, kernel.shape)))
    own = std::min(own, most);

  // Between the source and memory lie only reshapes.
  Value source = read.first.getDefiningOp<TakeOp>().getSource();
  while (!kernel.buffers.contains(source))
    source = source.getDefiningOp()->getOperand(0);
  Value buffer = kernel.buffers.lookup(source);
  Type stored = cast<BufferType>(buffer.getType()).getElementType();
  Value tile = LoadOp::create(
      builder, loc, getTileType(step, stored), buffer, origin[0], origin[1],
      symbols, getMap(2, indexing.offset), getMap(0, kernel.domain), step,
      /*side=*/IntegerAttr(), offsets, findMultiple(indexing));
  return castElements(tile, getElementTypeOrSelf(read.first));
}

void TileBuilder::scatter(const Output &output, Value tile, Value buffer,
                          Location loc) {
  Indexing indexing = rules.getIndexing(output.scatter, output.read);
  Value offsets = buildOffsets(indexing, build(indexing.indices), loc);
  StoreOp::create(builder, loc, tile, buffer, origin[0], origin[1], symbols,
                  getMap(2, indexing.offset), getMap(0, kernel.domain),
                  output.step, offsets, findMultiple(indexing));
}
