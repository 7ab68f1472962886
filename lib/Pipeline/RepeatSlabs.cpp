#include "qgemm/Analysis/Closing.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_REPEATSLABSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

namespace {

constexpr int64_t kMostSlabs = 256;

/// A launch whose kernel takes a slab.
struct Turn {
  static std::optional<Turn> of(PlanLaunchOp launch) {
    if (!launch || !launch.getTiles() || !launch.getDomain() ||
        launch.getDomain()->getNumResults() != 2)
      return std::nullopt;
    auto tile = launch->getAttrOfType<IntegerAttr>(kSlabTileAttr);
    Turn turn = {
        launch, getConstant(launch.getDomain()->getResult(1)).value_or(0),
        tile ? int64_t(tile.getValue().getLimitedValue(INT32_MAX)) : 0};
    for (auto [number, parameter] : llvm::enumerate(launch.getParameters()))
      if (getConstantIntValue(parameter))
        turn.places.push_back(number);
    if (turn.columns < 1 || turn.columns > kMaxExtent || turn.tile < 1 ||
        turn.places.size() != 2)
      return std::nullopt;
    return turn;
  }

  bool divides(int64_t width) const {
    return width >= columns ||
           (width > 0 && width % tile == 0 && columns / width <= kMostSlabs);
  }

  void addCopy(OpBuilder &builder, int64_t first, int64_t width,
               ArrayRef<int64_t> when) const {
    int64_t count = std::min(width, columns - first);
    Value values[] = {buildI32(builder, launch->getLoc(), first),
                      buildI32(builder, launch->getLoc(), count)};
    auto copy = cast<PlanLaunchOp>(builder.clone(*launch));
    for (auto [place, value] : llvm::zip(places, values))
      copy->setOperand(place, value);
    AffineMap all = copy.getTilesAttr().getValue();
    SmallVector<AffineExpr> own;
    for (AffineExpr tiles : all.getResults())
      own.push_back(tiles.floorDiv(divideCeilSigned(columns, tile)) *
                    divideCeilSigned(count, tile));
    copy.setTiles(
        AffineMap::get(0, all.getNumSymbols(), own, all.getContext()));
    if (!when.empty())
      copy.setWhen(when);
    copy->removeAttr(kSlabsAttr);
    copy->removeAttr(kSlabTileAttr);
  }

  void erase() {
    SetVector<Operation *> constants;
    for (unsigned place : places)
      constants.insert(launch->getOperand(place).getDefiningOp());
    launch.erase();
    for (Operation *constant : constants)
      if (constant->use_empty())
        constant->erase();
  }

  PlanLaunchOp launch;
  int64_t columns, tile;
  /// Of the parameters that name the slab.
  SmallVector<unsigned, 2> places = {};
};

LogicalResult repeat(PlanLaunchOp launch, PlanLaunchOp next) {
  std::optional<Turn> first = Turn::of(launch), second = Turn::of(next);
  auto entries = launch->getAttrOfType<ArrayAttr>(kSlabsAttr);
  auto fits = [&](Attribute entry) {
    auto numbers = dyn_cast<DenseI64ArrayAttr>(entry);
    return numbers && !numbers.empty() && first->divides(numbers[0]) &&
           second->divides(numbers[0]);
  };
  if (!first || !second || first->columns != second->columns ||
      next->hasAttr(kSlabsAttr) || !entries || !llvm::all_of(entries, fits))
    return launch.emitOpError()
           << "expected this launch and the next to take slabs, up to "
           << kMostSlabs << " of whole tiles";
  OpBuilder builder(next);
  for (ArrayRef<int64_t> entry : entries.getAsRange<DenseI64ArrayAttr>())
    for (int64_t column = 0; column < first->columns; column += entry.front())
      for (const Turn &turn : {*first, *second})
        turn.addCopy(builder, column, entry.front(), entry.drop_front());
  first->erase();
  second->erase();
  return success();
}

struct RepeatSlabs : qgemm::impl::RepeatSlabsPassBase<RepeatSlabs> {
  void runOnOperation() override {
    for (PlanOp plan : getOperation().getOps<PlanOp>()) {
      auto launches = llvm::to_vector(plan.getOps<PlanLaunchOp>());
      launches.emplace_back();
      for (size_t at = 0; at + 1 < launches.size(); ++at) {
        if (!launches[at]->hasAttr(kSlabsAttr))
          continue;
        if (failed(repeat(launches[at], launches[at + 1])))
          return signalPassFailure();
        ++at;
      }
    }
  }
};

} // namespace
