// Launches whose blocks sort the rows by group, and read them where they lie.
#ifndef QGEMM_DISTRIBUTIONS_SORTEDROWS_H
#define QGEMM_DISTRIBUTIONS_SORTEDROWS_H

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// The most rows that a block sorts.
constexpr int64_t kMostSortedRows = 8192;

/// On a loop over tiles: it reads its groups before the previous kernel has
/// ended.
constexpr StringLiteral kEarlyAttr = "qgemm.early";

/// The shared memory that this takes beside the table of groups.
int64_t countSortBytes(int64_t groups, int64_t capacity);

/// The rows of a window that depends on the first row of a sorted group, or on
/// a `qgemm.taken_start`. Those are not neighbours, so its map only holds for
/// each as a group of its own.
class SortedRows {
public:
  /// False for any other window.
  SortedRows(Operation *op, AffineMap map, ValueRange symbols);
  template <typename OpTy>
  explicit SortedRows(OpTy op) : SortedRows(op, op.getMap(), op.getSymbols()) {}

  explicit operator bool() const { return bool(start); }
  /// The group's rows.
  Value getCount() const { return count; }

  /// The map at a row of the group, or at its last if that is nearer.
  Value evaluate(ImplicitLocOpBuilder &b, Value row, Value column) const;

  /// Its two steps: where that row lies, and the map there.
  Value find(ImplicitLocOpBuilder &b, Value row) const;
  Value evaluateAt(ImplicitLocOpBuilder &b, Value found, Value column) const;
  /// `found`, or -1 after a report if the buffer has no such row.
  Value check(ImplicitLocOpBuilder &b, Value found) const;
  Value getStart() const { return start; }

private:
  AffineExpr map;
  SmallVector<Value> symbols;
  Value start, count;
};

} // namespace mlir::qgemm

#endif // QGEMM_DISTRIBUTIONS_SORTEDROWS_H
