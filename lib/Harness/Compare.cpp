#include "qgemm/Harness/Compare.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct Tolerance {
  /// The error that an element may have, relative to its own magnitude plus the
  /// root mean square of all.
  double slack;
  /// The share of codes that may fall on the other side of a rounding boundary.
  double flippedShare;
};

constexpr Tolerance kWithMatmul{0x1p-7, 0.02};
constexpr Tolerance kWithoutMatmul{0x1p-16, 0.001};

} // namespace

static double decode(const Array &array, size_t index, Type type) {
  APInt bits(8 * array.getElementBytes(), array.getBits(index));
  // Large results are mostly of these types, and APFloat is slow.
  if (type.isF32() || type.isBF16())
    return llvm::bit_cast<float>(
        uint32_t(bits.getZExtValue() << (32 - bits.getBitWidth())));
  if (auto real = dyn_cast<FloatType>(type))
    return APFloat(real.getFloatSemantics(), bits).convertToDouble();
  return bits.roundToDouble(!type.isUnsignedInteger());
}

static double getRootMeanSquare(const Array &array, Type type) {
  double sum = 0, count = 0;
  for (size_t index = 0, size = array.size(); index < size; ++index) {
    double value = decode(array, index, type);
    if (std::isfinite(value * value)) {
      sum += value * value;
      ++count;
    }
  }
  return count == 0 ? 0 : std::sqrt(sum / count);
}

static std::string printPosition(size_t index, ArrayRef<int64_t> shape) {
  SmallVector<std::string> digits;
  for (int64_t extent : llvm::reverse(shape)) {
    digits.insert(digits.begin(), std::to_string(index % extent));
    index /= extent;
  }
  return "[" + llvm::join(digits, ", ") + "]";
}

Comparison mlir::qgemm::compare(const Array &found, const Array &expected,
                                Type type, bool hasMatmul) {
  Tolerance tolerance = hasMatmul ? kWithMatmul : kWithoutMatmul;
  auto real = dyn_cast<FloatType>(type);
  bool isCode = !real || real.getWidth() <= 8;
  double relative = tolerance.slack;
  if (!isCode)
    relative +=
        std::ldexp(1.0, 1 - static_cast<int>(real.getFPMantissaWidth()));
  // Decoding is slow, and equal bits need none.
  bool isSame = found.getBytes() == expected.getBytes();
  double absolute =
      real && !isSame ? tolerance.slack * getRootMeanSquare(expected, type) : 0;

  auto isClose = [&](size_t index) {
    if (found.getBits(index) == expected.getBits(index))
      return true;
    if (!real)
      return false;
    double want = decode(expected, index, type),
           got = decode(found, index, type);
    if (!std::isfinite(want))
      return std::isnan(want) && std::isnan(got);
    return std::abs(got - want) <= relative * std::abs(want) + absolute;
  };
  size_t size = expected.size(), numOff = 0, firstOff = 0;
  for (size_t index = 0; !isSame && index < size; ++index)
    if (!isClose(index) && numOff++ == 0)
      firstOff = index;

  size_t allowed =
      isCode ? static_cast<size_t>(tolerance.flippedShare * size) : 0;
  Comparison comparison{numOff <= allowed, ""};
  llvm::raw_string_ostream stream(comparison.summary);
  stream << numOff << " of " << size << " elements are off, where " << allowed
         << " may be";
  if (!comparison.agrees)
    stream << "; at " << printPosition(firstOff, expected.getShape())
           << llvm::format(" expected %.9g, but got %.9g",
                           decode(expected, firstOff, type),
                           decode(found, firstOff, type));
  return comparison;
}

bool mlir::qgemm::hasDistinctValues(const Array &array, Type type) {
  std::optional<double> first;
  for (size_t index = 0, size = array.size(); index < size; ++index) {
    double value = decode(array, index, type);
    if (!std::isfinite(value))
      continue;
    if (size == 1 || first.value_or(value) != value)
      return true;
    first = value;
  }
  return false;
}

std::string mlir::qgemm::describeValues(const Array &array, Type type) {
  if (array.size() == 0)
    return "empty";
  double least = NAN, most = NAN;
  size_t numNaNs = 0;
  for (size_t index = 0, size = array.size(); index < size; ++index) {
    double value = decode(array, index, type);
    numNaNs += std::isnan(value);
    least = std::fmin(least, value);
    most = std::fmax(most, value);
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << llvm::format("from %g to %g", least, most);
  if (numNaNs)
    stream << ", with " << numNaNs << " NaN";
  return text;
}
