#include "GroupSizes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

/// That makes a negative binomial distribution.
GroupSizes::GroupSizes(int64_t groups, int64_t total)
    : total(std::max<int64_t>(total, 1)) {
  constexpr double kShape = 4, kNegligible = 1e-4;
  constexpr int64_t kMostMean = 1024;
  unit = this->total / groups / kMostMean + 1;
  double mean = double(this->total) / double(groups * unit);
  double exactly = std::pow(kShape / (kShape + mean), kShape), more = 1;
  for (int64_t rows = 0; rows * unit < this->total; ++rows) {
    more -= exactly;
    if (rows > 0 && more < kNegligible)
      break;
    above.push_back(more * double(groups));
    exactly *=
        (double(rows) + kShape) / double(rows + 1) * mean / (mean + kShape);
  }
}

double GroupSizes::countAbove(int64_t rows) const {
  return size_t(rows / unit) < above.size() ? above[rows / unit] : 0;
}

int64_t GroupSizes::findTall() const {
  constexpr double kFew = 0.1;
  auto isCommon = [&](double groups) { return groups > kFew * above.front(); };
  return unit * (llvm::partition_point(above, isCommon) - above.begin());
}

double GroupSizes::countTilesAbove(int64_t height, int64_t rows) const {
  // Tiles that lie within one entry count alike.
  int64_t together = std::max<int64_t>(unit / height, 1);
  double tiles = 0;
  for (; size_t(rows / unit) < above.size(); rows += together * height)
    tiles += double(together) * countAbove(rows);
  return tiles;
}

double GroupSizes::countTiles(int64_t height) const {
  return countTilesAbove(height, 0);
}

double GroupSizes::findMeanWidth(int64_t height,
                                 ArrayRef<int64_t> narrower) const {
  double rows = 0;
  int64_t below = 0;
  for (int64_t width : narrower) {
    rows += double(width - below) * countTilesAbove(height, below);
    below = width;
  }
  rows += double(height - below) * countTilesAbove(height, below);
  return rows / countTiles(height);
}
