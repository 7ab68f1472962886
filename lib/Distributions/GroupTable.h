// What a block keeps in shared memory to find the group of a tile.
#ifndef QGEMM_LIB_DISTRIBUTIONS_GROUPTABLE_H
#define QGEMM_LIB_DISTRIBUTIONS_GROUPTABLE_H

#include "TileOrder.h"

#include "qgemm/Runtime/Fault.h"

namespace mlir::qgemm {

/// Rows of tiles are numbered group after group.
class GroupTable {
public:
  enum class Column : uint8_t { RowsUpTo, Start, Count };

  GroupTable(int64_t groups, Value table) : groups(groups), table(table) {}

  Value read(ImplicitLocOpBuilder &b, Column column, Value group) const;
  void write(ImplicitLocOpBuilder &b, Column column, Value group,
             Value value) const;
  /// The loop over the tiles of all groups.
  SmallVector<Value> buildLoop(ImplicitLocOpBuilder &b, ForTilesOp op) const;

private:
  Value locate(ImplicitLocOpBuilder &b, Column column, Value group) const;
  GroupedRow find(ImplicitLocOpBuilder &b, Value row) const;

  int64_t groups;
  Value table;
};

/// Running sums over a warp's lanes and over several turns. They stop at
/// `limit`, so that no input makes them wrap.
class Scan {
public:
  Scan(ImplicitLocOpBuilder &b, Value limit);

  /// The sums without and with the lane's own term.
  std::pair<Value, Value> add(Value term);

private:
  Value plus(Value x, Value y);
  Value takeFromBelow(Value value, int64_t distance, Value otherwise);

  ImplicitLocOpBuilder &b;
  Value limit, carry, lane;
};

/// The rows of all groups of `op`.
Value buildTotalRows(ImplicitLocOpBuilder &b, ForTilesOp op);
/// The rows of tiles that cover `rows` of one group, in whole clusters.
AffineExpr countTileRows(ForTilesOp op, AffineExpr rows);
/// Upper bounds on those of `groups`, each padded to a multiple of `padding`.
SmallVector<AffineExpr, 2> boundTileRows(ForTilesOp op, int64_t groups,
                                         int64_t padding);

/// One of the integers that define the groups of `op`.
Value loadEntry(ImplicitLocOpBuilder &b, Value buffer, Value number);
/// An entry that names one of `groups`, as an i32, and whether it is out of
/// range.
std::pair<Value, Value> loadIndex(ImplicitLocOpBuilder &b, ForTilesOp op,
                                  Value number, int64_t groups);
void report(ImplicitLocOpBuilder &b, ForTilesOp op, Value isBad,
            ::qgemm::runtime::Fault fault);

LogicalResult verifyInner(function_ref<InFlightDiagnostic()> emitError,
                          WorkDistribution inner, int64_t groups);
/// Checks that `loop` has groups of i32, or else i64 if they are `indices`.
LogicalResult verifyEntries(Operation *loop, bool areIndices);

void storeFault(ImplicitLocOpBuilder &b, Value status,
                ::qgemm::runtime::Fault fault);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_DISTRIBUTIONS_GROUPTABLE_H
