// Describes a staged tile as a box of a strided array, as the copy engine
// needs.
#ifndef QGEMM_ANALYSIS_BOXES_H
#define QGEMM_ANALYSIS_BOXES_H

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::qgemm {

/// One digit of the row number, as a dimension of the array.
struct RowDigit {
  /// The digit is `(row / weight) % extent`.
  int64_t weight;
  AffineExpr extent;
  AffineExpr strideBytes;
  bool isMostSignificant;
};

struct StridedRows {
  int64_t offsetBytes;
  /// In the order in which they reach shared memory, fastest first.
  SmallVector<RowDigit> digits;
  /// What the symbols add to the most significant digit, as a group does.
  AffineExpr shift;
  /// Or they are a dimension of their own, as a batch between rows and columns
  /// is. Null if not.
  AffineExpr outer = {};
  int64_t outerBytes = 0;
};

/// Describes the `rows` rows whose elements lie at `offset(row, column)`, to be
/// kept with `run` (see `!qgemm.shared`). Fails if no tensor map can. With
/// `endsInZeros`, the rows past the last must not be others of the buffer.
std::optional<StridedRows> describeRows(AffineExpr offset, AffineExpr rows,
                                        int64_t elementBytes, int64_t run,
                                        bool endsInZeros = false);

/// Whether each tile of `height` such rows is one box.
bool fillsBoxes(const StridedRows &rows, int64_t height);

/// The elements of a buffer that one step along K reads, as a range of columns.
struct StepWindow {
  /// Where a row and a column of the buffer lie.
  AffineExpr offset;
  int64_t columns;
  /// The column that each element reads, from its place along K and in its
  /// band.
  AffineExpr column;
  /// The elements of K in a window, and the rows in one row of the buffer.
  int64_t span, band = 1;
  /// What is added to `column`.
  int64_t first = 0;
  /// The columns that all steps take.
  int64_t extent = 0;
  /// What a tile's rows must be a multiple of.
  int64_t rowMultiple = 1;

  /// Whether a single row can be a short tile, which takes one copy a step.
  bool suitsShortTile(int64_t elementBytes) const;
};

/// Describes the reads at `offset(row, k)`, for `k` below `total` in steps of
/// `depth`. Fails if the copy engine cannot bring them to shared memory.
std::optional<StepWindow> describeSteps(AffineExpr offset, AffineExpr rows,
                                        int64_t total, int64_t depth,
                                        int64_t elementBytes);

/// The same, but the window may span several steps, or have rows in bands.
std::optional<StepWindow> findWindow(AffineExpr offset, AffineExpr rows,
                                     int64_t total, int64_t depth,
                                     int64_t elementBytes);

/// `offset` where all its symbols are 0.
AffineExpr withoutSymbols(AffineExpr offset);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_BOXES_H
