#include "TileBuilder.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/TakenRows.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Distributions/Columns.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

static Extents getShape(Value tile) {
  ArrayRef<int64_t> shape = cast<ShapedType>(tile.getType()).getShape();
  return {shape[0], shape[1]};
}

static IntegerType getBitsType(Type element) {
  return IntegerType::get(element.getContext(),
                          element.getIntOrFloatBitWidth());
}

TileBuilder TileBuilder::inLoops(ValueRange counters) const {
  SmallVector<Value> all = symbols;
  llvm::append_range(all, counters);
  return {builder, kernel, origin[0], origin[1], all};
}

TileBuilder TileBuilder::forOperand(const KernelContext &operand, Value k,
                                    Value skipped) const {
  Value row = origin[operand.side.value_or(0)];
  if (skipped)
    row = arith::AddIOp::create(builder, row.getLoc(), row, skipped);
  return {builder, operand, row, k, symbols};
}

void TileBuilder::reuseLoads(const TileBuilder &earlier) {
  AffineExpr column = builder.getAffineDimExpr(1);
  auto repeats = [&](AffineExpr index) {
    return areEqual(index.replace(column, column + kernel.shape[1]), index);
  };
  for (auto [read, tile] : earlier.tiles)
    if ((kernel.buffers.contains(read.first) ||
         read.first.getDefiningOp<TakeOp>()) &&
        llvm::all_of(read.second.getResults(), repeats))
      tiles.try_emplace(read, tile);
}

Extents TileBuilder::getStep(AffineExpr expr) const {
  // A tile starts at a multiple of its extent, which may not be a power of two.
  Extents step = kernel.shape;
  for (auto [dim, extent] : llvm::enumerate(step))
    if (expr.isFunctionOfDim(dim))
      extent = getConstantRun(expr, dim, extent & -extent);
  if (int64_t block = kernel.launch ? kernel.launch->minTile[1] : 1;
      !llvm::isPowerOf2_64(block) && isConstantOnRuns(expr, 1, block))
    step[1] = std::lcm(step[1], block);
  return step;
}

RankedTensorType TileBuilder::getTileType(Extents step, Type element) const {
  return RankedTensorType::get(
      {kernel.shape[0] / step[0], kernel.shape[1] / step[1]}, element);
}

AffineMap TileBuilder::getMap(unsigned dims,
                              ArrayRef<AffineExpr> results) const {
  return AffineMap::get(dims, symbols.size(), results, builder.getContext());
}

Value TileBuilder::buildExtent(AffineExpr extent, Location loc) {
  return buildAffineI32(builder, loc, extent, {}, symbols);
}

Value qgemm::buildSplatTile(OpBuilder &builder, Location loc, TypedAttr value,
                            Extents shape) {
  auto type = RankedTensorType::get(shape, value.getType());
  return arith::ConstantOp::create(builder, loc,
                                   DenseElementsAttr::get(type, value));
}

Value qgemm::broadcastTile(OpBuilder &builder, Value tile, Extents shape) {
  Extents own = getShape(tile);
  if (own == shape)
    return tile;
  if (SplatElementsAttr splat; matchPattern(tile, m_Constant(&splat)))
    return buildSplatTile(builder, tile.getLoc(),
                          splat.getSplatValue<TypedAttr>(), shape);
  return BlockBroadcastOp::create(
      builder, tile.getLoc(), cast<ShapedType>(tile.getType()).clone(shape),
      tile, Extents{shape[0] / own[0], shape[1] / own[1]}, ValueRange());
}

Value TileBuilder::refine(Value tile, Extents step) {
  return broadcastTile(builder, tile,
                       {kernel.shape[0] / step[0],
                        llvm::divideCeilSigned(kernel.shape[1], step[1])});
}

SmallVector<Value> qgemm::unifyTiles(OpBuilder &builder, ValueRange operands) {
  Extents finest = {1, 1};
  for (Value tile : operands)
    for (unsigned dim : {0, 1})
      finest[dim] = std::lcm(finest[dim], getShape(tile)[dim]);
  return llvm::map_to_vector(operands, [&](Value tile) {
    return broadcastTile(builder, tile, finest);
  });
}

Value qgemm::convertSum(OpBuilder &builder, Value sum, Type element) {
  auto type = cast<ShapedType>(sum.getType());
  if (type.getElementType() == element)
    return sum;
  return arith::SIToFPOp::create(builder, sum.getLoc(), type.clone(element),
                                 sum);
}

/// Keeps the low bits, or adds zero bits.
Value TileBuilder::castElements(Value tile, Type element) {
  Location loc = tile.getLoc();
  auto type = cast<ShapedType>(tile.getType());
  Type from = type.getElementType();
  if (from == element)
    return tile;
  if (from.isIndex() || element.isIndex())
    return arith::IndexCastOp::create(builder, loc, type.clone(element), tile);
  unsigned fromBits = from.getIntOrFloatBitWidth();
  if (fromBits == element.getIntOrFloatBitWidth())
    return arith::BitcastOp::create(builder, loc, type.clone(element), tile);
  tile = castElements(tile, getBitsType(from));
  Type resized = type.clone(getBitsType(element));
  if (fromBits < element.getIntOrFloatBitWidth())
    return castElements(arith::ExtUIOp::create(builder, loc, resized, tile),
                        element);
  return castElements(arith::TruncIOp::create(builder, loc, resized, tile),
                      element);
}

Value TileBuilder::buildIndex(Location loc, AffineExpr expr) {
  if (std::optional<int64_t> value = getConstant(expr))
    return buildSplat(loc, builder.getIndexAttr(*value), {1, 1});
  Extents step = getStep(expr);
  return qgemm::IndexOp::create(
      builder, loc, getTileType(step, builder.getIndexType()), origin[0],
      origin[1], symbols, getMap(2, expr), step);
}

Value TileBuilder::buildIsNegative(AffineExpr expr, Location loc) {
  SmallVector<Value> sides =
      unify({buildIndex(loc, expr), buildIndex(loc, expr * 0)});
  return arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::slt,
                               sides[0], sides[1]);
}

Value TileBuilder::mask(Value tile, AffineExpr excess, TypedAttr fill) {
  Location loc = tile.getLoc();
  return arith::SelectOp::create(builder, loc,
                                 unify({buildIsNegative(excess, loc), tile,
                                        buildSplat(loc, fill, {1, 1})}));
}

Value TileBuilder::maskEdges(Value tile, Extents multiple, TypedAttr fill) {
  for (unsigned dim : {0, 1}) {
    // An element is inside if the first point that it covers is.
    int64_t step = kernel.shape[dim] / getShape(tile)[dim];
    AffineExpr count = kernel.domain[dim].ceilDiv(step);
    if (count % (multiple[dim] / step) != 0)
      tile = mask(tile, builder.getAffineDimExpr(dim).floorDiv(step) - count,
                  fill);
  }
  return tile;
}

Value TileBuilder::clearPastK(Value tile) {
  AffineExpr k = builder.getAffineDimExpr(1), total = kernel.domain[1];
  int64_t step = std::max(getPowerOfTwoDivisor(total, kernel.shape[1]),
                          kernel.shape[1] / getShape(tile)[1]);
  if (step == kernel.shape[1])
    return tile;
  tile = mask(tile, k.floorDiv(step) - total.ceilDiv(step),
              builder.getZeroAttr(getElementTypeOrSelf(tile)));
  tile.getDefiningOp()->setAttr(kClearsTailAttr, builder.getUnitAttr());
  return tile;
}

AffineExpr TileBuilder::getOffset(Read read, Value buffer) const {
  AffineExpr offset = rules.getOffset(read);
  auto local = buffer.getDefiningOp<LocalBufferOp>();
  if (local && local->hasAttr(kFirstBlockAttr))
    return findRowOfColumn(offset, kernel.domain[1]) * local.getPitch() +
           builder.getAffineDimExpr(1) % local.getLength();
  if (!local || local.getPitch() == local.getLength())
    return offset;
  // Leading dimensions that count the rows need no division.
  Shape shape = kernel.shapes.getShape(read.first);
  AffineExpr row = offset.floorDiv(local.getLength()), length = offset * 0 + 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    length = length * shape[dim];
    if (length == int64_t(local.getLength()))
      row = linearize(builder.getContext(),
                      read.second.getResults().take_front(dim),
                      ArrayRef(shape).take_front(dim));
  }
  return offset + row * int64_t(local.getPitch() - local.getLength());
}

Value TileBuilder::load(Read read, Value buffer) {
  AffineExpr offset = getOffset(read, buffer);
  Extents step = getStep(offset);
  Type stored = cast<BufferType>(buffer.getType()).getElementType();
  // Without the column, the parts' loads of a row vector are the same op.
  Location loc = read.first.getLoc();
  Value column =
      offset.isFunctionOfDim(1) ? origin[1] : buildI32(builder, loc, 0);
  Value tile = LoadOp::create(
      builder, loc, getTileType(step, stored), buffer, origin[0], column,
      symbols, getMap(2, offset), getMap(0, kernel.domain), step,
      kernel.side ? builder.getI64IntegerAttr(*kernel.side) : IntegerAttr());
  return castElements(tile, getElementTypeOrSelf(read.first));
}

Value TileBuilder::stage(Read product, unsigned side, Value k, int64_t depth,
                         int64_t run, bool multicast) {
  auto op = product.first.getDefiningOp<ProductOp>();
  Window window =
      rules.getWindow(product, side, kernel.domain[side], [&](Value value) {
        return kernel.buffers.contains(value);
      });
  Extents shape = {kernel.shape[side], depth};
  std::array<Value, 2> start = {origin[side], k};
  if (window.isTransposed) {
    std::swap(shape[0], shape[1]);
    std::swap(start[0], start[1]);
  }
  auto type = SharedType::get(op.getContext(), shape[0], shape[1],
                              op.getCodeType(side), run,
                              /*dense=*/false, window.isTransposed);
  SmallVector<Value> own = symbols;
  if (TakeOp take = findRowTake(op, side, kernel.shapes);
      take && !kernel.buffers.contains(take)) {
    Value &first = own[rules.countSymbols() - kGroupSymbols];
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(first);
    AffineExpr rows = kernel.shapes.getShape(take.getSource())[0];
    first = TakenStartOp::create(
        builder, take.getLoc(), first.getType(), first,
        kernel.buffers.lookup(take.getIndices()),
        buildAffineI32(builder, take.getLoc(), rows, {},
                       ArrayRef(symbols).take_front(rules.countSymbols())),
        kernel.status);
  }
  return StageOp::create(
      builder, op.getLoc(), type, kernel.buffers.lookup(window.buffer),
      start[0], start[1], own, getMap(2, window.offset),
      getMap(0, {window.rows, op.countCodes(side, window.columns)}), multicast);
}

void TileBuilder::store(const Output &output, Extents padding, Value buffer,
                        Location loc) {
  Shape extents = kernel.domain;
  Type stored = cast<BufferType>(buffer.getType()).getElementType();
  // The first part of a row stores what spans all of it. Two parts both store
  // what spans just them.
  Extents step = {output.step[0], std::min(output.step[1], kernel.shape[1])};
  if (kernel.launch && kernel.launch->holdsRows && step[1] == kernel.shape[1] &&
      output.step[1] >= getConstant(extents[1]))
    extents[1] = builder.getAffineConstantExpr(1);
  Value tile = refine(build(output.read), step);
  if (output.scatter)
    return scatter(output, castElements(tile, stored), buffer, extents, step);
  AffineExpr offset = getOffset(output.read, buffer);
  if (output.order) {
    offset = output.order.getOffset(output.read.second.getResults(),
                                    kernel.shapes.getShape(output.read.first));
    tile = maskEdges(
        castElements(tile, getBitsType(stored)),
        {std::max(padding[0], step[0]), std::max(padding[1], step[1])},
        builder.getZeroAttr(getBitsType(stored)));
    for (auto [extent, multiple] : llvm::zip(extents, padding))
      extent = extent.ceilDiv(multiple) * multiple;
  }
  Value guard;
  if (output.columns)
    guard = guardColumns(buildSplat(loc, builder.getI64IntegerAttr(0), {1, 1}),
                         *output.columns);
  StoreOp::create(builder, loc, castElements(tile, stored), buffer, origin[0],
                  origin[1], symbols, getMap(2, offset), getMap(0, extents),
                  step, guard, guard ? kVectorBytes : 1);
}

Value TileBuilder::buildOverlap(Columns columns, int64_t span, Location loc) {
  Value first = origin[1];
  if (columns.period)
    first = arith::RemUIOp::create(builder, loc, first,
                                   buildI32(builder, loc, columns.period));
  auto compare = [&](arith::CmpIPredicate predicate, int64_t bound) -> Value {
    return arith::CmpIOp::create(builder, loc, predicate, first,
                                 buildI32(builder, loc, bound));
  };
  Value reaches = compare(arith::CmpIPredicate::sgt, columns.low - span);
  return arith::AndIOp::create(
      builder, loc, reaches, compare(arith::CmpIPredicate::sle, columns.high));
}

Value TileBuilder::guardColumns(Value offsets, Columns columns) {
  int64_t unit = columns.getUnit();
  AffineExpr at = builder.getAffineDimExpr(1).floorDiv(unit);
  if (columns.period)
    at = at % (columns.period / unit);
  for (AffineExpr excess :
       {columns.low / unit - 1 - at, at - (columns.high + 1) / unit})
    offsets = mask(offsets, excess, builder.getI64IntegerAttr(-1));
  return offsets;
}

const Exchange *TileBuilder::findExchange(Read read) const {
  if (!kernel.launch)
    return nullptr;
  auto found = kernel.launch->exchanges.find(read);
  return found == kernel.launch->exchanges.end() ? nullptr : &found->second;
}

std::optional<LocalMerge> TileBuilder::getLocalMerge(Read read) const {
  return kernel.launch ? kernel.launch->getLocalMerge(rules, read)
                       : rules.getLocalMerge(read);
}

SmallVector<Read> TileBuilder::getDependencies(Read read) const {
  if (kernel.buffers.contains(read.first))
    return {};
  if (const Exchange *exchange = findExchange(read))
    return {exchange->source};
  if (ReadRules::classify(read.first, kernel.shapes) != Rule::Merge)
    return rules.getOperandReads(read);
  if (std::optional<LocalMerge> merge = getLocalMerge(read))
    return readSources(read.first, merge->source);
  return {};
}

Value TileBuilder::build(Read root) {
  // A stack of our own, because epilogues can be longer than the call stack.
  SmallVector<Read> stack = {root};
  while (!stack.empty()) {
    Read read = stack.back();
    size_t depth = stack.size();
    if (!tiles.contains(read)) {
      SmallVector<Read> needs = getDependencies(read);
      for (Read need : llvm::reverse(needs))
        if (!tiles.contains(need))
          stack.push_back(need);
      if (stack.size() > depth)
        continue;
      Value tile = buildOne(read, llvm::map_to_vector(needs, [&](Read need) {
                              return tiles.lookup(need);
                            }));
      define(read, tile);
    }
    stack.pop_back();
  }
  return tiles.lookup(root);
}

Value TileBuilder::buildOne(Read read, ValueRange operands) {
  if (Value buffer = kernel.buffers.lookup(read.first))
    return load(read, buffer);
  if (const Exchange *exchange = findExchange(read))
    return buildExchange(*exchange, read.first.getLoc());
  auto result = cast<OpResult>(read.first);
  switch (ReadRules::classify(result, kernel.shapes)) {
  case Rule::Source:
    return buildSource(read);
  case Rule::View:
  case Rule::PerGroup:
    return operands.front();
  case Rule::Take:
    return buildTake(read, operands.front());
  case Rule::Lookup:
    return buildLookup(read, operands.front());
  case Rule::Elementwise:
    return buildElementwise(result.getOwner(), result.getResultNumber(),
                            operands);
  case Rule::Linalg:
    return buildLinalg(read, operands);
  case Rule::Unpack:
    return buildUnpack(read, operands.front());
  case Rule::Merge:
    if (std::optional<LocalMerge> merge = getLocalMerge(read))
      return buildMerge(read, *merge, operands);
    return buildSerialReduction(read);
  default:
    llvm_unreachable("tracing the launch rules out other reads");
  }
}

Value TileBuilder::buildSource(Read read) {
  Value value = read.first;
  Location loc = value.getLoc();
  Type element = getElementTypeOrSelf(value);
  if (AffineExpr index = kernel.shapes.getIndexValue(value))
    return buildIndex(loc, index);
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  DenseElementsAttr dense =
      constant ? getDenseNumbers(constant.getValue()) : nullptr;
  if (!constant || (dense && dense.empty())) {
    Type stored = getBitsType(getStorageType(element));
    return castElements(buildSplat(loc, builder.getZeroAttr(stored), {1, 1}),
                        element);
  }
  if (!dense)
    return buildSplat(loc, constant.getValue(), {1, 1});
  if (dense.isSplat())
    return buildSplat(loc, dense.getSplatValue<TypedAttr>(), {1, 1});
  return load(read, getTable(value));
}

Value TileBuilder::buildElementwise(Operation *op, unsigned result,
                                    ValueRange operands) {
  SmallVector<Value> unified = unify(operands);
  Operation *tiled = builder.cloneWithoutRegions(*op);
  tiled->setOperands(unified);
  for (Value value : tiled->getResults())
    value.setType(RankedTensorType::get(getShape(unified.front()),
                                        getElementTypeOrSelf(value)));
  return tiled->getResult(result);
}

Value TileBuilder::buildLinalg(Read read, ValueRange operands) {
  auto op = read.first.getDefiningOp<linalg::LinalgOp>();
  DenseMap<Value, Value> scalars;
  auto next = operands.begin();
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (op.payloadUsesValueFromOperand(operand))
      scalars[op.getMatchingBlockArgument(operand)] = *next++;
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  for (Value scalar : captured)
    scalars[scalar] = *next++;

  AffineMap loops = ReadRules::getLoopIndices(op, read);
  for (Operation &inner : op.getBlock()->without_terminator()) {
    SmallVector<Value> inputs =
        llvm::map_to_vector(inner.getOperands(), [&](Value scalar) {
          return scalars.lookup(scalar);
        });
    for (OpResult result : inner.getResults()) {
      if (auto index = dyn_cast<linalg::IndexOp>(inner))
        scalars[result] =
            buildIndex(inner.getLoc(), loops.getResult(index.getDim()));
      else if (auto constant = dyn_cast<arith::ConstantOp>(inner))
        scalars[result] =
            buildSplat(inner.getLoc(), constant.getValue(), {1, 1});
      else
        scalars[result] =
            buildElementwise(&inner, result.getResultNumber(), inputs);
    }
  }

  // The other results come for free.
  for (auto [result, yielded] : llvm::zip(
           op->getResults(), op.getBlock()->getTerminator()->getOperands()))
    if (op.getIndexingMapMatchingResult(result) ==
            op.getIndexingMapMatchingResult(cast<OpResult>(read.first)) &&
        !kernel.buffers.contains(result) &&
        !findExchange({result, read.second}))
      define({result, read.second}, scalars.lookup(yielded));
  return tiles.lookup(read);
}

Value TileBuilder::buildUnpack(Read read, Value words) {
  auto op = read.first.getDefiningOp<UnpackOp>();
  Location loc = op.getLoc();
  Type element = op.getType().getElementType(),
       word = getElementTypeOrSelf(words);
  int64_t count = op.getElementsPerWord();
  AffineExpr column = read.second.getResults().back();
  Extents shape = getShape(words);
  if (shape[1] * count == kernel.shape[1] &&
      getContiguousRun(column, 1, count) == count)
    return UnpackOp::create(
        builder, loc,
        RankedTensorType::get({shape[0], kernel.shape[1]}, element), words,
        OrderAttr(), ValueRange());
  Value shift =
      buildIndex(loc, column % count * element.getIntOrFloatBitWidth());
  if (count > 1)
    words = arith::ShRUIOp::create(builder, loc,
                                   unify({words, castElements(shift, word)}));
  return castElements(words, element);
}
