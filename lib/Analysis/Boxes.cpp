#include "qgemm/Analysis/Boxes.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/TileOps.h"

#include "llvm/Support/CheckedArithmetic.h"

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

/// A run swaps the row's digits between these weights: those that choose the
/// thread move below those that count its registers.
std::array<int64_t, 3> getSwappedWeights(int64_t run) {
  int64_t period = SharedType::getPeriod(run);
  if (run == SharedType::kInterleavedRun)
    return {1, 2, period};
  return {2, run, period};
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
    for (int64_t weight : getSwappedWeights(run))
      weights.insert(weight);
  return weights;
}

/// A stride that depends on sizes must be one product of them.
bool isStride(AffineExpr bytes) {
  int64_t factor = getCommonFactor(bytes);
  return factor > 0 && factor < kMaxStrideBytes && factor % kVectorBytes == 0 &&
         divideExactly(bytes, bytes) && !mayBeNegative(bytes);
}

} // namespace

AffineExpr qgemm::withoutSymbols(AffineExpr offset) {
  DenseMap<AffineExpr, AffineExpr> zeros;
  offset.walk([&](AffineExpr part) {
    if (isa<AffineSymbolExpr>(part))
      zeros[part] = offset * 0;
  });
  return offset.replace(zeros);
}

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

  auto startOf = [&](int64_t weight) {
    return llvm::find_if(result.digits, [&](const RowDigit &digit) {
      return digit.weight == weight;
    });
  };
  if (auto [low, middle, high] = getSwappedWeights(run);
      run != SharedType::kPlainRun)
    std::rotate(startOf(low), startOf(middle), startOf(high));
  return result;
}

bool qgemm::fillsBoxes(const StridedRows &rows, int64_t height) {
  return llvm::all_of(rows.digits, [&](const RowDigit &digit) {
    return height % digit.weight == 0 || digit.weight % height == 0;
  });
}

/// How far `offset` is from where it is at `k = 0`, in the first row.
static AffineExpr along(AffineExpr offset, AffineExpr k) {
  AffineExpr fixed = withoutSymbols(offset), zero = offset * 0;
  return fixed.replaceDims({zero, k}) - fixed.replaceDims({zero, zero});
}

/// Whether a row of a shared tile can have so many.
static bool canCopy(int64_t columns, int64_t elementBytes) {
  return llvm::isPowerOf2_64(columns) &&
         columns * elementBytes >= kVectorBytes &&
         columns <= SharedType::kMaxRowBytes / elementBytes;
}

/// Gives `window` the rest of its fields, unless no tensor map has its rows.
static bool complete(StepWindow &window, AffineExpr rows, int64_t total,
                     int64_t elementBytes) {
  std::optional<StridedRows> strided =
      describeRows(window.offset, rows.ceilDiv(window.band), elementBytes,
                   SharedType::kPlainRun);
  // Bands are counted from the start of the buffer.
  if (!strided || (window.band > 1 && strided->outer))
    return false;
  int64_t lastSpan = (total - 1) / window.span, last = 0;
  for (int64_t at = 0; at < total - lastSpan * window.span; ++at)
    last = std::max(last, evaluateAt(window.column, {at, window.band - 1}));
  window.extent = lastSpan * window.columns + window.first + last + 1;
  window.rowMultiple = strided->digits.back().weight;
  return true;
}

bool StepWindow::suitsShortTile(int64_t elementBytes) const {
  int64_t line = SharedType::kMaxPanelBytes / elementBytes;
  return band == 1 && rowMultiple == 1 && columns % line == 0 &&
         extent % line == 0;
}

std::optional<StepWindow> qgemm::describeSteps(AffineExpr offset,
                                               AffineExpr rows, int64_t total,
                                               int64_t depth,
                                               int64_t elementBytes) {
  AffineExpr row, k, zero = offset * 0;
  bindDims(offset.getContext(), row, k);
  AffineExpr start = offset.replaceDims({row, zero});
  int64_t columns = getConstant(along(offset, zero + depth)).value_or(0);
  if (!canCopy(columns, elementBytes) ||
      !areEqual(offset, start + along(offset, k)) ||
      !areEqual(along(offset, k + depth), along(offset, k) + columns) ||
      !movesBits(along(offset, row), depth, columns))
    return std::nullopt;
  StepWindow window = {start + k, columns, along(offset, row), depth};
  if (!complete(window, rows, total, elementBytes))
    return std::nullopt;
  return window;
}

/// What `expr` grows by whenever `variable` grows by `period`, if that is
/// fixed.
static std::optional<int64_t> getGrowth(AffineExpr expr, AffineExpr variable,
                                        int64_t period) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr == variable ? period : 0;
  std::optional<int64_t> lhs = getGrowth(binary.getLHS(), variable, period);
  if (expr.getKind() == AffineExprKind::Add) {
    std::optional<int64_t> rhs = getGrowth(binary.getRHS(), variable, period);
    return lhs && rhs ? llvm::checkedAdd(*lhs, *rhs) : std::nullopt;
  }
  std::optional<int64_t> constant = getConstant(binary.getRHS());
  if (!lhs || !constant)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Mul)
    return llvm::checkedMul(*lhs, *constant);
  if (*constant <= 0 || *lhs % *constant != 0)
    return std::nullopt;
  return expr.getKind() == AffineExprKind::Mod ? 0 : *lhs / *constant;
}

/// Whether the symbols only add to `offset`.
static bool isLinearInSymbols(AffineExpr offset) {
  bool isLinear = true;
  offset.walk([&](AffineExpr part) {
    isLinear &= !isa<AffineSymbolExpr>(part) || getGrowth(offset, part, 1);
  });
  return isLinear;
}

/// A window in which several rows share a row of the buffer. `offset` repeats
/// with a period along both dimensions, so its values in the first tell all.
static std::optional<StepWindow> describeBands(AffineExpr offset,
                                               AffineExpr rows, int64_t total,
                                               int64_t span,
                                               int64_t elementBytes) {
  constexpr int64_t kPeriod = 128;
  int64_t run = getConstantRun(offset, 1, span);
  int64_t line = SharedType::kMaxPanelBytes / elementBytes;
  offset = simplify(offset);
  AffineExpr row, k, zero = offset * 0, fixed = withoutSymbols(offset);
  bindDims(offset.getContext(), row, k);
  int64_t columns = getGrowth(offset, k, span).value_or(0);
  int64_t growth = getGrowth(offset, row, kPeriod).value_or(0);
  if (!canCopy(columns, elementBytes) || columns < line || growth <= 0 ||
      !canEvaluate(fixed) || !isLinearInSymbols(offset))
    return std::nullopt;

  int64_t base = evaluateAt(fixed, {0, 0});
  AffineExpr column = fixed.replaceDims({k, row}) - base;
  auto repeatsAfter = [&](int64_t band) {
    for (int64_t next = band; next <= kPeriod; ++next)
      for (int64_t at = 0; at < span; at += run)
        if (evaluateAt(column, {at, next}) -
                evaluateAt(column, {at, next - band}) !=
            growth / (kPeriod / band))
          return false;
    return true;
  };
  int64_t band = 2;
  while (band < kPeriod && !repeatsAfter(band))
    band *= 2;
  // Whole lines are copied. They must not reach into the next band.
  int64_t stride = growth / (kPeriod / band), first = llvm::mod(base, line);
  if (!movesBits(column.replace(row, row * run), {span / run, band}, columns) ||
      (evaluateAt(column, {span - 1, band - 1}) & first) != 0)
    return std::nullopt;
  AffineExpr start = offset.replaceDims({zero, zero}) - first;
  StepWindow window = {
      simplify(start + row * stride + k), columns, column, span, band, first};
  if (!complete(window, rows, total, elementBytes))
    return std::nullopt;
  window.extent = int64_t(llvm::alignTo(window.extent, line));
  if (llvm::mod(base - first, stride) + window.extent > stride)
    return std::nullopt;
  return window;
}

std::optional<StepWindow> qgemm::findWindow(AffineExpr offset, AffineExpr rows,
                                            int64_t total, int64_t depth,
                                            int64_t elementBytes) {
  constexpr int64_t kMaxSpan = 4096;
  int64_t span = depth;
  while (span < kMaxSpan &&
         getConstant(along(offset, offset * 0 + span)).value_or(0) *
                 elementBytes <
             kVectorBytes)
    span *= 2;
  std::optional<StepWindow> window =
      describeSteps(offset, rows, total, span, elementBytes);
  return window ? window
                : describeBands(offset, rows, total, span, elementBytes);
}
