#include "Problem.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/Types.h"
#include "qgemm/Utils/Piecewise.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static int64_t getElementBytes(Read read) {
  return getStorageBytes(getElementTypeOrSelf(read.first));
}

template <typename Map, typename Compute>
static const auto &remember(Map &map, const typename Map::key_type &key,
                            Compute compute) {
  auto found = map.find(key);
  return (found == map.end() ? map.emplace(key, compute()).first : found)
      ->second;
}

Accesses::Accesses(FusionOp fusion, Launch traced, const Shapes &shapes)
    : fusion(fusion), launch(std::move(traced)), shapes(shapes),
      rules(launch.getRules(shapes)), prologue(fusion, launch, shapes) {
  if (launch.products.empty())
    return;
  product = launch.products.front().first.getDefiningOp<ProductOp>();
  atom = findTensorAtom(product.getAtom());
  if (!atom || !atom->usesRing())
    return;
  std::optional<int64_t> known =
      getConstant(product.countCodes(0, shapes.getShape(product.getLhs())[1]));
  k = known.value_or(kNominalExtent);
  hasDynamicK = !known;
  operandBytes = getStorageBytes(getElementTypeOrSelf(product.getLhs()));
  hasIntegers = product.getCodeType(0).isInteger();
  decodesToShared = product.getDecodes();
  for (unsigned side : {0, 1}) {
    DenseSet<std::pair<Value, AffineExpr>> staged;
    for (Read read : launch.products) {
      Window window = getStaged(read, side);
      staged.insert({window.buffer, window.offset});
      gathersWeights |= side == 1 && atom->decodes() && window.isTransposed &&
                        isInputOf(fusion, window.buffer);
    }
    stagedTiles[side] = staged.size();
  }
  decodesNothing = llvm::all_of(
      llvm::concat<const Read>(launch.operandLoads[0], launch.operandLoads[1]),
      [&](Read read) { return isStoredAsUsed(read); });
  hasFloatWeights = llvm::all_of(launch.operandLoads[1], [](Read read) {
    return isa<FloatType>(getElementTypeOrSelf(read.first));
  });
  looksUp = llvm::any_of(fusion.getBody()->getOps<TakeOp>(), [&](Value take) {
    return ReadRules::classify(take, shapes) == Rule::Lookup;
  });
  wordRun = findWordRun();
  storeRun = SharedType::kPlainRun;
  hasFineScales = llvm::any_of(launch.operandLoads[1], [&](Read read) {
    return llvm::is_contained({16, 32},
                              getConstantRun(rules.getOffset(read), 1, 64));
  });
  for (const Output &output : launch.outputs)
    resultBytes += double(getElementBytes(output.read)) /
                   (double(output.step[0]) * double(output.step[1]));
  for (const Output &output : launch.outputs)
    if (holdsElements(output))
      storeRun =
          std::max(storeRun, kVectorBytes / getElementBytes(output.read) *
                                 output.step[1]);
  for (Read read : launch.loads)
    if (AffineExpr offset = rules.getOffset(read);
        offset.isFunctionOfDim(0) && getConstantRun(offset, 1, 2) == 1)
      epilogueBytes += getElementBytes(read);
  DenseSet<Operation *> counted;
  for (Value value : launch.computed)
    if (Operation *op = value.getDefiningOp();
        op && isa<RankedTensorType>(value.getType()) &&
        shapes.getMatrixShape(value) == launch.domain &&
        counted.insert(op).second)
      op->walk([&](Operation *inner) {
        epilogueOps += inner->hasTrait<OpTrait::Elementwise>();
      });
  fusion->walk([&](Operation *op) {
    if (isa<TakeOp>(op))
      epilogueBytes += getStorageBytes(getElementTypeOrSelf(op->getResult(0)));
    else if (isPiecewise(op))
      epilogueBytes += 2 * sizeof(float);
  });
}

Window Accesses::getStaged(Read read, unsigned side) const {
  return rules.getWindow(read, side, launch.domain[side],
                         [&](Value value) { return isInputOf(fusion, value); });
}

bool Accesses::isStoredAsUsed(Read read) const {
  return getElementTypeOrSelf(read.first) ==
             getElementTypeOrSelf(ProductOp(product).getLhs()) &&
         getConstantRun(rules.getOffset(read), 1, 2) == 1;
}

int64_t Accesses::findWordRun() const {
  int64_t natural = 4 / operandBytes, run = natural;
  // Lookups are faster in short runs, and a scale that the longest runs of four
  // lanes share is loaded just as often.
  for (Read read : launch.operandLoads[1]) {
    AffineExpr offset = rules.getOffset(read);
    if (looksUp && getConstantRun(offset, 1, 64) == 64)
      continue;
    int64_t shared = getConstantRun(offset, 1, 32);
    if (getContiguousRun(offset, shared, 2) <= 1 && shared <= 1)
      return natural;
    run =
        std::max(run, std::max<int64_t>(4 / getElementBytes(read), 1) * shared);
  }
  return std::min<int64_t>(run, 16);
}

ArrayRef<StepRead> Accesses::getStepReads(int64_t depth) const {
  return remember(stepReads, depth, [&] {
    SmallVector<StepRead> reads;
    for (unsigned side : {0, 1}) {
      if (!atom->inRegisters[side] && !(side == 1 && decodesToShared))
        reads.append(stagedTiles[side],
                     {side, depth * operandBytes, true, false});
      for (Read read : launch.operandLoads[side])
        reads.push_back(describe(read, side, depth, false));
      for (Read read : launch.factorLoads[side])
        reads.push_back(describe(read, side, depth, true));
    }
    return reads;
  });
}

StepRead Accesses::describe(Read read, unsigned side, int64_t depth,
                            bool isFactor) const {
  AffineExpr offset = rules.getOffset(read);
  int64_t bytes = getElementBytes(read);
  if (prologue.getLocals().contains(read.first))
    return {side,       depth / getConstantRun(offset, 1, depth) * bytes,
            false,      isFactor,
            /*band=*/1, /*isLocal=*/true};
  auto find = [&](AffineExpr at) {
    return (atom->has(AtomTraits::TensorMemory) ? findWindow : describeSteps)(
        at, launch.domain[side], k, depth, bytes);
  };
  if (shapes.getAlignment(read.first) == kVectorBytes && !hasDynamicK) {
    std::optional<StepWindow> window = find(offset);
    // Groups may start with a band. If not, the ring has room to spare.
    if (!window && launch.groups && atom->has(AtomTraits::TensorMemory))
      window = find(withoutSymbols(offset));
    if (window)
      return {side,
              window->columns * bytes,
              true,
              isFactor,
              window->band,
              /*isLocal=*/false,
              window->suitsShortTile(bytes)};
  }
  // Rows that share an element cost next to nothing.
  if (getConstantRun(offset, 0, kWarpSize) == kWarpSize)
    return {side, 0, false, isFactor};
  return {side, depth / getConstantRun(offset, 1, depth) * bytes, false,
          isFactor};
}

bool Accesses::canStage(unsigned side, int64_t height, int64_t run) const {
  if (side == 1 && decodesToShared)
    return true;
  return remember(stageableTiles, {side, height, run}, [&] {
    return llvm::all_of(launch.getAllProducts(), [&](Read read) {
      Window window = getStaged(read, side);
      int64_t bytes = getStorageBytes(getElementTypeOrSelf(window.buffer));
      if (window.isTransposed)
        return run == SharedType::kPlainRun &&
               (height == 1 ||
                height * bytes % SharedType::kMaxPanelBytes == 0);
      std::optional<StridedRows> rows =
          describeRows(window.offset, window.rows, bytes, run);
      return rows && fillsBoxes(*rows, height);
    });
  });
}

/// The points along `dim` of a tile's `extent` that share one element.
static int64_t findSharedRun(AffineExpr offset, unsigned dim, int64_t extent) {
  return offset.isFunctionOfDim(dim)
             ? getConstantRun(offset, dim, extent & -extent)
             : extent;
}

int64_t Accesses::countScaleBytes(const Choice &choice) const {
  return remember(scaleBytes, {choice.rows, choice.columns, choice.parts}, [&] {
    int64_t bytes = 0;
    for (Read read : launch.loopLoads) {
      AffineExpr offset = rules.getOffset(read);
      bool ofColumns = offset.isFunctionOfDim(1);
      int64_t extent = ofColumns ? choice.getPartColumns() : choice.rows;
      // Those of decoded weights are widened on their way.
      bytes +=
          std::max<int64_t>(getElementBytes(read), decodesToShared ? 4 : 1) *
          (ofColumns ? choice.parts : 1) *
          int64_t(llvm::bit_ceil<uint64_t>(
              extent / findSharedRun(offset, ofColumns, extent)));
    }
    return bytes;
  });
}

int64_t Accesses::countScaleRegisters(const Choice &choice) const {
  Extents shape = {choice.rows, choice.getPartColumns()};
  auto count = [&] {
    LayoutAttr layout = atom->getLayout(fusion->getContext(),
                                        {shape, choice.warps, choice.run});
    int64_t bytes = 0;
    for (Read read : launch.loopLoads) {
      AffineExpr offset = rules.getOffset(read);
      // A tile without a layout is refused anyway.
      LayoutAttr own =
          layout ? layout.coarsen({findSharedRun(offset, 0, shape[0]),
                                   findSharedRun(offset, 1, shape[1])})
                 : layout;
      if (own)
        bytes +=
            int64_t(own.getRegisterOffsets().size()) * getElementBytes(read);
    }
    return llvm::divideCeilSigned(bytes, 4);
  };
  return remember(scaleRegisters,
                  {shape[0], shape[1], choice.warps, choice.run}, count);
}
