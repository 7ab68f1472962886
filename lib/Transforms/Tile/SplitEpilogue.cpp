// Decides into how many strips an epilogue is cut.
#include "Strips.h"

#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"
#include "qgemm/Utils/Piecewise.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/MemoryOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SPLITEPILOGUEPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

LayoutAttr getLayout(Value tile) {
  auto type = dyn_cast<RankedTensorType>(tile.getType());
  return type ? dyn_cast_if_present<LayoutAttr>(type.getEncoding())
              : LayoutAttr();
}

int64_t countRegisters(Value tile) {
  LayoutAttr layout = tile ? getLayout(tile) : LayoutAttr();
  if (!layout)
    return 0;
  Type element = getElementTypeOrSelf(tile);
  return llvm::divideCeilSigned(
      int64_t(layout.getRegisterOffsets().size()) *
          (element.isIndex() ? 8 : getStorageBytes(element)),
      4);
}

bool passesBetweenThreads(ExchangeOp op) {
  LayoutAttr layout = getLayout(op);
  if (!layout)
    return false;
  // Between a thread's own columns, only the digits of registers differ.
  return llvm::any_of(llvm::enumerate(op.getColumns()), [&](auto entry) {
    int64_t from = entry.value(), to = int64_t(entry.index());
    for (const LayoutDigit &digit : llvm::reverse(layout.getColumns())) {
      if (digit.owner != Owner::Reg && (from - to) % digit.extent != 0)
        return true;
      from /= digit.extent;
      to /= digit.extent;
    }
    return false;
  });
}

/// The registers that `op` fills all at once. ptxas can interleave arithmetic,
/// but keeps the order of accesses, shuffles and barriers.
int64_t countHeldRegisters(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return countRegisters(load) + countRegisters(load.getOffsets());
  if (auto store = dyn_cast<StoreOp>(op))
    return countRegisters(store.getOffsets());
  if (auto exchange = dyn_cast<ExchangeOp>(op))
    return passesBetweenThreads(exchange) ? countRegisters(exchange) : 0;
  // Dividing by a scale takes its inverse and a factor too.
  if (Reduction(op))
    return 3 * llvm::sum_of(llvm::map_range(op->getResults(), countRegisters));
  if (isPiecewise(op))
    return 2 * countRegisters(op->getResult(0));
  return 0;
}

class Planner {
public:
  Planner(ForTilesOp tiles, scf::ForOp loop, int64_t least, int64_t blocks)
      : tiles(tiles), least(least) {
    // Copying warps take an eighth, and addresses and counters some more.
    constexpr int64_t kForComputing = 56 << 10, kMost = 224, kOthers = 36;
    constexpr int64_t kAlwaysSpare = 32;
    int64_t warps = WarpRole::of(tiles).warps;
    room = std::min(kForComputing / (warps * kWarpSize * blocks), kMost);
    if (containsOp<ShareOp>(loop) && warps > kDecodingWarps)
      room = kRegistersBesideDecoding - kOthers;
    for (Value sums : loop.getResults()) {
      room -= sums.use_empty() ? 0 : countRegisters(sums);
      if (LayoutAttr layout = getLayout(sums);
          layout && layout.getShape() == tiles.getPartShape())
        anchor = layout;
    }
    room = std::max(room - kOthers, kAlwaysSpare);
  }

  /// Cuts each run of ops between branches, and those in the branches.
  LogicalResult split(iterator_range<Block::iterator> ops) {
    SmallVector<Operation *> run;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(ops))) {
      if (!isa<scf::IfOp, CombineOp>(op) &&
          !op->hasTrait<OpTrait::IsTerminator>()) {
        run.push_back(op);
        continue;
      }
      if (failed(splitRun(std::exchange(run, {}))))
        return failure();
      for (Region &region : op->getRegions())
        if (!region.empty() && failed(split(region.front())))
          return failure();
    }
    return splitRun(run);
  }

private:
  /// The most strips in which every thread has an equal share.
  int64_t countMostStrips(unsigned dim) const {
    ArrayRef<LayoutDigit> digits =
        anchor ? anchor.getDigits(dim) : ArrayRef<LayoutDigit>();
    return !digits.empty() && digits.front().owner == Owner::Reg
               ? digits.front().extent
               : 1;
  }

  static int64_t countNeeded(const Strips &strips, ArrayRef<Operation *> ops) {
    int64_t needed = 0;
    for (Operation *op : ops)
      needed += countHeldRegisters(op) * (strips.cuts(op) ? 1 : strips.size());
    return llvm::divideCeilSigned(needed, strips.size());
  }

  /// Narrow strips use only parts of cache lines, so it takes the fewest that
  /// fit, or else those that take the fewest registers.
  LogicalResult splitRun(ArrayRef<Operation *> ops) {
    constexpr int64_t kMostStrips = 32;
    if (ops.empty())
      return success();
    if (countMostStrips(1) % least != 0)
      return tiles.emitOpError()
             << "expected an epilogue with layouts that split into " << least
             << " strips";
    unsigned dim = least > 1 || countMostStrips(1) >= countMostStrips(0);
    int64_t most = countMostStrips(dim);
    auto cut = [&](int64_t count) {
      return Strips(ops, dim, tiles.getPartShape()[dim], count);
    };
    // Each row also has its addresses and bounds.
    int64_t spare = dim == 0 ? room / 2 : room;
    int64_t best = least, fewest = INT64_MAX;
    for (int64_t count = least;
         count <= std::min(most, kMostStrips) && fewest > spare;
         count += least) {
      if (most % count != 0)
        continue;
      if (int64_t needed = countNeeded(cut(count), ops); needed < fewest)
        std::tie(best, fewest) = {count, needed};
    }
    if (best > 1)
      cut(best).emit();
    return success();
  }

  ForTilesOp tiles;
  LayoutAttr anchor;
  /// The strips that the schedule asks for, and the registers beside the sums.
  int64_t least, room = 0;
};

LogicalResult splitEpilogue(gpu::GPUFuncOp kernel) {
  int64_t least = takeDecision(kernel, Decision::Strips);
  int64_t blocks = std::max<int64_t>(peekDecision(kernel, Decision::Blocks), 1);
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    auto loops = llvm::to_vector(tiles.getOps<scf::ForOp>());
    if (!loops.empty() &&
        failed(Planner(tiles, loops.front(), least, blocks)
                   .split({std::next(loops.back()->getIterator()),
                           tiles.getBody()->end()})))
      return failure();
  }
  return success();
}

struct SplitEpilogue : qgemm::impl::SplitEpiloguePassBase<SplitEpilogue> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), splitEpilogue)))
      signalPassFailure();
  }
};

} // namespace
