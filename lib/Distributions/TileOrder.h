// Turns the number of a tile into the arguments of a `qgemm.for_tiles`.
#ifndef QGEMM_LIB_DISTRIBUTIONS_TILEORDER_H
#define QGEMM_LIB_DISTRIBUTIONS_TILEORDER_H

#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Emission/Threads.h"

namespace mlir::qgemm {

/// A row of tiles, as a part of its group.
struct GroupedRow {
  /// The arguments that the body of a `for_tiles` takes for its group.
  Value start, count, number;
  /// The group's first row of tiles, and how many it has.
  Value firstRow, rows;
};

/// Finds the group of a row of tiles, and may enter a branch that skips it.
using GroupFinder = function_ref<GroupedRow(Value row)>;

/// Builds the loop over `rows` rows of tiles, which are numbered group after
/// group if there is a way to `find` those.
SmallVector<Value> buildTileLoop(ImplicitLocOpBuilder &b, ForTilesOp op,
                                 Value rows, bool isExact,
                                 GroupFinder find = nullptr);

/// Checks whether `loop` has `groups` and a `status`, or neither.
LogicalResult expectGroupOperands(Operation *loop, bool expected);

void enterIfBelow(ImplicitLocOpBuilder &b, Value value, Value limit);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_DISTRIBUTIONS_TILEORDER_H
