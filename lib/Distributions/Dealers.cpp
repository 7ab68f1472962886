// Deals the tiles of one matrix, and their steps, out to blocks.
#include "TileOrder.h"

#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Distributions/Columns.h"

using namespace mlir;
using namespace mlir::qgemm;

static LogicalResult verifyOrder(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t multicast, int64_t band,
                                 int64_t sharers) {
  if (!llvm::is_contained({1, 2, 4}, multicast) || band < 1 || band > 64 ||
      (band > 1 && band % multicast != 0))
    return emitError()
           << "expected a multicast of 1, 2 or 4, and a band of 1 or a "
              "multiple of it up to 64, but got "
           << multicast << " and " << band;
  if (sharers < 1 || sharers > 8)
    return emitError() << "expected 1 to 8 blocks that share a tile, but got "
                       << sharers;
  return success();
}

LogicalResult GridAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t multicast, int64_t band, int64_t split) {
  if (multicast > 1 && split > 1)
    return emitError() << "expected a split or a multicast, but got both";
  return verifyOrder(emitError, multicast, band, split);
}

Dealing GridAttr::getDealing() const {
  return {getMulticast(), getBand(), getSplit(),
          getSplit() > 1 ? std::optional(Scope::Cluster) : std::nullopt};
}

Share GridAttr::buildShare(ImplicitLocOpBuilder &b, Value tiles, int64_t steps,
                           bool isExact) const {
  Location loc = b.getLoc();
  Share share = {NVVM::BlockIdXOp::create(b, b.getI32Type())};
  if (int64_t split = getSplit(); split > 1) {
    share.sharers = buildI32(b, loc, split);
    share.tile = arith::DivUIOp::create(b, share.tile, share.sharers);
    share.place = NVVM::ClusterId::create(b, b.getI32Type());
    AffineExpr place = b.getAffineDimExpr(0);
    share.begin = buildAffineI32(b, loc, (place * steps).floorDiv(split),
                                 share.place, {});
    share.end = buildAffineI32(b, loc, ((place + 1) * steps).floorDiv(split),
                               share.place, {});
  }
  if (!isExact)
    enterIfBelow(b, share.tile, tiles);
  return share;
}

LogicalResult
PersistentAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       int64_t multicast, int64_t band) {
  return verifyOrder(emitError, multicast, band, /*sharers=*/1);
}

Dealing PersistentAttr::getDealing() const {
  return {getMulticast(), getBand(), /*sharers=*/1, std::nullopt,
          /*isPersistent=*/true};
}

Share PersistentAttr::buildShare(ImplicitLocOpBuilder &b, Value tiles, int64_t,
                                 bool) const {
  Value block = NVVM::BlockIdXOp::create(b, b.getI32Type());
  return {
      enterLoop(b, block, tiles, NVVM::GridDimXOp::create(b, b.getI32Type()))};
}

LogicalResult ColumnsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t blocks, bool cluster) {
  int64_t most = cluster ? kMaxClusterBlocks : kMostBlocksOfColumn;
  if (blocks >= 1 && blocks <= most)
    return success();
  return emitError() << "expected 1 to " << most
                     << " blocks for a column of tiles, but got " << blocks;
}

Dealing ColumnsAttr::getDealing() const {
  return {/*multicast=*/1, /*band=*/1, /*sharers=*/1, std::nullopt,
          /*isPersistent=*/true};
}

/// Tiles are numbered along their rows, and there are as many sets of blocks as
/// a row has tiles.
Share ColumnsAttr::buildShare(ImplicitLocOpBuilder &b, Value tiles, int64_t,
                              bool) const {
  Value block = NVVM::BlockIdXOp::create(b, b.getI32Type());
  Value all = NVVM::GridDimXOp::create(b, b.getI32Type());
  Value size = buildI32(b, b.getLoc(), getBlocks());
  Value row = arith::MulIOp::create(b, arith::RemUIOp::create(b, block, size),
                                    arith::DivUIOp::create(b, all, size));
  Value first =
      arith::AddIOp::create(b, row, arith::DivUIOp::create(b, block, size));
  return {enterLoop(b, first, tiles, all)};
}

ColumnsAttr mlir::qgemm::findColumns(WorkDistribution distribution) {
  ColumnsAttr found;
  distribution.walk([&](ColumnsAttr columns) { found = columns; });
  return found;
}

LogicalResult StreamKAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t multicast, int64_t band,
                                  int64_t sharers) {
  return verifyOrder(emitError, multicast, band, sharers);
}

Dealing StreamKAttr::getDealing() const {
  return {getMulticast(), getBand(), getSharers(), Scope::Grid,
          /*isPersistent=*/true};
}

namespace {

/// Unsigned arithmetic on i32.
struct Count {
  template <typename OpTy>
  Count apply(Count other) const {
    return {b, OpTy::create(*b, value, other.value)};
  }
  Count operator+(Count other) const { return apply<arith::AddIOp>(other); }
  Count operator-(Count other) const { return apply<arith::SubIOp>(other); }
  Count operator*(Count other) const { return apply<arith::MulIOp>(other); }
  Count operator/(Count other) const { return apply<arith::DivUIOp>(other); }
  Count operator%(Count other) const { return apply<arith::RemUIOp>(other); }
  Value operator<(Count other) const {
    return arith::CmpIOp::create(*b, arith::CmpIPredicate::ult, value,
                                 other.value);
  }
  Count min(Count other) const { return apply<arith::MinUIOp>(other); }
  Count max(Count other) const { return apply<arith::MaxUIOp>(other); }
  /// This where `condition` holds, and else `other`.
  Count where(Value condition, Count other) const {
    return {b, arith::SelectOp::create(*b, condition, value, other.value)};
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

} // namespace

/// A cluster takes its whole tiles first, and then its range of the shared ones
/// from the last to the first. It so starts a tile at the step 0 and ends one
/// at the last step, when the other clusters do, and they find each other's
/// operands in the L2 cache. The one with a tile's last steps has the first
/// place.
Share StreamKAttr::buildShare(ImplicitLocOpBuilder &b, Value allTiles,
                              int64_t stepsOfTile, bool) const {
  auto number = [&](int64_t value) {
    return Count{&b, buildI32(b, b.getLoc(), value)};
  };
  Count zero = number(0), one = number(1), size = number(getMulticast());
  Count steps = number(std::max<int64_t>(stepsOfTile, 1));
  Count block = {&b, NVVM::BlockIdXOp::create(b, b.getI32Type())};
  Count clusters =
      Count{&b, NVVM::GridDimXOp::create(b, b.getI32Type())} / size;
  Count own = block / size, tiles = Count{&b, allTiles} / size;

  Count left = tiles % clusters;
  Count idle = (clusters - left).where(zero < left, zero);
  Count leastSaved = number(getLeastSavedSteps(stepsOfTile));
  Count shared = zero.where(idle * steps < clusters * leastSaved,
                            tiles.min(left + clusters));
  Count total = shared * steps, lastOwn = clusters - one;
  Count each =
      ((total + lastOwn) / clusters)
          .max((steps + number(getSharers() - 1)) / number(getSharers()));
  Count begin = (own * each).min(total), end = (begin + each).min(total);
  Count wholeTurns = (tiles - shared + lastOwn - own) / clusters;
  Count pastLast = (end + steps - one) / steps;
  Count turn = {&b, enterLoop(b, zero.value,
                              (wholeTurns + pastLast - begin / steps).value,
                              one.value)};

  Value isWhole = turn < wholeTurns;
  Count index = pastLast + wholeTurns - one - turn, start = index * steps;
  Count tile = (own + turn * clusters).where(isWhole, tiles - shared + index);
  Count home = (start + steps - one) / each;
  return {(tile * size + block % size).value,
          zero.where(isWhole, begin.max(start) - start).value,
          steps.where(isWhole, (end - start).min(steps)).value,
          zero.where(isWhole, home - own).value,
          one.where(isWhole, home + one - start / each).value};
}
