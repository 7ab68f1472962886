// Combines the tiles of those who share a K loop.
#include "Counters.h"
#include "Fragments.h"

#include "qgemm/Dialect/GraphOps.h"

using namespace mlir;
using namespace mlir::qgemm;
using Predicate = arith::CmpIPredicate;

namespace {

/// A thread moves its registers in pieces of four. The threads' first pieces
/// lie next to each other, then their second ones, and so on.
class Combination {
public:
  Combination(ImplicitLocOpBuilder &b, CombineOp op)
      : b(b), op(op), role(getRole(b)), threads(role.warps * kWarpSize) {
    if (auto tiles = op->getParentOfType<ForTilesOp>()) {
      dealing = tiles.getDealing();
      share = tiles.getShare();
    }
    for (Value value : op.getBody()->getArguments())
      types.push_back(cast<VectorType>(value.getType()));
    for (auto [value, type] : llvm::zip(op->getOperands(), types))
      for (int64_t at = 0; at < type.getNumElements(); at += kWidth)
        pieces.push_back(
            vector::ExtractStridedSliceOp::create(b, value, at, kWidth, 1));
  }

  SmallVector<Value> build() {
    return join(op.getScope() == Scope::Grid ? meetInGrid()
                                             : meetInSharedMemory());
  }

private:
  static constexpr int64_t kWidth = 4, kLeastSpreadBytes = 16 * 1024;

  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value compare(Predicate predicate, Value x, Value y) {
    return arith::CmpIOp::create(b, predicate, x, y);
  }
  Value offset(Value pointer, Value bytes) {
    return buildByteOffset(b, b.getLoc(), pointer, bytes);
  }
  int64_t countBytes() const {
    return int64_t(pieces.size()) * threads * kVectorBytes;
  }
  Value locateOwn(Value area) {
    return offset(area, arith::MulIOp::create(b, buildThreadNumber(b),
                                              i32(kVectorBytes)));
  }
  Value locatePiece(Value first, size_t piece) {
    return offset(first, i32(int64_t(piece) * threads * kVectorBytes));
  }

  void storePieces(Value first) {
    for (auto [piece, value] : llvm::enumerate(pieces))
      LLVM::StoreOp::create(b, value, locatePiece(first, piece), kVectorBytes);
  }

  /// Combines `start` with the pieces of each place from `first` up to `end`.
  ValueRange combinePlaces(ValueRange start, Value first, Value end,
                           function_ref<Value(Value place)> locate) {
    constexpr int64_t kMaxUnrolledRegisters = 16;
    auto loop = scf::ForOp::create(b, first, end, i32(1), start);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Value theirs = locate(loop.getInductionVar());
    SmallVector<Value> after;
    for (auto [piece, value] : llvm::enumerate(loop.getRegionIterArgs())) {
      Value term = LLVM::LoadOp::create(
          b, value.getType(), locatePiece(theirs, piece), kVectorBytes);
      after.push_back(
          getElementTypeOrSelf(value).isF32()
              ? buildCombine(b, b.getLoc(), op.getCombiner(), value, term)
              : arith::AddIOp::create(b, value, term));
    }
    scf::YieldOp::create(b, after);
    if (int64_t(pieces.size()) * kWidth > kMaxUnrolledRegisters ||
        !getConstantIntValue(end))
      limitUnrolling(loop, 1);
    return loop.getResults();
  }

  SmallVector<Value> join(ValueRange all) {
    SmallVector<Value> elements, totals;
    for (Value piece : all)
      llvm::append_range(elements,
                         vector::ToElementsOp::create(b, piece).getResults());
    ArrayRef<Value> rest = elements;
    for (VectorType type : types) {
      totals.push_back(vector::FromElementsOp::create(
          b, type, rest.take_front(type.getNumElements())));
      rest = rest.drop_front(type.getNumElements());
    }
    return totals;
  }

  /// Whether the blocks of a cluster each own some of the warps' pieces. They
  /// then all read at once, and one SM reads only about 15 bytes in a cycle.
  bool spreadsOwners() {
    if (op.getScope() != Scope::Cluster || role.teams > 1 || role.warps < 2 ||
        countBytes() < kLeastSpreadBytes)
      return false;
    // The warps of the body must not depend on each other.
    return !op.getBody()
                ->walk([&](Operation *inner) {
                  return isa<NVVM::BarrierOp>(inner) ||
                                 (inner->getDialect() == op->getDialect() &&
                                  !isMemoryEffectFree(inner))
                             ? WalkResult::interrupt()
                             : WalkResult::advance();
                })
                .wasInterrupted();
  }

  /// Unless the owners are spread, the first team of the first block is one.
  ValueRange meetInSharedMemory() {
    int64_t blocks = op.getScope() == Scope::Cluster ? dealing.sharers : 1;
    auto synchronize = [&] {
      blocks == 1 ? synchronizeRole(b) : synchronizeCluster(b);
    };
    TemporaryArea area(b, countBytes(), kVectorBytes, /*synchronized=*/false);
    Value own = locateOwn(area.get());
    Value number = buildTeamNumber(b, b.getLoc(), role.teams);
    if (blocks > 1)
      number = arith::OrIOp::create(b, number, share.place);
    bool isSpread = spreadsOwners();
    Value owner =
        isSpread ? arith::RemUIOp::create(
                       b, buildUniformWarpNumber(b, b.getLoc()), i32(blocks))
                 : i32(0);
    Value gives = compare(Predicate::ne, number, owner);
    // An owner at any place reads its own pieces back, to keep their order.
    SmallVector<Value> start = pieces;
    if (isSpread) {
      storePieces(own);
      for (Value &piece : start)
        piece = buildIdentity(piece);
    } else {
      buildIf(b, gives, [&] { storePieces(own); });
    }
    synchronize();
    auto branch = scf::IfOp::create(b, gives, /*withElseRegion=*/true);
    // The next tile must not overwrite what the owner has yet to read.
    if (dealing.isPersistent)
      synchronizeRole(b);
    // This barrier keeps a block's memory alive until it has been read.
    b.setInsertionPoint(branch.thenYield());
    if (blocks > 1)
      synchronize();

    b.setInsertionPoint(branch.elseYield());
    ValueRange totals = combinePlaces(
        start, i32(isSpread ? 0 : 1), i32(blocks * role.teams),
        [&](Value giver) -> Value {
          AffineExpr at = b.getAffineDimExpr(0);
          Value theirs = offset(
              own, buildAffineI32(b, b.getLoc(),
                                  at % role.teams * kWarpSize * kVectorBytes,
                                  giver, {}));
          if (blocks == 1)
            return theirs;
          return NVVM::MapaOp::create(
              b, getClusterPointerType(b.getContext()), theirs,
              buildAffineI32(b, b.getLoc(), at.floorDiv(role.teams), giver,
                             {}));
        });
    // Exiting completes the barrier's phase as well, but may take long.
    if (blocks > 1)
      NVVM::ClusterArriveOp::create(b, UnitAttr());
    return totals;
  }

  /// The block that has `place` among this tile's sharers.
  Value findBlock(Value place) {
    Value distance =
        arith::MulIOp::create(b, arith::SubIOp::create(b, share.place, place),
                              i32(dealing.multicast));
    return arith::AddIOp::create(b, NVVM::BlockIdXOp::create(b, b.getI32Type()),
                                 distance);
  }

  /// A block has the first place in one tile at most, and another place in one
  /// more, so it needs two areas.
  Value locatePartials(Value place) {
    Value isFirst = arith::ExtUIOp::create(
        b, b.getI32Type(), compare(Predicate::eq, place, i32(0)));
    Value area = arith::AddIOp::create(
        b, arith::MulIOp::create(b, findBlock(place), i32(2)), isFirst);
    return locateOwn(offset(castToPointer(b, b.getLoc(), op.getPartials()),
                            arith::MulIOp::create(b, area, i32(countBytes()))));
  }

  Counter getCounter() { return {b, op.getCounters(), findBlock(i32(0))}; }

  Value buildIdentity(Value piece) {
    auto type = cast<VectorType>(piece.getType());
    if (type.getElementType().isInteger())
      return arith::ConstantOp::create(b, b.getZeroAttr(type));
    float identity = op.getCombiner() == Combiner::Add
                         ? -0.0F
                         : getIdentity(op.getCombiner());
    return arith::ConstantOp::create(b, DenseElementsAttr::get(type, identity));
  }

  ValueRange choose(Value condition, function_ref<SmallVector<Value>()> build,
                    ValueRange otherwise) {
    auto branch = scf::IfOp::create(b, otherwise.getTypes(), condition,
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, build());
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, otherwise);
    return branch.getResults();
  }

  /// The last block to arrive is the owner, so none ever waits. That is usually
  /// the one with the first place, which then keeps its values in registers.
  ValueRange meetInGrid() {
    Value isShared = compare(Predicate::ugt, share.sharers, i32(1));
    Value mayKeep = arith::AndIOp::create(
        b, isShared, compare(Predicate::eq, share.place, i32(0)));
    Value always = arith::ConstantIntOp::create(b, 1, 1);
    Value gives = choose(
                      mayKeep,
                      [&]() -> SmallVector<Value> {
                        Value isLast = buildIsLast(b, share.sharers, [&] {
                          return getCounter().load();
                        });
                        return {arith::XOrIOp::create(b, isLast, always)};
                      },
                      isShared)
                      .front();

    // Whether the block owns the tile, the first place that it must read, and
    // what it starts from.
    SmallVector<Value> kept = {always, i32(1)};
    kept.append(pieces);
    ValueRange state = choose(
        gives,
        [&] {
          storePieces(locatePartials(share.place));
          SmallVector<Value> given = {
              buildIsLast(b, share.sharers,
                          [&] { return getCounter().arrive(); }),
              i32(0)};
          for (Value piece : pieces)
            given.push_back(buildIdentity(piece));
          return given;
        },
        kept);

    enterIf(b, state[0]);
    buildIf(b, arith::AndIOp::create(b, isShared, buildIsFirstThread(b)),
            [&] { getCounter().clear(); });
    return combinePlaces(state.drop_front(2), state[1], share.sharers,
                         [&](Value place) { return locatePartials(place); });
  }

  ImplicitLocOpBuilder &b;
  CombineOp op;
  WarpRole role;
  int64_t threads;
  Dealing dealing;
  Share share;
  SmallVector<VectorType> types;
  SmallVector<Value> pieces;
};

} // namespace

SmallVector<Value> qgemm::buildCombination(ImplicitLocOpBuilder &b,
                                           CombineOp op) {
  return Combination(b, op).build();
}
