#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PAIRBLOCKSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

bool isWeights(OpOperand &use) {
  auto start = dyn_cast<MmaStartOp>(use.getOwner());
  return start && &use == &start.getRhsMutable();
}

/// Whether MMAs release the slots, and only take the `tiles` as the weights
/// that all blocks share.
bool canHalve(RingCreateOp ring, const SetVector<uint64_t> &tiles) {
  for (uint64_t number : tiles)
    if (SharedType tile = ring.getType().getTiles()[number];
        tile.getPaired() || tile.getTransposed() ||
        !SharedType::canHaveHeight(tile.getRows() / 2, tile.getRun()))
      return false;
  return llvm::all_of(ring->getUsers(), [&](Operation *user) {
    if (auto release = dyn_cast<RingReleaseOp>(user))
      return release.getDeferred();
    if (auto copy = dyn_cast<CopyOp>(user))
      return !tiles.contains(copy.getTile()) || copy.getMulticast();
    if (auto slot = dyn_cast<RingSlotOp>(user))
      return !tiles.contains(slot.getTile()) ||
             llvm::all_of(slot->getUses(), isWeights);
    return !isa<CopyBoxOp>(user);
  });
}

int64_t countSlotBytes(RingType ring) {
  constexpr int64_t kAlignment = 1024;
  int64_t bytes = 0;
  for (SharedType tile : ring.getTiles())
    bytes += int64_t(llvm::alignTo(tile.getBytes(), kAlignment));
  return bytes;
}

void takeOwnHalf(CopyOp copy, int64_t rows) {
  ImplicitLocOpBuilder b(copy.getLoc(), copy);
  copy.getRowMutable().set(arith::AddIOp::create(
      b, copy.getRow(), buildOwnHalf(b, b.getLoc(), rows)));
}

void halve(RingCreateOp ring, const SetVector<uint64_t> &tiles) {
  constexpr int64_t kMaxDepth = 64;
  SmallVector<SharedType> types(ring.getType().getTiles());
  for (uint64_t number : tiles) {
    SharedType &tile = types[number];
    tile = SharedType::get(ring.getContext(), tile.getRows() / 2,
                           tile.getColumns(), tile.getElementType(),
                           tile.getRun(), /*dense=*/false,
                           /*transposed=*/false, /*paired=*/true);
  }
  int64_t bytes = int64_t(ring.getDepth()) * countSlotBytes(ring.getType());
  ring.getRing().setType(RingType::get(ring.getContext(), types));
  ring.setDepth(std::min(bytes / countSlotBytes(ring.getType()), kMaxDepth));
  for (Operation *user : ring->getUsers()) {
    if (auto slot = dyn_cast<RingSlotOp>(user))
      slot.getResult().setType(types[slot.getTile()]);
    if (auto copy = dyn_cast<CopyOp>(user);
        copy && tiles.contains(copy.getTile()))
      takeOwnHalf(copy, types[copy.getTile()].getRows());
  }
}

/// Either all of a kernel's MMAs are for pairs, or none.
LogicalResult pairBlocks(gpu::GPUFuncOp kernel) {
  RingCreateOp ring;
  SetVector<uint64_t> tiles;
  for (MmaStartOp op : collectOps<MmaStartOp>(kernel)) {
    auto slot = op.getRhs().getDefiningOp<RingSlotOp>();
    auto own = slot ? slot.getRing().getDefiningOp<RingCreateOp>() : nullptr;
    if (!op.getAtom().pairsBlocks() || !own || (ring && ring != own))
      return success();
    ring = own;
    tiles.insert(slot.getTile());
  }
  if (ring && ring.getBlocks() % 2 == 0 && canHalve(ring, tiles))
    halve(ring, tiles);
  return success();
}

struct PairBlocks : qgemm::impl::PairBlocksPassBase<PairBlocks> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), pairBlocks)))
      signalPassFailure();
  }
};

} // namespace
