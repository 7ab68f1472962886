// The ways to lay a value of any rank over a launch's rows and columns.
#ifndef QGEMM_LIB_ANALYSIS_MATRICES_H
#define QGEMM_LIB_ANALYSIS_MATRICES_H

#include "qgemm/Analysis/Launch.h"

namespace mlir::qgemm {

/// A value as a matrix whose rows are counted by some of its dimensions, and
/// whose columns by the others.
struct Matrix {
  Value value;
  Shape shape;
  /// A bit for each dimension.
  unsigned rowDims;
  /// The rows of the domain that one of its own covers.
  int64_t rowStep;
  /// 0 if the columns are dynamic, or too many.
  int64_t width;
  /// The order in which its dimensions count the rows, as a batch that lies
  /// behind its rows comes first. Empty for their own.
  SmallVector<size_t, 4> order = {};
  /// Whether its elements are those of the rows in order, although a dimension
  /// counts both rows and columns, as the first of `reshape(-1, 128)` does.
  bool isFlat = false;

  static Matrix of(Value value, const Shape &shape, unsigned rowDims);

  AffineExpr countRows() const;
  bool countsRows(size_t dim) const { return rowDims >> dim & 1; }
  Shape getExtents(bool ofRows) const;
  Read read(const ReadRules &rules, AffineExpr column) const;
};

/// The ways to see `value` as a matrix over `rows`, the plainest first.
SmallVector<Matrix> listMatrices(Value value, AffineExpr rows,
                                 const Shapes &shapes);

std::optional<Matrix> findRowMajor(Value value, AffineExpr rows,
                                   const Shapes &shapes);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_MATRICES_H
