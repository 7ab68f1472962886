#include "Slabs.h"
#include "TileBuilder.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Distributions/Columns.h"

using namespace mlir;
using namespace mlir::qgemm;

LogicalResult qgemm::checkSlabs(ArrayRef<std::pair<FusionOp, Launch>> launches,
                                const Shapes &shapes) {
  for (auto [number, each] : llvm::enumerate(launches)) {
    const auto &[fusion, launch] = each;
    if (fusion->hasAttr(kSlabsAttr) &&
        (number + 1 == launches.size() ||
         !suitsSlabs(fusion, launch, launches[number + 1].second, shapes)))
      return fusion->emitOpError("has slabs, but is no grouped matmul whose "
                                 "rows the next fusion just combines");
    if (fusion->hasAttr(kDiscardsAttr) &&
        (number == 0 || findSlabHost(fusion) ||
         !suitsDiscards(launches[number - 1].first, launches[number - 1].second,
                        launch, shapes)))
      return fusion->emitOpError("discards, but is not the only one to read "
                                 "each of a grouped matmul's rows");
  }
  return success();
}

FusionOp qgemm::findSlabHost(FusionOp fusion) {
  if (fusion->hasAttr(kSlabsAttr))
    return fusion;
  auto before = dyn_cast_if_present<FusionOp>(fusion->getPrevNode());
  return before && before->hasAttr(kSlabsAttr) ? before : FusionOp();
}

/// The ops of `kernel` that use any of the plan's `buffers`.
static SmallVector<Operation *> findAccesses(PlanLaunchOp launch,
                                             gpu::GPUFuncOp kernel,
                                             ArrayRef<Value> buffers) {
  SmallVector<Operation *> accesses;
  for (auto [parameter, argument] :
       llvm::zip(launch.getParameters(), kernel.getArguments()))
    if (llvm::is_contained(buffers, parameter))
      llvm::append_range(accesses, argument.getUsers());
  return accesses;
}

/// A column past the end then may pass for one inside. No result needs those.
template <typename OpTy>
static void countFromSlab(Operation *user, Value first) {
  if (auto access = dyn_cast<OpTy>(user)) {
    ImplicitLocOpBuilder b(user->getLoc(), user);
    access.getColumnMutable().set(
        arith::SubIOp::create(b, access.getColumn(), first));
  }
}

void qgemm::takeSlabs(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                      ArrayRef<Value> reused) {
  ImplicitLocOpBuilder b(launch.getLoc(), launch);
  ForTilesOp tiles = *kernel.front().getOps<ForTilesOp>().begin();
  AffineMap extents = tiles.getExtents();
  auto pass = [&](int64_t value) {
    Value own = addParameter(launch, kernel, buildI32(b, b.getLoc(), value));
    tiles.getSymbolsMutable().append(own);
    return own;
  };
  Value first = pass(0);
  pass(getConstant(extents.getResult(1)).value_or(0));
  tiles.setExtents(AffineMap::get(0, tiles.getSymbols().size(),
                                  extents.getResults(), b.getContext()));
  tiles->setAttr(kSlabAttr, b.getUnitAttr());
  launch->setAttr(kSlabTileAttr, b.getI64IntegerAttr(tiles.getShape()[1]));
  for (Operation *user : findAccesses(launch, kernel, reused)) {
    countFromSlab<LoadOp>(user, first);
    countFromSlab<StoreOp>(user, first);
  }
}

void qgemm::addDiscards(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                        ArrayRef<Value> spent) {
  ForTilesOp tiles = *kernel.front().getOps<ForTilesOp>().begin();
  auto b = ImplicitLocOpBuilder::atBlockEnd(tiles.getLoc(), tiles.getBody());
  qgemm::BarrierOp::create(b);
  for (Operation *user : findAccesses(launch, kernel, spent)) {
    auto load = cast<LoadOp>(user);
    RankedTensorType type = load.getType();
    int64_t line = kCacheLineBytes / getStorageBytes(type.getElementType());
    if (load.getStep() != ArrayRef<int64_t>{1, 1} ||
        type.getDimSize(1) % line != 0 ||
        !load.getLimits().getResult(1).isMultipleOf(line))
      continue;
    Value any =
        buildSplatTile(b, b.getLoc(), b.getZeroAttr(type.getElementType()),
                       {type.getDimSize(0), type.getDimSize(1) / line});
    StoreOp::create(b, any, load.getBuffer(), load.getRow(), load.getColumn(),
                    load.getSymbols(), load.getMap(), load.getLimits(),
                    ArrayRef<int64_t>{1, line})
        ->setAttr(kDiscardsAttr, b.getUnitAttr());
  }
}
