#include "qgemm/Analysis/Boxes.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/TileOps.h"

#include <set>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A tensor map has five dimensions, and the columns take one.
constexpr size_t kMaxRowDigits = 4;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;

std::optional<int64_t> evaluateAtRow(AffineExpr offset, int64_t row) {
  AffineExpr zero = offset * 0;
  return getConstant(offset.replaceDims({zero + row, zero}));
}

AffineExpr withoutSymbols(AffineExpr offset) {
  DenseMap<AffineExpr, AffineExpr> zeros;
  offset.walk([&](AffineExpr part) {
    if (isa<AffineSymbolExpr>(part))
      zeros[part] = offset * 0;
  });
  return offset.replace(zeros);
}

/// The weights at which a new digit of the row starts.
std::set<int64_t> findWeights(AffineExpr offset, int64_t run) {
  std::set<int64_t> weights = {1};
  offset.walk([&](AffineExpr part) {
    if ((part.getKind() == AffineExprKind::Mod ||
         part.getKind() == AffineExprKind::FloorDiv) &&
        part.isFunctionOfDim(0))
      weights.insert(
          getConstant(cast<AffineBinaryOpExpr>(part).getRHS()).value_or(0));
  });
  if (run != SharedType::kPlainRun)
    weights.insert({2, run, 4 * run});
  return weights;
}

/// A stride that depends on sizes must be one product of them.
bool isStride(AffineExpr bytes) {
  int64_t factor = getCommonFactor(bytes);
  return factor > 0 && factor < kMaxStrideBytes && factor % kVectorBytes == 0 &&
         divideExactly(bytes, bytes) && !mayBeNegative(bytes);
}

} // namespace

std::optional<StridedRows> qgemm::describeRows(AffineExpr shifted,
                                               AffineExpr rows,
                                               int64_t elementBytes,
                                               int64_t run, bool endsInZeros) {
  std::set<int64_t> weights = findWeights(shifted, run);
  std::optional<int64_t> base = evaluateAtRow(withoutSymbols(shifted), 0);
  int64_t top = *weights.rbegin();
  if (!(base >= 0) || *base * elementBytes % kVectorBytes != 0 ||
      weights.size() > kMaxRowDigits ||
      !llvm::all_of(weights, llvm::isPowerOf2_64) ||
      getPowerOfTwoDivisor(rows, top) != top)
    return std::nullopt;

  AffineExpr row, column, zero = shifted * 0;
  bindDims(shifted.getContext(), row, column);
  AffineExpr first = shifted.replaceDims({zero, zero});
  StridedRows result = {*base * elementBytes, {}, zero};
  AffineExpr rebuilt = column + first, stride;
  for (auto it = weights.begin(); it != weights.end(); ++it) {
    stride =
        simplify(multiplyOut(shifted.replaceDims({zero + *it, zero}) - first));
    if (!isStride(stride * elementBytes))
      return std::nullopt;
    bool isTop = *it == top;
    AffineExpr extent =
        isTop ? rows.floorDiv(top) : zero + *std::next(it) / *it;
    result.digits.push_back({*it, extent, stride * elementBytes, isTop});
    AffineExpr above = isTop ? zero : row.floorDiv(*std::next(it)) * extent;
    rebuilt = rebuilt + (row.floorDiv(*it) - above) * stride;
  }
  if (!areEqual(shifted, rebuilt))
    return std::nullopt;

  if (AffineExpr added = simplify(multiplyOut(first - *base)); added != 0) {
    AffineExpr shift =
        endsInZeros ? AffineExpr() : divideExactly(added, stride);
    AffineExpr unit = zero + getCommonFactor(added);
    if (shift) {
      result.shift = shift;
    } else if (weights.size() < kMaxRowDigits &&
               isStride(unit * elementBytes)) {
      result.outer = divideExactly(added, unit);
      result.outerBytes = getCommonFactor(added) * elementBytes;
    } else {
      return std::nullopt;
    }
  }

  // The digits that choose the thread move below those that count its pairs.
  auto startOf = [&](int64_t weight) {
    return llvm::find_if(result.digits, [&](const RowDigit &digit) {
      return digit.weight == weight;
    });
  };
  if (run != SharedType::kPlainRun)
    std::rotate(startOf(2), startOf(run), startOf(4 * run));
  return result;
}

bool qgemm::fillsBoxes(const StridedRows &rows, int64_t height) {
  return llvm::all_of(rows.digits, [&](const RowDigit &digit) {
    return height % digit.weight == 0 || digit.weight % height == 0;
  });
}

std::optional<StepWindow> qgemm::describeSteps(AffineExpr offset,
                                               AffineExpr rows, int64_t total,
                                               int64_t depth,
                                               int64_t elementBytes) {
  AffineExpr row, k, zero = offset * 0;
  bindDims(offset.getContext(), row, k);
  AffineExpr start = offset.replaceDims({row, zero});
  AffineExpr fixed = withoutSymbols(offset);
  auto along = [&](AffineExpr at) {
    return fixed.replaceDims({zero, at}) - fixed.replaceDims({zero, zero});
  };
  int64_t columns = getConstant(along(zero + depth)).value_or(0);
  if (!llvm::isPowerOf2_64(columns) || columns * elementBytes < kVectorBytes ||
      columns > SharedType::kMaxRowBytes / elementBytes ||
      !areEqual(offset, start + along(k)) ||
      !areEqual(along(k + depth), along(k) + columns) ||
      !movesBits(along(row), depth, columns))
    return std::nullopt;
  std::optional<StridedRows> strided =
      describeRows(start + k, rows, elementBytes, SharedType::kPlainRun);
  if (!strided)
    return std::nullopt;

  int64_t lastStep = (total - 1) / depth, last = 0;
  for (int64_t at = 0; at < total - lastStep * depth; ++at)
    last = std::max(last, evaluateAt(along(row), at));
  return StepWindow{start + k, columns, lastStep * columns + last + 1,
                    along(row), strided->digits.back().weight};
}
