#include "TileBuilder.h"
#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Transforms/Signature.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLACEOPERANDSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The tile of a load, as the copy engine sees it.
struct Source {
  AffineExpr offset;
  /// The symbol that is the first row of a group, and what that is a multiple
  /// of. `offset` takes the quotient instead.
  unsigned start = 0;
  int64_t alignment = 1;
};

Source findSource(LoadOp op, ForTilesOp tiles) {
  Source source = {op.getMap().getResult(0)};
  auto grouped = dyn_cast<GroupedAttr>(tiles.getDistribution());
  if (!grouped)
    return source;
  auto found = llvm::find(op.getSymbols(), tiles.getBody()->getArgument(2));
  if (found == op.getSymbols().end())
    return source;
  source.start = found - op.getSymbols().begin();
  source.alignment = grouped.getGrouping().getAlign();
  AffineExpr start = getAffineSymbolExpr(source.start, op.getContext());
  source.offset = source.offset.replace(start, start * source.alignment);
  return source;
}

/// Whether the buffer of `op` ends where a band does, so that none is cut
/// short.
bool holdsWholeBands(PlanLaunchOp launch, LoadOp op, const StepWindow &window) {
  unsigned number = cast<BlockArgument>(op.getBuffer()).getArgNumber();
  auto buffer =
      launch && number < launch.getParameters().size()
          ? launch.getParameters()[number].getDefiningOp<PlanBufferOp>()
          : nullptr;
  if (!buffer)
    return false;
  AffineExpr fixed = withoutSymbols(window.offset), size = fixed * 0 + 1;
  for (AffineExpr extent : buffer.getShape().getResults())
    size = size * extent;
  return areEqual(
      size % (evaluateAt(fixed, {1, 0}) - evaluateAt(fixed, {0, 0})), size * 0);
}

/// Where the tile of `op` starts in a window that is larger; null if none is.
Value buildFirstColumn(ImplicitLocOpBuilder &b, LoadOp op,
                       const StepWindow &window) {
  AffineExpr k, row;
  bindDims(b.getContext(), k, row);
  int64_t depth = op.getType().getDimSize(1) * op.getStep()[1];
  AffineExpr first =
      window.column.replaceDims({window.span > depth ? k % window.span : k * 0,
                                 window.band > op.getType().getDimSize(0)
                                     ? row % window.band
                                     : row * 0}) +
      window.first;
  return first == 0 ? Value()
                    : buildAffineI32(b, b.getLoc(), first,
                                     {op.getColumn(), op.getRow()}, {});
}

/// Whether the rows of `op` are at most one in every call that runs `launch`.
bool hasOneRow(PlanLaunchOp launch, LoadOp op) {
  return op.getLimits().getResult(0) == 1 ||
         (launch && launch.getDomain() &&
          isAtMost(launch, launch.getDomain()->getResult(0), 1));
}

/// Null if no tensor map can bring the tile of `op`. If it `widens`, one may
/// bring more than that.
GatherOp readThroughShared(LoadOp op, PlanLaunchOp launch, bool widens) {
  BufferType buffer = op.getBuffer().getType();
  if (op.getOffsets() || op.getStep()[0] != 1 ||
      !isa<BlockArgument>(op.getBuffer()) ||
      !getConstant(op.getLimits().getResult(1)) ||
      buffer.getAlignment() < kVectorBytes)
    return {};
  auto tiles = op->getParentOfType<ForTilesOp>();
  Type element = buffer.getElementType();
  int64_t rows = op.getType().getDimSize(0), step = op.getStep()[1];
  int64_t depth = op.getType().getDimSize(1) * step;
  AffineExpr allRows = op.getLimits().getResult(0);
  Source source =
      widens ? findSource(op, tiles) : Source{op.getMap().getResult(0)};
  std::optional<StepWindow> window = (widens ? findWindow : describeSteps)(
      source.offset, allRows,
      getConstant(op.getLimits().getResult(1)).value_or(1), depth,
      getStorageBytes(element));
  if (!window || rows % window->rowMultiple != 0 ||
      !SharedType::canHaveHeight(rows) ||
      (window->band > 1 &&
       (!llvm::isPowerOf2_64(rows) || !holdsWholeBands(launch, op, *window))))
    return {};

  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineExpr at = b.getAffineDimExpr(0);
  auto apply = [&](AffineExpr expr, Value value) {
    return expr == at ? value : buildAffineI32(b, b.getLoc(), expr, value, {});
  };
  Value column =
      apply(at.floorDiv(window->span) * window->columns, op.getColumn());
  Value row = apply(at.floorDiv(window->band), op.getRow());
  SmallVector<Value> symbols = op.getSymbols();
  if (source.alignment > 1)
    symbols[source.start] =
        apply(at.floorDiv(source.alignment), symbols[source.start]);
  // The copying warp would not keep up with a copy for each panel of a row.
  bool isShort = op.getSide() == 0 && !tiles.getDistribution().hasGroups() &&
                 llvm::isPowerOf2_64(rows) && hasOneRow(launch, op) &&
                 window->suitsShortTile(getStorageBytes(element));
  int64_t band = isShort ? rows : std::min(window->band, rows);
  bool isShared = op.getSide() == getMulticastSide(tiles.getDealing());
  bool isHalf =
      isShared && op.getSide() == 1 && 2 * rows == tiles.getPartShape()[1];
  Value staged = StageOp::create(
      b,
      SharedType::get(b.getContext(), rows / band, window->columns, element,
                      SharedType::kPlainRun, /*dense=*/false,
                      /*transposed=*/false, /*paired=*/isHalf),
      op.getBuffer(), row, column, symbols,
      AffineMap::get(2, symbols.size(), window->offset),
      AffineMap::get(0, symbols.size(),
                     {allRows.ceilDiv(window->band),
                      b.getAffineConstantExpr(window->extent)},
                     b.getContext()),
      isShared);
  return GatherOp::create(b, op.getType(), staged,
                          AffineMap::get(band > 1 ? 2 : 1, 0,
                                         window->column.replace(at, at * step)),
                          buildFirstColumn(b, op, *window));
}

/// Whether the elements of `gather` that lie past K, of which `op` knows, come
/// from past the end of the buffer's row. Those are staged as zeros.
bool endsInZeros(GatherOp gather, LoadOp op) {
  auto stage = gather.getTile().getDefiningOp<StageOp>();
  int64_t k = getConstant(op.getLimits().getResult(1)).value_or(0),
          step = op.getStep()[1], count = op.getType().getDimSize(1);
  int64_t end = getConstant(stage.getLimits().getResult(1)).value_or(0) -
                k / (count * step) * stage.getType().getColumns();
  if (gather.getColumns().isIdentity() && step == 1)
    return true;
  return !gather.getFirst() && gather.getColumns().getNumDims() == 1 &&
         k % step == 0 &&
         llvm::all_of(llvm::seq(k / step % count, count), [&](int64_t column) {
           return evaluateAt(gather.getColumns().getResult(0), column) >= end;
         });
}

double getLargest(Value floats) {
  auto type = cast<FloatType>(getElementTypeOrSelf(floats));
  return APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
}

/// A bound on `factor`, unless it may be infinite. A NaN is that of a scale
/// which also meets weights before K, and so reaches the same sums anyway.
std::optional<double> boundFactor(Value factor, int ops = 8) {
  if (ops == 0)
    return std::nullopt;
  Operation *op = factor.getDefiningOp();
  std::optional<double> bound;
  if (APFloat constant(0.0); matchPattern(factor, m_ConstantFloat(&constant))) {
    bound = std::abs(constant.convertToDouble());
  } else if (isa<Float8E4M3FNType, Float8E8M0FNUType>(
                 getElementTypeOrSelf(factor))) {
    auto gather = dyn_cast_if_present<GatherOp>(op);
    if (isa_and_present<LoadOp>(op) ||
        (gather && gather.getColumns().getNumDims() == 1))
      bound = getLargest(factor);
    else if (isa_and_present<BlockBroadcastOp>(op))
      bound = boundFactor(op->getOperand(0), ops - 1);
  } else if (isa_and_present<BlockBroadcastOp, ConvertOp>(op) &&
             isa<FloatType>(getElementTypeOrSelf(op->getOperand(0)))) {
    bound = boundFactor(op->getOperand(0), ops - 1);
  } else if (isa_and_present<arith::MulFOp>(op)) {
    std::optional<double> lhs = boundFactor(op->getOperand(0), ops - 1);
    std::optional<double> rhs = boundFactor(op->getOperand(1), ops - 1);
    if (lhs && rhs)
      bound = *lhs * *rhs;
  }
  return bound && *bound <= getLargest(factor) ? bound : std::nullopt;
}

/// Whether `tile` is zero wherever one of the tiles in `zeros` is.
bool keepsZeros(Value tile, const DenseSet<Value> &zeros) {
  constexpr int kMostOps = 32;
  for (int passed = 0; passed < kMostOps; ++passed) {
    Operation *op = tile.getDefiningOp();
    if (isa<Float8E8M0FNUType>(getElementTypeOrSelf(tile)))
      return false;
    if (zeros.contains(tile))
      return true;
    if (!isa_and_present<arith::BitcastOp, arith::ExtUIOp, arith::ShRUIOp,
                         arith::TruncIOp, BlockBroadcastOp, ConvertOp,
                         UnpackOp>(op) &&
        !(isa_and_present<arith::MulFOp>(op) && boundFactor(op->getOperand(1))))
      return false;
    tile = op->getOperand(0);
  }
  return false;
}

void stageLoads(scf::ForOp loop, PlanLaunchOp launch) {
  // MMAs into tensor memory can only have a warp of their own if it loads
  // nothing.
  bool widens = llvm::any_of(loop.getOps<AccumulateOp>(), [](AccumulateOp op) {
    return op.getAtom().getSumStorage() == Storage::Tensor;
  });
  DenseSet<Value> zeros;
  for (LoadOp op : llvm::to_vector(loop.getOps<LoadOp>())) {
    GatherOp gather =
        op.getSide() ? readThroughShared(op, launch, widens) : GatherOp();
    if (!gather)
      continue;
    if (endsInZeros(gather, op))
      zeros.insert(gather);
    op.replaceAllUsesWith(gather.getResult());
    op.erase();
  }
  for (arith::SelectOp op : llvm::to_vector(loop.getOps<arith::SelectOp>()))
    if (op->hasAttr(kClearsTailAttr) && keepsZeros(op.getTrueValue(), zeros))
      op.replaceAllUsesWith(op.getTrueValue());
}

LogicalResult placeOperands(gpu::GPUFuncOp kernel, PlanLaunchOp launch) {
  bool stages = takeDecision(kernel, Decision::StageOperands);
  bool isLate = takeDecision(kernel, Decision::LateOperands);
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    scf::ForOp loop = findKLoop(tiles);
    if (loop && stages)
      stageLoads(loop, launch);
    if (loop && isLate)
      loop->setAttr(kLateOperandsAttr, UnitAttr::get(kernel.getContext()));
  }
  kernel.walk([](arith::SelectOp op) { op->removeAttr(kClearsTailAttr); });
  if (stages)
    removeRedundantOps(kernel);
  return success();
}

struct PlaceOperands : qgemm::impl::PlaceOperandsPassBase<PlaceOperands> {
  void runOnOperation() override {
    DenseMap<StringAttr, PlanLaunchOp> launches;
    getOperation().walk([&](PlanLaunchOp op) {
      launches[op.getKernel().getLeafReference()] = op;
    });
    auto place = [&](gpu::GPUFuncOp kernel) {
      return placeOperands(kernel, launches.lookup(kernel.getNameAttr()));
    };
    if (failed(forEachKernel(getOperation(), place)))
      signalPassFailure();
  }
};

} // namespace
