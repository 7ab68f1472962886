// Places stored values in a launch's domain, and checks that a tile holds the
// blocks that merge into them.
#include "Tracer.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<Value> Tracer::getAlignedOperands(Value value) const {
  SmallVector<Value> aligned;
  Shape matrix = shapes.getMatrixShape(value);
  ReadRules own(shapes, matrix);
  for (Read read : own.getOperandReads(own.readMatrix(value, {1, 1})))
    if (shapes.getMatrixShape(read.first) == matrix &&
        (isReshape(value.getDefiningOp()) ||
         read == own.readMatrix(read.first, {1, 1})))
      aligned.push_back(read.first);
  return aligned;
}

Operation *Tracer::findMerge(Value value) const {
  SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < found.size(); ++next) {
    if (follows(found[next], Rule::Merge))
      return found[next].getDefiningOp();
    if (!isMemory(found[next]))
      found.insert_range(getAlignedOperands(found[next]));
  }
  return nullptr;
}

Output Tracer::peel(Value value) {
  auto peel = [&] {
    launch.computed.insert(value);
    value = value.getDefiningOp()->getOperand(0);
  };
  while (!isMemory(value) && isReshape(value.getDefiningOp()))
    peel();
  OrderAttr order;
  ScatterOp scatter;
  if (follows(value, Rule::Reorder)) {
    order = value.getDefiningOp<PackOp>().getOrderAttr();
    peel();
  } else if (follows(value, Rule::Scatter)) {
    scatter = value.getDefiningOp<ScatterOp>();
    launch.hasIndices = true;
    peel();
  }
  return {{value, {}}, {1, 1}, order, scatter, unsigned(launch.outputs.size())};
}

void Tracer::addOutput(Value stored) {
  Output output = peel(stored);
  Value value = output.read.first;

  // The domain is that of the finest values that merge into this one.
  Extents step = {1, 1};
  Value finest = value;
  while (Operation *merge = findMerge(finest)) {
    std::optional<Extents> block = ReadRules::getMatrixBlock(merge, shapes);
    Shape source = shapes.getMatrixShape(merge->getOperand(0));
    // Without rows, nothing shows that a block stays inside a tile.
    if (!block || (source[0] == 0 && Reduction(merge)))
      break;
    Extents merged = {step[0] * (*block)[0], step[1] * (*block)[1]};
    if (!canMergeInTile(merged,
                        getConstant(source[1]).value_or(ShapedType::kDynamic)))
      break;
    step = merged;
    finest = merge->getOperand(0);
  }
  Shape domain = shapes.getMatrixShape(finest);
  if (launch.outputs.empty())
    launch.domain = domain;
  else if (!llvm::equal(domain, launch.domain, areEqual))
    cut({}, "the results have different shapes");
  output.read = rules().readMatrix(value, step);
  output.step = step;
  launch.outputs.push_back(output);
  checkCoarse(value, step);
  enqueue(output.read);
  if (output.scatter)
    enqueue(rules().getIndexing(output.scatter, output.read).indices);
}

SmallVector<Value> Tracer::findAnchors(ValueRange values,
                                       bool passesMerges) const {
  SmallVector<Value> anchors;
  SetVector<Value> found(values.begin(), values.end());
  for (size_t next = 0; next < found.size(); ++next) {
    Value at = found[next];
    if (isMemory(at) || follows(at, Rule::Source))
      continue;
    if (follows(at, Rule::Merge) || follows(at, Rule::Product) ||
        follows(at, Rule::PerGroup)) {
      anchors.push_back(at);
      if (passesMerges && follows(at, Rule::Merge))
        found.insert_range(at.getDefiningOp()->getOperands());
      continue;
    }
    if (follows(at, Rule::Take))
      anchors.push_back(at);
    for (Read read : rules().getOperandReads(rules().readMatrix(at, {1, 1})))
      found.insert(read.first);
  }
  return anchors;
}

void Tracer::checkCoarse(Value value, Extents step) {
  if (step == Extents{1, 1})
    return;
  for (Value anchor : findAnchors(value, /*passesMerges=*/false))
    if (follows(anchor, Rule::Product))
      cut(anchor, kOddOrder);
}

static int64_t countBytes(Value value) {
  return getStorageBytes(getElementTypeOrSelf(value));
}

Value Tracer::raiseCut(Value value) const {
  Value raised = value, narrowest = value;
  // Every step of every tile would repeat what comes after the cut.
  auto isCheap = [](Operation *op) {
    return op->getNumRegions() == 0 ||
           op->getRegion(0).front().getOperations().size() <= 2;
  };
  while (!isMemory(raised) && raised.hasOneUse() &&
         isCheap(raised.getDefiningOp())) {
    SmallVector<Value> operands = getAlignedOperands(raised);
    if (operands.size() != 1 || isMemory(operands[0]))
      break;
    raised = operands[0];
    if (countBytes(raised) <= countBytes(narrowest))
      narrowest = raised;
  }
  // What no other op needs might as well be small.
  return raised.hasOneUse() ? narrowest : raised;
}

Value Tracer::lowerCut(Value value) const {
  Value narrowest = value;
  while (value.hasOneUse() && value.user_begin()->getNumResults() == 1) {
    Value next = value.user_begin()->getResult(0);
    if (!launch.computed.contains(next) ||
        !llvm::is_contained(getAlignedOperands(next), value))
      break;
    value = next;
    if (countBytes(value) <= countBytes(narrowest))
      narrowest = value;
  }
  return narrowest;
}

Value Tracer::raiseOperandCut(Value value) const {
  auto getBits = [](Value of) {
    return getStorageType(getElementTypeOrSelf(of)).getIntOrFloatBitWidth();
  };
  Value smallest = value;
  while (!isMemory(value) && value.hasOneUse()) {
    SmallVector<Value> operands = getAlignedOperands(value);
    if (operands.size() != 1 || isMemory(operands[0]) ||
        rules().getOperandReads(rules().readMatrix(value, {1, 1})).size() > 1)
      break;
    value = operands[0];
    if (getBits(value) <= getBits(smallest))
      smallest = value;
  }
  return smallest;
}

Value Tracer::findFactor(Value merged) const {
  auto isProduct = [&](Value anchor) { return follows(anchor, Rule::Product); };
  if (!merged.hasOneUse() ||
      llvm::none_of(launch.outputs, [&](const Output &output) {
        return llvm::any_of(findAnchors(output.read.first), isProduct);
      }))
    return merged;
  auto needed = llvm::filter_to_vector(
      merged.user_begin()->getResults(),
      [&](Value value) { return launch.computed.contains(value); });
  return needed.size() == 1 && needed.front().getType() == merged.getType() &&
                 merged.user_begin()->getNumResults() > 1
             ? needed.front()
             : merged;
}

void Tracer::visitMerge(Read read) {
  if (std::optional<LocalMerge> merge = launch.getLocalMerge(rules(), read)) {
    merges.push_back(read.first);
    if (*llvm::max_element(merge->resultStep) > kMaxMergedExtentAfterProduct)
      wideMerges.push_back(read.first);
    Extents least = merge->resultStep;
    // Partial results are cheaper to combine in a launch of their own.
    if (least[0] == 1 && least[1] > kMaxMergedExtentAfterProduct &&
        least[1] >= getConstant(launch.domain[1]).value_or(kMaxExtent) &&
        merge->sourceStep[1] == 1 && llvm::isPowerOf2_64(least[1]))
      rowColumns = std::max(rowColumns, std::exchange(least[1], 1));
    launch.minTile[0] = std::max(launch.minTile[0], least[0]);
    holdColumns(least[1]);
    if (!llvm::isPowerOf2_64(least[1]))
      oddColumns = std::gcd(oddColumns, least[1]);
    for (Read source : readSources(read.first, merge->source)) {
      checkCoarse(source.first, merge->sourceStep);
      enqueue(source);
    }
    return;
  }
  bool isStored = llvm::any_of(launch.outputs, [&](const Output &output) {
    return output.read == read;
  });
  StringRef reason = "its blocks do not stay inside a tile of its users";
  // A block that no tile can hold needs a loop anyway.
  bool isReadOnce =
      !ReadRules::getMatrixBlock(read.first.getDefiningOp(), shapes) &&
      llvm::equal(shapes.getMatrixShape(read.first), launch.domain, areEqual) &&
      read == rules().readMatrix(read.first, {1, 1}) && !launch.groups;
  if (!(isStored || isReadOnce) || !Reduction(read.first.getDefiningOp()))
    return cut({findFactor(read.first), read.first}, reason);
  if (!isStored)
    innerLoops.push_back(read.first);
  launch.hasSerialReduction = true;
  reason = "it is reduced over blocks that no tile holds";
  // Terms may be many more than the merged values that they repeat.
  for (Read terms : readSources(read.first, rules().getSerialRead(read))) {
    SmallVector<Value> anchors = findAnchors(terms.first);
    if (!anchors.empty() && llvm::all_of(anchors, [&](Value anchor) {
          return follows(anchor, Rule::Merge);
        })) {
      anchors.push_back(terms.first);
      return cut(anchors, reason);
    }
    enqueueInLoop(terms, reason);
  }
}

bool Tracer::canHoldRows() const {
  if (launch.products.empty() || launch.groups || !launch.followers.empty() ||
      launch.minTile[0] > 1 ||
      kMaxMergedExtentAfterProduct % launch.minTile[1] != 0)
    return false;
  auto longest =
      launch.products.front().first.getDefiningOp()->getAttrOfType<IntegerAttr>(
          kHeldRowAttr);
  return longest && longest.getValue().uge(rowColumns) &&
         rowColumns * launch.countAccumulators() <=
             kMaxClusterBlocks * kMaxAccumulatorColumns &&
         llvm::none_of(launch.outputs, [](const Output &output) {
           return output.columns ||
                  (output.order && output.order.getPadding(1) > 1);
         });
}

StringRef Tracer::findOddBlockObstacle() const {
  // Some widths must be multiples of 16, and partial sums limit the others.
  constexpr int64_t kUnit = 16, kWidestFree = 192;
  int64_t columns = launch.minTile[1];
  bool isFree = !llvm::isPowerOf2_64(columns);
  if (std::lcm(columns, kUnit) * launch.countAccumulators() >
          (isFree ? kWidestFree : kMaxAccumulatorColumns) ||
      (oddColumns && oddColumns != columns))
    return "no tile of its matmul holds whole blocks of all that its users "
           "combine or move; those must divide 256 columns, or a multiple of "
           "16 up to 192, less for each further accumulator";
  if (isFree && !llvm::all_of(launch.getAllProducts(), [&](Read product) {
        return hasFreeWidth(product);
      }))
    return "its users combine or move blocks that are no power of two wide, "
           "and only wgmma has such tiles: for many rows without groups, and "
           "weights that it reads as stored, with K last";
  if (!suitsGivenTile(launch))
    return "its matmul's schedule has tiles that do not hold the blocks which "
           "its users combine or move";
  return {};
}

void Tracer::checkTileSize() {
  launch.holdsRows = rowColumns > 1 && canHoldRows();
  if (!launch.holdsRows)
    holdColumns(rowColumns);
  auto [rows, columns] = launch.minTile;
  StringRef reason =
      rowColumns > 1 && !launch.products.empty()
          ? "it is needed again after a reduction over its rows, and only a "
            "cluster holds those: up to 2048 columns, with few weights or the "
            "attribute qgemm.one_kernel, and without a schedule of your own"
          : "it is reduced over blocks that are larger than the tile of the "
            "launch that computes it";
  if (rows * columns > kMaxMergedElements)
    return cut(merges, reason);
  int64_t products = launch.countAccumulators();
  bool isPlain = llvm::isPowerOf2_64(columns) &&
                 std::max(rows, columns) <= kMaxMergedExtentAfterProduct;
  if (products == 0 ||
      (isPlain && columns * products <= kMaxAccumulatorColumns))
    return;
  // One tile for the reduction of a row would leave most SMs idle.
  bool spansRow = !merges.empty() && columns >= getConstant(launch.domain[1]);
  if (!isPlain && rows == 1 && rowColumns == 1 &&
      (!llvm::isPowerOf2_64(columns) ||
       (columns == kMaxAccumulatorColumns && !spansRow))) {
    reason = oddBlockObstacle = findOddBlockObstacle();
    if (reason.empty())
      return;
  }
  // A merge that needs no product, such as an operand's scales, is small.
  SmallVector<Value> cuts =
      llvm::filter_to_vector(wideMerges, [&](Value merge) {
        return findAnchors(merge.getDefiningOp()->getOperands()).empty();
      });
  // So are the partial results that a wide merge combines.
  for (Value merge : wideMerges) {
    SmallVector<Value> parts = findAnchors(merge.getDefiningOp()->getOperands(),
                                           /*passesMerges=*/false);
    if (llvm::all_of(parts,
                     [&](Value part) { return follows(part, Rule::Merge); }))
      for (Value part : parts)
        if (!llvm::is_contained(wideMerges, part))
          cuts.push_back(part);
  }
  for (Value merge : merges) {
    for (Value source : merge.getDefiningOp()->getOperands()) {
      SmallVector<Value> anchors = findAnchors(source);
      if (!anchors.empty() && llvm::all_of(anchors, [&](Value anchor) {
            return follows(anchor, Rule::Product);
          }))
        cuts.push_back(raiseCut(source));
    }
  }
  llvm::append_range(cuts, llvm::make_first_range(launch.products));
  cut(cuts, reason);
}
