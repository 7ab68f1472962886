// How rows are likely to be spread over groups, where only their total is
// known.
#ifndef QGEMM_LIB_SCHEDULING_GROUPSIZES_H
#define QGEMM_LIB_SCHEDULING_GROUPSIZES_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

namespace mlir::qgemm {

/// Each row falls into a group at random, and the groups' shares deviate from
/// the mean by half of it: between a balanced router and a skewed one.
class GroupSizes {
public:
  GroupSizes(int64_t groups, int64_t total);

  int64_t getTotal() const { return total; }
  /// The expected number of groups with more than `rows`.
  double countAbove(int64_t rows) const;
  /// The rows that few groups exceed.
  int64_t findTall() const;
  /// The expected tiles of `height` rows that cover all groups.
  double countTiles(int64_t height) const;
  /// The rows of their average MMA, if each takes the least of the `narrower`
  /// heights, which rise, that holds its own.
  double findMeanWidth(int64_t height, ArrayRef<int64_t> narrower) const;

private:
  /// The tiles with more than `rows` of their own.
  double countTilesAbove(int64_t height, int64_t rows) const;

  int64_t total;
  /// Each entry of `above` stands for so many rows.
  int64_t unit;
  std::vector<double> above;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_GROUPSIZES_H
