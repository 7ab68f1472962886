#include "qgemm/Analysis/Reads.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/TakenRows.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

Groups Groups::of(Value value) {
  auto count = [](Value each) {
    return cast<ShapedType>(each.getType()).getDimSize(0);
  };
  if (auto op = value.getDefiningOp<PerGroupOp>())
    return {op.getGroups(), op.getGroupingAttr(), count(op.getValues())};
  if (auto op = value.getDefiningOp<ProductOp>(); op && op.getGroups())
    return {op.getGroups(), op.getGroupingAttr(), count(op.getRhs())};
  return {};
}

SmallVector<Value> Groups::findFullCounts(const Shapes &shapes,
                                          AffineExpr rows) const {
  SmallVector<Value> counts = {entries};
  while (isa_and_present<tensor::SplatOp, arith::IndexCastOp>(
      counts.back().getDefiningOp()))
    counts.push_back(counts.back().getDefiningOp()->getOperand(0));
  AffineExpr each = getRowsOf(counts, shapes);
  if (grouping.getKind() == GroupKind::Masked && each &&
      areEqual(each * shapes.getShape(entries)[0], rows))
    return counts;
  return {};
}

AffineExpr Groups::getRowsOf(ArrayRef<Value> counts, const Shapes &shapes) {
  if (APInt constant; matchPattern(counts.back(), m_ConstantInt(&constant)))
    return getAffineConstantExpr(constant.getSExtValue(),
                                 counts.back().getContext());
  return shapes.getIndexValue(counts.back());
}

unsigned ReadRules::countSymbols() const {
  return shapes.getSizes().size() + shapes.getDataOffsets().size() +
         (isGrouped ? kGroupSymbols : 0);
}

AffineExpr ReadRules::getSymbol(GroupSymbol symbol) const {
  if (!isGrouped)
    return domain[0] * 0;
  return getAffineSymbolExpr(countSymbols() - kGroupSymbols + unsigned(symbol),
                             domain[0].getContext());
}

AffineExpr ReadRules::withoutStart(AffineExpr expr) const {
  return isGrouped ? expr.replace(getSymbol(GroupSymbol::Start), expr * 0)
                   : expr;
}

AffineExpr ReadRules::getRow() const {
  return getAffineDimExpr(0, domain[0].getContext()) +
         getSymbol(GroupSymbol::Start);
}

Shape ReadRules::getLimits() const {
  if (batchRows)
    return {batchRows, domain[1]};
  return {isGrouped ? getSymbol(GroupSymbol::Count) : domain[0], domain[1]};
}

static bool isLookup(TakeOp op) {
  RankedTensorType table = op.getSource().getType();
  return op->hasAttr(kLookupAttr) && table.getRank() == 1 &&
         table.getDimSize(0) >= 1 && table.getDimSize(0) <= kWarpSize &&
         getStorageBytes(table.getElementType()) <= 4;
}

Rule ReadRules::classify(Value value, const Shapes &shapes) {
  if (shapes.getIndexValue(value))
    return Rule::Source;
  if (isReshape(value.getDefiningOp()))
    return Rule::View;
  return llvm::TypeSwitch<Operation *, Rule>(value.getDefiningOp())
      .Case([](arith::ConstantOp op) {
        return isa<IntegerAttr, FloatAttr>(op.getValue()) ||
                       getDenseNumbers(op.getValue())
                   ? Rule::Source
                   : Rule::Unsupported;
      })
      .Case([](tensor::EmptyOp) { return Rule::Source; })
      .Case<BlockBroadcastOp, tensor::ExtractOp, tensor::ExtractSliceOp,
            tensor::SplatOp>([](auto) { return Rule::View; })
      .Case([](tensor::FromElementsOp op) {
        return op->getNumOperands() == 1 ? Rule::View : Rule::Unsupported;
      })
      .Case([](PackOp op) {
        if (!op.getOrder())
          return op.straddlesWords() ? Rule::Unsupported : Rule::Merge;
        return op.getType().getElementType() ==
                       getElementTypeOrSelf(op.getSource())
                   ? Rule::Reorder
                   : Rule::Unsupported;
      })
      .Case([](UnpackOp op) {
        if (!op.getOrder())
          return op.straddlesWords() ? Rule::Unsupported : Rule::Unpack;
        return op.getType().getElementType() ==
                       getElementTypeOrSelf(op.getSource())
                   ? Rule::View
                   : Rule::Unsupported;
      })
      .Case<BlockFoldOp, BlockReduceOp>([](auto) { return Rule::Merge; })
      .Case([](ProductOp) { return Rule::Product; })
      .Case([](TakeOp op) { return isLookup(op) ? Rule::Lookup : Rule::Take; })
      .Case([](ScatterOp) { return Rule::Scatter; })
      .Case([](PerGroupOp) { return Rule::PerGroup; })
      .Case([&](linalg::LinalgOp op) {
        return op.getIndexingMapMatchingResult(cast<OpResult>(value))
                           .isPermutation() &&
                       op.isAllParallelLoops()
                   ? Rule::Linalg
                   : Rule::Unsupported;
      })
      .Default([](Operation *op) {
        return OpTrait::hasElementwiseMappableTraits(op) ? Rule::Elementwise
                                                         : Rule::Unsupported;
      });
}

/// The power of two that a block of `size` amounts to on `extent`.
static std::optional<int64_t> roundBlock(int64_t size, AffineExpr extent) {
  std::optional<int64_t> count = getConstant(extent);
  if (count > 0 && (size == kWholeDimension || size >= *count))
    return llvm::PowerOf2Ceil(*count);
  if (llvm::isPowerOf2_64(size))
    return size;
  return std::nullopt;
}

std::optional<Extents> ReadRules::getMatrixBlock(Operation *merge,
                                                 const Shapes &shapes) {
  if (auto pack = dyn_cast<PackOp>(merge))
    return Extents{1, pack.getElementsPerWord()};
  ArrayRef<int64_t> block = Reduction(merge).getBlock();
  if (block.empty())
    return Extents{1, 1};
  ArrayRef<int64_t> leading = block.drop_back();
  int64_t rows = leading.empty() ? 1 : leading.front();
  if (leading.size() > 1 && (rows > 1 || !llvm::all_equal(leading)))
    return std::nullopt;
  Shape matrix = shapes.getMatrixShape(merge->getOperand(0));
  std::optional<int64_t> height = roundBlock(rows, matrix[0]);
  std::optional<int64_t> width = roundBlock(block.back(), matrix[1]);
  if (!height || !width)
    return std::nullopt;
  return Extents{*height, *width};
}

Read ReadRules::makeRead(Value value, ArrayRef<AffineExpr> index,
                         unsigned loops) const {
  return {value,
          AffineMap::get(2, countSymbols() + loops, index, value.getContext())};
}

Read ReadRules::readMatrix(Value value, Extents step) const {
  AffineExpr row = getRow(), column = getAffineDimExpr(1, value.getContext());
  Shape shape = shapes.getShape(value);
  if (shape.empty())
    return makeRead(value, {});
  SmallVector<AffineExpr> index =
      delinearize(row.floorDiv(step[0]), ArrayRef(shape).drop_back());
  index.push_back(column.floorDiv(step[1]));
  return makeRead(value, index);
}

AffineExpr ReadRules::getOffset(Read read) const {
  AffineExpr offset =
      linearize(read.first.getContext(), read.second.getResults(),
                shapes.getShape(read.first));
  if (!batchRows || batchRows == 0 || batchRows == 1)
    return offset;
  // A buffer may keep the batch and the row apart, which tiles know.
  return offset.replace(
      {{getRow().floorDiv(batchRows), getSymbol(GroupSymbol::Number)},
       {getRow() % batchRows, withoutStart(getRow())}});
}

static SmallVector<AffineExpr> selectDims(ArrayRef<AffineExpr> all,
                                          ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return all[dim]; });
}

SmallVector<AffineExpr>
ReadRules::getViewIndex(Operation *view, ArrayRef<AffineExpr> index) const {
  MLIRContext *context = view->getContext();
  Shape from = shapes.getShape(view->getOperand(0));
  Shape to = shapes.getShape(view->getResult(0));
  auto valueOf = [&](OpFoldResult size) {
    if (std::optional<int64_t> value = getConstantIntValue(size))
      return getAffineConstantExpr(*value, context);
    return shapes.getIndexValue(cast<Value>(size));
  };
  SmallVector<AffineExpr> source;
  llvm::TypeSwitch<Operation *>(view)
      .Case([&](tensor::CastOp) { source.assign(index); })
      .Case([&](BlockBroadcastOp op) {
        for (auto [at, size] : llvm::zip(index, op.getBlock()))
          source.push_back(size == kWholeDimension ? at * 0
                                                   : at.floorDiv(size));
      })
      .Case([&](tensor::ExtractOp op) {
        for (auto [dim, at] : llvm::enumerate(op.getIndices()))
          source.push_back(shapes.getOffset(op, dim, at));
      })
      .Case([&](tensor::ExtractSliceOp op) {
        llvm::SmallBitVector dropped = op.getDroppedDims();
        const AffineExpr *at = index.begin();
        for (auto [dim, offset, stride] :
             llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides()))
          source.push_back(dropped[dim]
                               ? shapes.getOffset(op, dim, offset)
                               : *at++ * valueOf(stride) +
                                     shapes.getOffset(op, dim, offset));
      })
      .Case([&](tensor::ExpandShapeOp op) {
        for (ArrayRef<int64_t> dims : op.getReassociationIndices())
          source.push_back(linearize(context, selectDims(index, dims),
                                     selectDims(to, dims)));
      })
      .Case([&](tensor::CollapseShapeOp op) {
        for (auto [dims, at] : llvm::zip(op.getReassociationIndices(), index))
          source.append(delinearize(at, selectDims(from, dims)));
        source.resize(from.size(), getAffineConstantExpr(0, context));
      })
      .Case([&](UnpackOp op) {
        OrderAttr order = op.getOrderAttr();
        // Saying that rows stay rows keeps the two indices apart.
        if (!order.isTransposed() && order.getPadding(0) == 1)
          source = {index[0], order.getOffset({index[0] * 0, index[1]}, to)};
        else
          source = delinearize(order.getOffset(index, to), from);
      });
  return source;
}

AffineMap ReadRules::getLoopIndices(linalg::LinalgOp op, Read read) {
  AffineMap output =
      op.getIndexingMapMatchingResult(cast<OpResult>(read.first));
  SmallVector<AffineExpr> loops(op.getNumLoops());
  for (auto [dim, at] : llvm::enumerate(read.second.getResults()))
    loops[output.getDimPosition(dim)] = at;
  return AffineMap::get(2, read.second.getNumSymbols(), loops, op.getContext());
}

SmallVector<Read> ReadRules::getOperandReads(Read read) const {
  Operation *op = read.first.getDefiningOp();
  ArrayRef<AffineExpr> index = read.second.getResults();
  unsigned loops = read.second.getNumSymbols() - countSymbols();
  SmallVector<Read> reads;
  auto add = [&](Value operand, ArrayRef<AffineExpr> at) {
    bool isScalar = !isa<TensorType>(operand.getType());
    reads.push_back(makeRead(operand, isScalar ? at.take_front(0) : at, loops));
  };
  switch (classify(read.first, shapes)) {
  case Rule::View:
    add(op->getOperand(0), getViewIndex(op, index));
    break;
  case Rule::Elementwise:
    for (Value operand : op->getOperands())
      add(operand, index);
    break;
  case Rule::Linalg: {
    auto linalg = cast<linalg::LinalgOp>(op);
    AffineMap indices = getLoopIndices(linalg, read);
    for (OpOperand *operand : linalg.getOpOperandsMatchingBBargs())
      if (linalg.payloadUsesValueFromOperand(operand))
        add(operand->get(),
            llvm::map_to_vector(
                linalg.getMatchingIndexingMap(operand).getResults(),
                [&](AffineExpr at) {
                  return at.replaceDims(indices.getResults());
                }));
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    for (Value scalar : captured)
      add(scalar, {});
    break;
  }
  case Rule::Take:
  case Rule::Lookup:
    reads.push_back(getIndexing(op, read).indices);
    break;
  case Rule::PerGroup:
    add(op->getOperand(0), {getSymbol(GroupSymbol::Number), index.back()});
    break;
  case Rule::Unpack: {
    SmallVector<AffineExpr> word(index);
    word.back() = word.back().floorDiv(cast<UnpackOp>(op).getElementsPerWord());
    add(op->getOperand(0), word);
    break;
  }
  default:
    break;
  }
  return reads;
}

Indexing ReadRules::getIndexing(Operation *op, Read slices) const {
  Value indices = op->getOperand(1);
  Shape table =
      shapes.getShape(isa<TakeOp>(op) ? op->getOperand(0) : op->getResult(0));
  ArrayRef<AffineExpr> slice = ArrayRef(table).drop_front();
  ArrayRef<AffineExpr> index = slices.second.getResults();
  AffineExpr stride = getAffineConstantExpr(1, op->getContext());
  for (AffineExpr extent : slice)
    stride = stride * extent;
  return {makeRead(indices, index.drop_back(slice.size()),
                   slices.second.getNumSymbols() - countSymbols()),
          linearize(op->getContext(), index.take_back(slice.size()), slice),
          stride, table.front()};
}

/// The `n` for which `index` is `dim floordiv n` throughout `extent`.
static std::optional<int64_t> matchStep(AffineExpr index, unsigned dim,
                                        AffineExpr extent) {
  if (index == 0)
    return roundBlock(kWholeDimension, extent);
  int64_t step = 1;
  while (index.getKind() == AffineExprKind::FloorDiv) {
    auto quotient = cast<AffineBinaryOpExpr>(index);
    std::optional<int64_t> divisor = getConstant(quotient.getRHS());
    if (!(divisor > 0) || *divisor > kMaxExtent / step)
      return std::nullopt;
    step *= *divisor;
    index = quotient.getLHS();
  }
  if (index != getAffineDimExpr(dim, index.getContext()))
    return std::nullopt;
  return roundBlock(step, extent);
}

std::optional<LocalMerge> ReadRules::getLocalMerge(Read read) const {
  Operation *op = read.first.getDefiningOp();
  std::optional<Extents> block = getMatrixBlock(op, shapes);
  if (!block)
    return std::nullopt;
  Shape shape = shapes.getShape(read.first);
  ArrayRef<AffineExpr> index = read.second.getResults();
  AffineExpr zero = getAffineConstantExpr(0, op->getContext());
  Shape at = {zero, zero};
  if (!index.empty())
    at = {linearize(op->getContext(), index.drop_back(),
                    ArrayRef(shape).drop_back()),
          index.back()};

  // A block of several rows might lie in two groups.
  if (isGrouped) {
    if ((*block)[0] > 1 || !areEqual(at[0], getRow()))
      return std::nullopt;
    at[0] = getAffineDimExpr(0, op->getContext());
  }

  LocalMerge merge;
  Shape source = shapes.getMatrixShape(op->getOperand(0));
  for (unsigned dim : {0, 1}) {
    // The source must end where the domain ends, or a block would be cut short.
    std::optional<int64_t> wanted = matchStep(at[dim], dim, domain[dim]);
    int64_t step = 1;
    auto matches = [&] {
      return areEqual(domain[dim].ceilDiv(step), source[dim]) &&
             roundBlock(step * (*block)[dim], domain[dim]) == wanted;
    };
    while (step <= wanted && !matches())
      step *= 2;
    if (step > wanted)
      return std::nullopt;
    merge.sourceStep[dim] = step;
    merge.resultStep[dim] = step * (*block)[dim];
  }
  merge.source = readMatrix(op->getOperand(0), merge.sourceStep);
  return merge;
}

SmallVector<AffineExpr> ReadRules::getSerialIndex(Read read) const {
  Reduction op(read.first.getDefiningOp());
  SmallVector<AffineExpr> index;
  for (auto [dim, size] : llvm::enumerate(op.getBlock()))
    index.push_back(
        read.second.getResult(dim) * size +
        getAffineSymbolExpr(countSymbols() + dim, op->getContext()));
  return index;
}

Read ReadRules::getSerialRead(Read read) const {
  Reduction op(read.first.getDefiningOp());
  SmallVector<AffineExpr> index = getSerialIndex(read);
  // Wrapping keeps the reads past a partial block inside the source.
  for (auto [at, size, extent] :
       llvm::zip(index, op.getBlock(), shapes.getShape(op->getOperand(0))))
    if (size != kWholeDimension && !(extent % size == 0))
      at = at % extent;
  return makeRead(op->getOperand(0), index, index.size());
}

SmallVector<AffineExpr> ReadRules::getSideIndex(Read product,
                                                unsigned side) const {
  auto op = product.first.getDefiningOp<ProductOp>();
  AffineExpr at = product.second.getResult(side);
  if (!op.getGroups())
    return {at};
  if (side == 1)
    return {getSymbol(GroupSymbol::Number), at};
  // Rows only repeat under indices, where a group has one row.
  return {getAffineDimExpr(0, op.getContext()) +
          getSymbol(GroupSymbol::Start).floorDiv(op.getRepeat())};
}

Read ReadRules::getStepRead(Read product, Value operand, unsigned side) const {
  SmallVector<AffineExpr> index = getSideIndex(product, side);
  index.push_back(getAffineSymbolExpr(countSymbols(), operand.getContext()));
  return makeRead(operand, index, 1);
}

Read ReadRules::getOperandRead(Read product, Value operand, unsigned side,
                               int64_t step) const {
  AffineExpr row, k;
  bindDims(product.first.getContext(), row, k);
  SmallVector<AffineExpr> index = getSideIndex(product, side);
  for (AffineExpr &at : index)
    at = at.replace(k, row);
  index.push_back(k.floorDiv(step));
  return makeRead(operand, index);
}

/// Whether each element of `value` is one of the operand that it reads.
static bool keepsBits(Value value, const Shapes &shapes) {
  Rule rule = ReadRules::classify(value, shapes);
  if (rule == Rule::Linalg) {
    auto op = value.getDefiningOp<linalg::LinalgOp>();
    Block &body = *op.getBlock();
    auto yielded = dyn_cast<BlockArgument>(body.back().getOperand(0));
    return op->getNumResults() == 1 && llvm::hasSingleElement(body) &&
           yielded && yielded.getOwner() == &body;
  }
  auto unpack = value.getDefiningOp<UnpackOp>();
  return rule == Rule::View || value.getDefiningOp<arith::BitcastOp>() ||
         (rule == Rule::Unpack && unpack.getElementsPerWord() == 1);
}

/// If all that `value` adds to a tensor is zeros after each row, the values
/// from it back to that tensor. Otherwise none.
static SmallVector<Value> findUnpadded(Value value, const Shapes &shapes) {
  SmallVector<Value> chain = {value};
  auto follow = [&] {
    chain.push_back(chain.back().getDefiningOp()->getOperand(0));
  };
  // Only a matrix can be padded.
  bool isReshaped = value.getDefiningOp<tensor::ExpandShapeOp>();
  if (isReshaped)
    follow();
  auto pack = chain.back().getDefiningOp<PackOp>();
  OrderAttr order = pack ? pack.getOrderAttr() : OrderAttr();
  if (!order || ReadRules::classify(pack, shapes) != Rule::Reorder ||
      order != OrderAttr::getPadded(value.getContext(), order.getPadding(1)))
    return {};
  follow();
  if (isReshaped && chain.back().getDefiningOp<tensor::CollapseShapeOp>())
    follow();
  Shape from = shapes.getShape(chain.back()), to = shapes.getShape(value);
  bool keepsRows = from.back() == shapes.getShape(pack.getSource()).back() &&
                   areEqual(to.back(), shapes.getShape(pack).back()) &&
                   llvm::equal(ArrayRef(from).drop_back(),
                               ArrayRef(to).drop_back(), areEqual);
  return keepsRows ? chain : SmallVector<Value>();
}

Window ReadRules::getWindow(Read product, unsigned side, AffineExpr rows,
                            function_ref<bool(Value)> isMemory) const {
  AffineExpr row, k;
  bindDims(rows.getContext(), row, k);
  Value operand = product.first.getDefiningOp()->getOperand(side);
  Read read = getOperandRead(product, operand, side);
  Window window = {{}, {}, rows, shapes.getShape(operand).back(), false, {}};
  if (TakeOp take =
          findRowTake(product.first.getDefiningOp<ProductOp>(), side, shapes);
      take && !isMemory(take) && llvm::all_of(take->getOperands(), isMemory)) {
    window.views.push_back(take);
    read.first = take.getSource();
  }
  while (!isMemory(read.first)) {
    SmallVector<Value> chain = findUnpadded(read.first, shapes);
    ArrayRef<AffineExpr> index = read.second.getResults();
    auto isAlongK = [](AffineExpr at) { return at.isFunctionOfDim(1); };
    if (!chain.empty() &&
        llvm::none_of(ArrayRef(chain).drop_back(), isMemory) &&
        index.back() == k && llvm::none_of(index.drop_back(), isAlongK) &&
        areEqual(shapes.getShape(read.first).back(), window.columns)) {
      // The copy engine adds those zeros itself.
      read.first = chain.pop_back_val();
      window.columns = shapes.getShape(read.first).back();
      window.views.append(chain);
    } else if (keepsBits(read.first, shapes)) {
      window.views.push_back(read.first);
      read = getOperandReads(read).front();
    } else {
      break;
    }
  }
  window.buffer = read.first;
  window.offset = getOffset(read);
  window.isTransposed =
      !areEqual(window.offset.replace(k, k + 1), window.offset + 1);
  if (window.isTransposed) {
    window.offset = window.offset.replaceDims({k, row});
    std::swap(window.rows, window.columns);
  }
  return window;
}
