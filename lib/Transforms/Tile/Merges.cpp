// Tiles whose elements come from others in their block.
#include "TileBuilder.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Utils/PassUtils.h"
#include "qgemm/Utils/Scalars.h"

using namespace mlir;
using namespace mlir::qgemm;

Value TileBuilder::defineResults(Read read, ValueRange results) {
  for (auto [result, tile] :
       llvm::zip(read.first.getDefiningOp()->getResults(), results))
    if (!kernel.buffers.contains(result) &&
        !findExchange({result, read.second}))
      tiles.try_emplace({result, read.second}, tile);
  return results[cast<OpResult>(read.first).getResultNumber()];
}

SmallVector<Value> TileBuilder::reduceTiles(Operation *op, ValueRange sources,
                                            Extents sourceStep, Extents step) {
  Reduction reduction(op);
  SmallVector<Value> filled;
  for (auto [number, source] : llvm::enumerate(sources))
    filled.push_back(maskEdges(refine(source, sourceStep), step,
                               reduction.getIdentity(number)));
  Extents block = {step[0] / sourceStep[0],
                   std::min(step[1], kernel.shape[1]) / sourceStep[1]};
  return reduction.rebuild(builder, filled, block)->getResults();
}

MutableArrayRef<TileBuilder> TileBuilder::findSharers(int64_t columns) {
  size_t count = llvm::divideCeilSigned(columns, kernel.shape[1]);
  if (count == 1)
    return *this;
  return parts.drop_front((this - parts.begin()) / count * count)
      .take_front(count);
}

Value TileBuilder::moveColumns(Read source, ArrayRef<int64_t> moved,
                               Location loc) {
  auto block = int64_t(moved.size());
  MutableArrayRef<TileBuilder> sharers = findSharers(block);
  SmallVector<Value> sources;
  for (TileBuilder &part : sharers)
    sources.push_back(refine(part.build(source)));
  int64_t first = (this - sharers.begin()) * kernel.shape[1];
  SmallVector<int64_t> columns;
  for (int64_t at : llvm::seq(first, first + kernel.shape[1]))
    columns.push_back(at - at % block + moved[at % block]);
  return ExchangeOp::create(builder, loc, sources.front().getType(), sources,
                            columns);
}

Value TileBuilder::buildExchange(const Exchange &exchange, Location loc) {
  ArrayRef<int64_t> moved = exchange.columns;
  auto half = int64_t(moved.size() / 2);
  if (half == 0)
    return build(exchange.source);
  if (moved.take_front(half) != moved.drop_front(half) ||
      !llvm::equal(moved.take_front(half),
                   llvm::seq(moved.front(), moved.front() + half)) ||
      moved.front() % half != 0)
    return moveColumns(exchange.source, moved, loc);
  // Both halves of a block take one of them. A rotation takes the other one
  // too, and the two then share a swap.
  auto swap = llvm::to_vector(llvm::seq(2 * half));
  std::rotate(swap.begin(), swap.begin() + half, swap.end());
  std::array tiles = {build(exchange.source),
                      moveColumns(exchange.source, swap, loc)};
  if (moved.front() > 0)
    std::swap(tiles[0], tiles[1]);
  AffineExpr excess = builder.getAffineDimExpr(1).floorDiv(half) % 2 - 1;
  return arith::SelectOp::create(
      builder, loc, unify({buildIsNegative(excess, loc), tiles[0], tiles[1]}));
}

Value TileBuilder::buildWideReduction(Read read, const LocalMerge &merge) {
  Reduction reduction(read.first.getDefiningOp());
  MutableArrayRef<TileBuilder> sharers = findSharers(merge.resultStep[1]);
  SmallVector<Value> totals;
  for (TileBuilder &part : sharers) {
    SmallVector<Value> own = part.reduceTiles(
        reduction.get(),
        llvm::map_to_vector(readSources(read.first, merge.source),
                            [&](Read source) { return part.build(source); }),
        merge.sourceStep, merge.resultStep);
    totals = totals.empty() ? own : reduction.combine(builder, totals, own);
  }
  int64_t blocks =
      llvm::divideCeilSigned(getConstant(kernel.domain[1]).value_or(1),
                             kernel.shape[1] * int64_t(parts.size()));
  if (kernel.launch->holdsRows && blocks > 1) {
    Reduction across = reduction.rebuild(builder, totals, {1, 1});
    across->setAttr(kAcrossClusterAttr, builder.getI64IntegerAttr(blocks));
    totals = across->getResults();
  }
  for (TileBuilder &part : sharers)
    part.defineResults(read, totals);
  return defineResults(read, totals);
}

Value TileBuilder::buildMerge(Read read, const LocalMerge &merge,
                              ValueRange sources) {
  Operation *op = read.first.getDefiningOp();
  Type element = getElementTypeOrSelf(read.first);
  if (merge.sourceStep == merge.resultStep)
    return castElements(
        refine(sources[cast<OpResult>(read.first).getResultNumber()],
               merge.sourceStep),
        element);
  if (merge.resultStep[1] > kernel.shape[1])
    return buildWideReduction(read, merge);
  if (Reduction(op))
    return defineResults(
        read, reduceTiles(op, sources, merge.sourceStep, merge.resultStep));
  Value source = refine(sources.front(), merge.sourceStep);
  Type bits = builder.getIntegerType(
      getElementTypeOrSelf(source).getIntOrFloatBitWidth());
  source = maskEdges(castElements(source, bits), merge.resultStep,
                     builder.getZeroAttr(bits));
  return PackOp::create(builder, op->getLoc(),
                        getTileType(merge.resultStep, element), source,
                        OrderAttr());
}

/// A short loop would wait for each term's load on its own.
static void overlapTerms(ArrayRef<scf::ForOp> loops) {
  constexpr int64_t kMostOps = 24, kTerms = 16;
  for (scf::ForOp loop : llvm::reverse(loops)) {
    if (getConstantIntValue(loop.getUpperBound()) == 1)
      continue;
    int64_t ops = 0;
    loop.walk(
        [&](Operation *op) { ops += !op->hasTrait<OpTrait::ConstantLike>(); });
    if (ops <= kMostOps && !getConstantIntValue(loop.getUpperBound()))
      limitUnrolling(loop, kTerms);
    return;
  }
}

Value TileBuilder::buildSerialReduction(Read read) {
  Reduction op(read.first.getDefiningOp());
  Location loc = op->getLoc();
  Shape extents = kernel.shapes.getShape(op->getOperand(0));
  SmallVector<Value> counts, starts;
  for (auto [size, extent] : llvm::zip(op.getBlock(), extents))
    counts.push_back(size == kWholeDimension ? buildExtent(extent, loc)
                                             : buildI32(builder, loc, size));
  SmallVector<Value> zeros(counts.size(), buildI32(builder, loc, 0));
  SmallVector<Value> ones(counts.size(), buildI32(builder, loc, 1));
  for (unsigned number : llvm::seq(op->getNumResults()))
    starts.push_back(buildSplat(loc, op.getIdentity(number), kernel.shape));

  auto buildBody = [&](OpBuilder &, Location, ValueRange counters,
                       ValueRange sums) -> scf::ValueVector {
    TileBuilder body = inLoops(counters);
    SmallVector<Value> terms;
    for (Read source : readSources(read.first, rules.getSerialRead(read))) {
      Value term = body.build(source);
      for (auto [index, size, extent] :
           llvm::zip(rules.getSerialIndex(read), op.getBlock(), extents))
        if (size != kWholeDimension && extent % size != 0)
          term = body.mask(term, index - extent, op.getIdentity(terms.size()));
      terms.push_back(refine(term));
    }
    return op.combine(builder, sums, terms);
  };
  scf::LoopNest nest =
      scf::buildLoopNest(builder, loc, zeros, counts, ones, starts, buildBody);
  if (constexpr int64_t kSmallTile = 2048;
      kernel.shape[0] * kernel.shape[1] <= kSmallTile)
    overlapTerms(nest.loops);
  return defineResults(read, nest.results);
}
