#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_STAGESTORESPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A store as a window with a step of 1.
struct Window {
  StoreOp op;
  SharedType tile;
  AffineMap map, limits;
  /// Whether its rows are a group's. The copy engine cannot tell where they
  /// end.
  bool isGrouped;
  Value buffer = {};
};

std::optional<Window> describe(StoreOp op, ForTilesOp tiles) {
  // Coarser tiles are scales, which are too few to matter.
  constexpr int64_t kMaxElementsPerWord = 8;
  RankedTensorType type = op.getValue().getType();
  int64_t rows = type.getDimSize(0), step = op.getStep()[1];
  if (op.getOffsets() || SortedRows(op) || op.getStep()[0] != 1 ||
      step > kMaxElementsPerWord ||
      op.getBuffer().getType().getAlignment() < kVectorBytes ||
      !SharedType::canHaveHeight(rows) ||
      !SharedType::canHaveRows(type.getDimSize(1), type.getElementType()))
    return std::nullopt;
  MLIRContext *context = op.getContext();
  AffineExpr column = getAffineDimExpr(1, context);
  AffineExpr offset =
      simplify(op.getMap().getResult(0).replace(column, column * step));
  AffineExpr allRows = op.getLimits().getResult(0);
  AffineExpr columns = op.getLimits().getResult(1).ceilDiv(step);
  int64_t bytes = getStorageBytes(type.getElementType());
  bool isGrouped = tiles.getDistribution().hasGroups();
  std::optional<StridedRows> strided =
      describeRows(offset, isGrouped ? offset * 0 + 1 : allRows, bytes,
                   SharedType::kPlainRun);
  if (!strided || (strided->shift != 0) != isGrouped || strided->outer ||
      !fillsBoxes(*strided, rows) ||
      getPowerOfTwoDivisor(columns * bytes, kVectorBytes) != kVectorBytes)
    return std::nullopt;
  unsigned symbols = op.getSymbols().size();
  return Window{op,
                SharedType::get(context, rows, type.getDimSize(1),
                                type.getElementType(), SharedType::kPlainRun,
                                /*dense=*/false),
                AffineMap::get(2, symbols, offset),
                AffineMap::get(0, symbols, {allRows, columns}, context),
                isGrouped};
}

/// The copies that start between the last one from the buffer of store
/// `number`, in this tile or the one before, and that store.
int64_t countCopiesSince(ArrayRef<Window> stores, size_t number) {
  size_t back = 1;
  while (stores[(number + stores.size() - back) % stores.size()].buffer !=
         stores[number].buffer)
    ++back;
  return std::min<int64_t>(int64_t(back) - 1, 63);
}

void stage(Window window, int64_t pending) {
  StoreOp op = window.op;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  // A group's last tile may be short, and then leaves from registers.
  if (window.isGrouped) {
    Value left = buildAffineI32(
        b, b.getLoc(), window.limits.getResult(0) - b.getAffineDimExpr(0),
        op.getRow(), op.getSymbols());
    auto branch = scf::IfOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::sge, left,
                              buildI32(b, b.getLoc(), window.tile.getRows())),
        /*withElseRegion=*/true);
    b.setInsertionPoint(branch.elseYield());
    b.clone(*op);
    b.setInsertionPoint(branch.thenYield());
  }
  CopyOutWaitOp::create(b, pending);
  qgemm::BarrierOp::create(b);
  LocalStoreOp::create(b, op.getValue(), window.buffer);
  ProxyFenceOp::create(b);
  qgemm::BarrierOp::create(b);
  Value column = buildAffineI32(b, b.getLoc(),
                                b.getAffineDimExpr(0).floorDiv(op.getStep()[1]),
                                op.getColumn(), {});
  CopyOutOp::create(b, window.buffer, op.getBuffer(), op.getRow(), column,
                    op.getSymbols(), window.map, window.limits);
  op.erase();
}

LogicalResult stageStores(gpu::GPUFuncOp kernel) {
  int64_t count = takeDecision(kernel, Decision::Stores);
  if (count == 0)
    return success();
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    if (WarpRole::of(tiles).teams > 1 || tiles.getTurns() > 1)
      return tiles.emitOpError("expected one team and one turn where stores "
                               "pass through shared memory");
    // All of them run, or none, so that each knows the copies before it.
    SmallVector<Window> stores;
    for (StoreOp op : collectOps<StoreOp>(tiles))
      if (isa<ForTilesOp, CombineOp>(op->getParentOp()) &&
          (stores.empty() || stores.front().op->getBlock() == op->getBlock()))
        if (std::optional<Window> window = describe(op, tiles))
          stores.push_back(*window);
    if (stores.empty())
      continue;

    ImplicitLocOpBuilder b(tiles.getLoc(), tiles);
    DenseMap<Type, SmallVector<Value>> earlier;
    for (Window &store : stores) {
      SmallVector<Value> &used = earlier[store.tile];
      store.buffer = int64_t(used.size()) < count
                         ? LocalAllocOp::create(b, store.tile)
                         : used[used.size() - count];
      used.push_back(store.buffer);
    }
    for (auto [number, store] : llvm::enumerate(stores))
      stage(store, countCopiesSince(stores, number));
    // The block's memory must outlive the copies.
    b.setInsertionPointAfter(tiles);
    CopyOutWaitOp::create(b, 0);
  }
  return success();
}

struct StageStores : qgemm::impl::StageStoresPassBase<StageStores> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), stageStores)))
      signalPassFailure();
  }
};

} // namespace
