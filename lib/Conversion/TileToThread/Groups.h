// Finds the group that a tile belongs to, from counts that lie on the device.
#ifndef QGEMM_LIB_CONVERSION_TILETOTHREAD_GROUPS_H
#define QGEMM_LIB_CONVERSION_TILETOTHREAD_GROUPS_H

#include "qgemm/Dialect/TileOps.h"

namespace mlir::qgemm {

/// A row of tiles, as a part of its group.
struct GroupedRow {
  /// The arguments that the body of a `for_tiles` takes for its group.
  Value start, count, number;
  /// The group's first row of tiles, and how many it has.
  Value firstRow, rows;
};

/// Rows of tiles are numbered group after group.
class GroupTable {
public:
  /// Has the block fill the table at `b`, which all its threads must reach.
  GroupTable(ImplicitLocOpBuilder &b, ForTilesOp op, ScheduleAttr schedule);

  Value countRows(ImplicitLocOpBuilder &b, ForTilesOp op) const;
  /// A group without rows, as a bad index gives, must be skipped.
  GroupedRow find(ImplicitLocOpBuilder &b, ForTilesOp op, Value row) const;

private:
  enum class Column : uint8_t { RowsUpTo, Start, Count };

  void fill(ImplicitLocOpBuilder &b, ForTilesOp op) const;
  Value locate(ImplicitLocOpBuilder &b, Column column, Value group) const;
  Value read(ImplicitLocOpBuilder &b, Column column, Value group) const;

  ScheduleAttr schedule;
  int64_t groups;
  /// Null for indices, where each row is a group.
  Value table;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_TILETOTHREAD_GROUPS_H
