// A fusion that has no launch of its own, because it only combines the rows of
// a grouped matmul. A cluster computes all tiles of some columns into its first
// block's shared memory, and that block then runs the fusion on them.
#ifndef QGEMM_ANALYSIS_CLOSING_H
#define QGEMM_ANALYSIS_CLOSING_H

#include "qgemm/Analysis/Launch.h"

namespace mlir::qgemm {

/// On a fusion: it runs at the end of the previous one's launch.
constexpr StringLiteral kClosingAttr = "qgemm.closing";
/// On a function: the most rows of a fusion that becomes a closing.
constexpr StringLiteral kClosingRowsAttr = "qgemm.closing_rows";

struct Closing {
  /// `fusion` as the closing of `host`, if it can be and is wanted there.
  static std::optional<Closing> find(FusionOp host, const Launch &launch,
                                     FusionOp fusion, Launch traced,
                                     const Shapes &shapes);

  /// That of the marked fusion after `host`, if there is one. Reports an error
  /// if it cannot be a closing.
  static FailureOr<std::optional<Closing>>
  trace(FusionOp host, const Launch &launch, const Shapes &shapes);

  /// The blocks of a cluster.
  int64_t countBlocks() const;
  /// The shared memory that the host's results take, for tiles of `columns`.
  int64_t countBytes(int64_t columns) const;

  FusionOp host, fusion;
  Launch launch;
  /// The most rows in the function's range: its own, and the host's.
  int64_t rows, hostRows;
};

/// The row of a matrix with `columns` in which `offset` lies, if it lies in the
/// domain's own column. Null if not.
AffineExpr findRowOfColumn(AffineExpr offset, AffineExpr columns);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_CLOSING_H
