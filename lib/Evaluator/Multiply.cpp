// The matrix product, which is the only loop nest that is cubic.
#include "Frame.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

/// Rows of each operand in one register tile.
static constexpr int64_t kPanelRows = 4;
/// Rows of lhs that are decoded together, and stay in cache.
static constexpr int64_t kBandRows = 256;

template <typename Sum>
using Tile = std::array<std::array<Sum, kPanelRows>, kPanelRows>;

/// Floats are summed as doubles, and integers as uint32_t, which wraps.
template <typename Sum>
static Sum toSum(double element) {
  if constexpr (std::is_integral_v<Sum>)
    return static_cast<Sum>(static_cast<int32_t>(element));
  else
    return element;
}
static double fromSum(double sum) { return sum; }
static double fromSum(uint32_t sum) { return static_cast<int32_t>(sum); }

/// Decodes the rows from `firstRow` so that the row index runs fastest.
template <typename Sum>
static void decodePanel(const Tensor &matrix, int64_t firstRow, Sum *panel) {
  int64_t rows = matrix.getShape()[0], depth = matrix.getShape()[1];
  for (int64_t i = 0; i < kPanelRows; ++i)
    for (int64_t k = 0; k < depth; ++k)
      panel[k * kPanelRows + i] =
          firstRow + i < rows
              ? toSum<Sum>(matrix.get((firstRow + i) * depth + k))
              : 0;
}

/// Each product is exact, so fusing it with the addition changes nothing.
template <typename Sum>
static Tile<Sum> multiplyPanels(const Sum *lhs, const Sum *rhs, int64_t depth) {
  Tile<Sum> sums = {};
  for (int64_t k = 0; k < depth; ++k, lhs += kPanelRows, rhs += kPanelRows)
    for (int64_t i = 0; i < kPanelRows; ++i)
      for (int64_t j = 0; j < kPanelRows; ++j)
        sums[i][j] += lhs[i] * rhs[j];
  return sums;
}

template <typename Sum>
static LogicalResult multiplyAs(Location loc, const Tensor &lhs,
                                const Tensor &rhs, Tensor &result,
                                StopFlag stop) {
  int64_t rows = lhs.getShape()[0], columns = rhs.getShape()[0];
  int64_t depth = lhs.getShape()[1];
  if (result.size() == 0 || depth == 0)
    return success();
  size_t scratchRows = std::min(rows, kBandRows) + 2 * kPanelRows;
  std::unique_ptr<Sum, void (*)(void *)> scratch(
      static_cast<Sum *>(std::calloc(scratchRows * depth, sizeof(Sum))),
      std::free);
  if (!scratch)
    return emitError(loc) << "cannot allocate " << scratchRows << " rows of "
                          << depth << " numbers for the product";
  Sum *rhsPanel = scratch.get(), *band = rhsPanel + kPanelRows * depth;

  for (int64_t top = 0; top < rows; top += kBandRows) {
    int64_t height = std::min(kBandRows, rows - top);
    for (int64_t row = 0; row < height; row += kPanelRows)
      decodePanel(lhs, top + row, band + row * depth);
    for (int64_t column = 0; column < columns; column += kPanelRows) {
      if (failed(checkStop(stop, loc)))
        return failure();
      decodePanel(rhs, column, rhsPanel);
      for (int64_t row = 0; row < height; row += kPanelRows) {
        Tile<Sum> sums = multiplyPanels(band + row * depth, rhsPanel, depth);
        for (int64_t i = 0; i < std::min(kPanelRows, height - row); ++i)
          for (int64_t j = 0; j < std::min(kPanelRows, columns - column); ++j)
            result.set((top + row + i) * columns + column + j,
                       fromSum(sums[i][j]));
      }
    }
  }
  return success();
}

LogicalResult qgemm::eval::multiply(Location loc, const Tensor &lhs,
                                    const Tensor &rhs, Tensor &result,
                                    StopFlag stop) {
  return lhs.getNumberType().isFloat()
             ? multiplyAs<double>(loc, lhs, rhs, result, stop)
             : multiplyAs<uint32_t>(loc, lhs, rhs, result, stop);
}
