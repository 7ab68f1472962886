// Each block sorts the numbers of the rows by their groups' indices, by
// counting. The order within a group is the same in all blocks.
#include "qgemm/Distributions/SortedRows.h"

#include "GroupTable.h"

#include "qgemm/Dialect/ExchangeOps.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;
using Predicate = arith::CmpIPredicate;
using Column = GroupTable::Column;

namespace {

/// Rows and their counts take 16 bits.
constexpr int64_t kNumberBytes = 2, kNumberBits = 16;

/// The warps that may take part, each of which has a tally for every group.
int64_t countSorters(int64_t groups, int64_t capacity) {
  constexpr int64_t kMostWarps = 8, kMostTallies = 2048;
  return std::min({kMostWarps, divideCeilSigned(capacity, kWarpSize),
                   kMostTallies / groups});
}

/// After the table of groups come the sorted rows, and then the tallies.
Value locateNumber(ImplicitLocOpBuilder &b, SortedAttr attr, Value area,
                   AffineExpr number, ValueRange operands) {
  return buildByteOffset(b, b.getLoc(), area,
                         buildAffineI32(b, b.getLoc(),
                                        number * kNumberBytes +
                                            attr.getGroups() * kGroupTableBytes,
                                        operands, {}));
}

Value loadNumber(ImplicitLocOpBuilder &b, Value address) {
  return arith::ExtUIOp::create(
      b, b.getI32Type(), LLVM::LoadOp::create(b, b.getI16Type(), address));
}

class Sort {
public:
  Sort(ImplicitLocOpBuilder &b, SortedAttr attr, ForTilesOp op, Value area)
      : b(b), attr(attr), op(op), area(area), groups(attr.getGroups()),
        warps(getRole(b).warps),
        sorters(std::min(warps, countSorters(groups, attr.getCapacity()))),
        table(groups, area), warp(buildUniformWarpNumber(b, b.getLoc())),
        lane(buildLaneNumber(b, b.getLoc())) {}

  void build() {
    Value sorts = isBelow(warp, sorters);
    int64_t turns = divideCeilSigned(attr.getCapacity(), sorters * kWarpSize);
    SmallVector<Value> none(turns, i32(-1));
    // Without rows, there is no index to load.
    Value total = buildTotalRows(b, op);
    auto ranked = scf::IfOp::create(b, ValueRange(none).getTypes(), sorts,
                                    /*withElseRegion=*/true);
    {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(ranked.thenBlock());
      scf::YieldOp::create(b, rank(total, turns));
      b.setInsertionPointToStart(ranked.elseBlock());
      scf::YieldOp::create(b, none);
    }
    NVVM::Barrier0Op::create(b);
    buildIf(b, isBelow(warp, warps), [&] { addTallies(); });
    NVVM::Barrier0Op::create(b);
    buildIf(b, isBelow(warp, 1), [&] { placeGroups(); });
    NVVM::Barrier0Op::create(b);
    buildIf(b, sorts, [&] { placeRows(ranked.getResults()); });
    NVVM::Barrier0Op::create(b);
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value isBelow(Value x, int64_t limit) {
    return arith::CmpIOp::create(b, Predicate::ult, x, i32(limit));
  }
  Value join(Value high, Value low) {
    return add(arith::ShLIOp::create(b, high, i32(kNumberBits)), low);
  }
  std::pair<Value, Value> split(Value both) {
    return {arith::ShRUIOp::create(b, both, i32(kNumberBits)),
            arith::AndIOp::create(b, both, i32((1 << kNumberBits) - 1))};
  }
  Value vote(Value holds) {
    return NVVM::VoteSyncOp::create(b, b.getI32Type(), i32(-1), holds,
                                    NVVM::VoteSyncKind::ballot);
  }
  void storeNumber(Value number, Value address) {
    LLVM::StoreOp::create(b, arith::TruncIOp::create(b, b.getI16Type(), number),
                          address);
  }
  Value locateTally(Value sorter, Value group) {
    AffineExpr whose, which;
    bindDims(b.getContext(), whose, which);
    return locateNumber(b, attr, area,
                        whose * groups + which + attr.getCapacity(),
                        {sorter, group});
  }
  Value getRow(int64_t turn) {
    return add(buildThreadNumber(b), i32(turn * sorters * kWarpSize));
  }

  /// Visits every `stride`th group from `first` on.
  void forGroups(Value first, int64_t stride, function_ref<void(Value)> visit) {
    for (int64_t passed = 0; passed < groups; passed += stride) {
      Value group = add(first, i32(passed));
      buildIf(b, isBelow(group, groups), [&] { visit(group); });
    }
  }

  /// The group of the thread's row in each turn; `groups` if it has none.
  SmallVector<Value> loadGroups(Value total, int64_t turns) {
    SmallVector<Value> found(turns, i32(groups));
    auto branch = scf::IfOp::create(
        b, ValueRange(found).getTypes(),
        arith::CmpIOp::create(b, Predicate::ne, total, i32(0)),
        /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, found);
    b.setInsertionPointToStart(branch.thenBlock());
    Value last = add(total, i32(-1)), isAnyBad;
    for (auto [turn, group] : llvm::enumerate(found)) {
      Value row = getRow(int64_t(turn));
      auto [index, isBad] =
          loadIndex(b, op, arith::MinUIOp::create(b, row, last), groups);
      isAnyBad = isAnyBad ? arith::OrIOp::create(b, isAnyBad, isBad) : isBad;
      Value isPast = arith::CmpIOp::create(b, Predicate::ugt, row, last);
      group = arith::SelectOp::create(b, arith::OrIOp::create(b, isBad, isPast),
                                      group, index);
    }
    report(b, op, isAnyBad, ::qgemm::runtime::Fault::GroupIndex);
    scf::YieldOp::create(b, found);
    return branch.getResults();
  }

  /// The lanes that have the same `group`. A vote for each bit is quicker than
  /// the instruction that compares all.
  Value findPeers(Value group) {
    Value peers = i32(-1);
    for (int64_t bit = 1; bit <= groups; bit *= 2) {
      Value isSet = arith::CmpIOp::create(
          b, Predicate::ne, arith::AndIOp::create(b, group, i32(bit)), i32(0));
      Value flip = arith::SelectOp::create(b, isSet, i32(0), i32(-1));
      peers = arith::AndIOp::create(
          b, peers, arith::XOrIOp::create(b, vote(isSet), flip));
    }
    return peers;
  }

  /// For each turn: the group of the thread's row, joined with the number of
  /// this warp's rows that come before it there.
  SmallVector<Value> rank(Value total, int64_t turns) {
    forGroups(lane, kWarpSize, [&](Value group) {
      storeNumber(i32(0), locateTally(warp, group));
    });
    SmallVector<Value> all = loadGroups(total, turns);
    SmallVector<Value> peers =
        llvm::map_to_vector(all, [&](Value group) { return findPeers(group); });
    Value lower = add(arith::ShLIOp::create(b, i32(1), lane), i32(-1));
    for (auto [group, same] : llvm::zip(all, peers)) {
      Value tally =
          locateTally(warp, arith::MinUIOp::create(b, group, i32(groups - 1)));
      Value ahead =
          math::CtPopOp::create(b, arith::AndIOp::create(b, same, lower));
      NVVM::SyncWarpOp::create(b, i32(-1));
      Value earlier = loadNumber(b, tally);
      NVVM::SyncWarpOp::create(b, i32(-1));
      buildIf(
          b,
          arith::AndIOp::create(b, isBelow(ahead, 1), isBelow(group, groups)),
          [&, members = same] {
            storeNumber(add(earlier, math::CtPopOp::create(b, members)), tally);
          });
      group = join(group, add(earlier, ahead));
    }
    return all;
  }

  /// A tally then counts the rows of the warps before its own.
  void addTallies() {
    forGroups(buildThreadNumber(b), warps * kWarpSize, [&](Value group) {
      SmallVector<Value> tallies;
      for (int64_t sorter : llvm::seq(sorters))
        tallies.push_back(loadNumber(b, locateTally(i32(sorter), group)));
      Value sum = i32(0);
      for (auto [sorter, tally] : llvm::enumerate(tallies)) {
        storeNumber(sum, locateTally(i32(int64_t(sorter)), group));
        sum = add(sum, tally);
      }
      table.write(b, Column::Count, group, sum);
    });
  }

  /// Each lane takes neighbouring groups. One scan adds both rows and tiles.
  void placeGroups() {
    int64_t each = divideCeilSigned(groups, kWarpSize);
    Value first = arith::MulIOp::create(b, lane, i32(each)), own = i32(0);
    SmallVector<Value> sizes;
    for (int64_t next : llvm::seq(each)) {
      Value group = add(first, i32(next));
      Value count = arith::SelectOp::create(
          b, isBelow(group, groups),
          table.read(b, Column::Count,
                     arith::MinUIOp::create(b, group, i32(groups - 1))),
          i32(0));
      Value tiles = buildAffineI32(
          b, b.getLoc(), countTileRows(op, b.getAffineDimExpr(0)), count, {});
      own = add(own, sizes.emplace_back(join(tiles, count)));
    }
    Value sum = Scan(b, i32(-1)).add(own).first;
    for (auto [next, size] : llvm::enumerate(sizes)) {
      Value group = add(first, i32(int64_t(next))), start = split(sum).second;
      sum = add(sum, size);
      buildIf(b, isBelow(group, groups), [&] {
        table.write(b, Column::Start, group, start);
        table.write(b, Column::RowsUpTo, group, split(sum).first);
      });
    }
  }

  void placeRows(ValueRange ranked) {
    SmallVector<Value> places = llvm::map_to_vector(ranked, [&](Value both) {
      auto [group, ahead] = split(both);
      group = arith::MinUIOp::create(b, group, i32(groups - 1));
      return add(add(table.read(b, Column::Start, group),
                     loadNumber(b, locateTally(warp, group))),
                 ahead);
    });
    for (size_t turn : llvm::seq(places.size()))
      buildIf(b, isBelow(ranked[turn], groups << kNumberBits), [&] {
        storeNumber(
            getRow(int64_t(turn)),
            locateNumber(b, attr, area, b.getAffineDimExpr(0), places[turn]));
      });
  }

  ImplicitLocOpBuilder &b;
  SortedAttr attr;
  ForTilesOp op;
  Value area;
  int64_t groups, warps, sorters;
  GroupTable table;
  Value warp, lane;
};

} // namespace

int64_t mlir::qgemm::countSortBytes(int64_t groups, int64_t capacity) {
  return capacity ? (capacity + countSorters(groups, capacity) * groups) *
                        kNumberBytes
                  : 0;
}

SortedRows::SortedRows(Operation *op, AffineMap window, ValueRange operands)
    : map(window.getResult(0)), symbols(operands) {
  auto tiles = op->getParentOfType<ForTilesOp>();
  if (!tiles || !tiles.getDistribution().hasGroups())
    return;
  count = tiles.getBody()->getArgument(3);
  bool sorts = isa<SortedAttr>(tiles.getDistribution());
  for (auto [number, symbol] : llvm::enumerate(symbols))
    if ((symbol.getDefiningOp<TakenStartOp>() ||
         (sorts && symbol == tiles.getBody()->getArgument(2))) &&
        map.isFunctionOfSymbol(number))
      start = symbol;
}

Value SortedRows::find(ImplicitLocOpBuilder &b, Value row) const {
  Type i32 = b.getI32Type();
  if (row.getType().isIndex())
    row = arith::IndexCastUIOp::create(b, i32, row);
  row = arith::MinUIOp::create(
      b, row, arith::SubIOp::create(b, count, buildI32(b, b.getLoc(), 1)));
  auto taken = start.getDefiningOp<TakenStartOp>();
  if (!taken)
    return SortedRowOp::create(b, i32, arith::AddIOp::create(b, start, row));
  Value index = loadEntry(b, taken.getIndices(),
                          arith::AddIOp::create(b, taken.getStart(), row));
  if (index.getType() == i32)
    return index;
  // A wide index stays out of range.
  Value most = arith::ConstantIntOp::create(b, index.getType(), INT32_MAX);
  return arith::TruncIOp::create(b, i32,
                                 arith::MinUIOp::create(b, index, most));
}

Value SortedRows::evaluateAt(ImplicitLocOpBuilder &b, Value found,
                             Value column) const {
  SmallVector<Value> given = symbols;
  llvm::replace(given, start, found);
  return buildAffine(b, b.getLoc(), map, {buildI32(b, b.getLoc(), 0), column},
                     given);
}

Value SortedRows::evaluate(ImplicitLocOpBuilder &b, Value row,
                           Value column) const {
  return evaluateAt(b, find(b, row), column);
}

Value SortedRows::check(ImplicitLocOpBuilder &b, Value found) const {
  auto taken = start.getDefiningOp<TakenStartOp>();
  if (!taken)
    return found;
  Value isBad =
      arith::CmpIOp::create(b, Predicate::uge, found, taken.getRows());
  buildIf(b, isBad, [&] {
    storeFault(b, taken.getStatus(), ::qgemm::runtime::Fault::RowIndex);
  });
  return arith::SelectOp::create(b, isBad, buildI32(b, b.getLoc(), -1), found);
}

LogicalResult SortedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 WorkDistribution inner, int64_t groups,
                                 int64_t capacity) {
  if (capacity < 1 || capacity > kMostSortedRows)
    return emitError() << "expected a capacity of 1 to " << kMostSortedRows
                       << " rows, but got " << capacity;
  return verifyInner(emitError, inner, groups);
}

LogicalResult SortedAttr::verifyLoop(Operation *loop) const {
  return verifyEntries(loop, /*areIndices=*/true);
}

SmallVector<AffineExpr, 2> SortedAttr::boundTileRows(Operation *loop) const {
  return qgemm::boundTileRows(llvm::cast<ForTilesOp>(loop), getGroups(),
                              /*padding=*/1);
}

Value SortedAttr::buildSetup(ImplicitLocOpBuilder &b, Operation *loop) const {
  Value area = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                 getGroups() * kGroupTableBytes +
                                     countSortBytes(getGroups(), getCapacity()),
                                 /*alignment=*/4);
  Sort(b, *this, llvm::cast<ForTilesOp>(loop), area).build();
  return area;
}

SmallVector<Value> SortedAttr::buildLoop(ImplicitLocOpBuilder &b,
                                         Operation *loop, Value setup) const {
  loop->walk([&](SortedRowOp op) {
    ImplicitLocOpBuilder at(op.getLoc(), op);
    op.replaceAllUsesWith(
        loadNumber(at, locateNumber(at, *this, setup, at.getAffineDimExpr(0),
                                    op.getPosition())));
    op.erase();
  });
  return GroupTable(getGroups(), setup)
      .buildLoop(b, llvm::cast<ForTilesOp>(loop));
}
