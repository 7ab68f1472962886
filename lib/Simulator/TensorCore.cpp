#include "TensorCore.h"

#include "llvm/ADT/bit.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

using llvm::bit_cast;

namespace mlir::qgemm::sim {

namespace {
struct Element {
  float value;
  /// 2 to the power of the exponent field's value, or 0 if the value is zero
  /// or not finite.
  float unit;
};

/// `Real` holds every product of two `Code`s exactly.
template <typename Code, typename Real, int KeptBits, int ResultBits>
class DotProducts {
public:
  static constexpr size_t kDepth = kMmaRowBytes / sizeof(Code);

  void run(const MmaOperand &a, const MmaOperand &b, float sign, float *sums);

private:
  void addRow(const Element *row, float *sums);
  void addNonFiniteRow(const Element *row, const MmaOperand &b, float *sums);

  size_t width = 0;
  /// The finite part of the second operand, transposed so that loops run along
  /// N.
  float values[kDepth][kLargestMmaN];
  float units[kDepth][kLargestMmaN];
};
} // namespace

static std::vector<Element> tabulate(const FloatFormat &format) {
  std::vector<Element> table(2 * format.getSignBit());
  for (size_t code = 0; code < table.size(); ++code) {
    auto value = float(format.decode(code));
    int exponent = std::max(std::ilogb(value), format.getMinExponent());
    bool counts = value != 0 && std::isfinite(value);
    table[code] = {value, counts ? std::ldexp(1.0F, exponent) : 0};
  }
  return table;
}

template <const FloatFormat &Format>
static const Element *getTable() {
  static const std::vector<Element> kTable = tabulate(Format);
  return kTable.data();
}

static const Element *getTable(const FloatFormat &format) {
  return format == kE4M3   ? getTable<kE4M3>()
         : format == kE5M2 ? getTable<kE5M2>()
         : format == kE3M2 ? getTable<kE3M2>()
         : format == kE2M3 ? getTable<kE2M3>()
         : format == kE2M1 ? getTable<kE2M1>()
         : format == kF16  ? getTable<kF16>()
                           : getTable<kBF16>();
}

/// Rounds towards zero, to `fractionBits` bits.
static float cutOff(double value, int fractionBits) {
  if (std::fabs(value) < 0x1p-126)
    value = std::trunc(value * 0x1p149) * 0x1p-149;
  uint64_t mask = ~uint64_t(0) << (kF64.fractionBits - fractionBits);
  return float(bit_cast<double>(bit_cast<uint64_t>(value) & mask));
}

template <typename Code, typename Real, int KeptBits, int ResultBits>
void DotProducts<Code, Real, KeptBits, ResultBits>::addRow(const Element *row,
                                                           float *sums) {
  constexpr uint32_t kExponentField = 0x7F800000;
  constexpr double kLeastUnit = 0x1p-133;
  Real largest[kLargestMmaN];
  for (size_t n = 0; n < width; ++n) {
    auto unit = bit_cast<float>(bit_cast<uint32_t>(sums[n]) & kExponentField);
    largest[n] = sums[n] == 0 ? 0 : std::max(unit, 0x1p-126F);
  }
  for (size_t k = 0; k < kDepth; ++k)
    if (Real unit = row[k].unit; unit != 0)
      for (size_t n = 0; n < width; ++n)
        largest[n] = std::max(largest[n], unit * units[k][n]);

  double scales[kLargestMmaN];
  for (size_t n = 0; n < width; ++n)
    scales[n] =
        double(1 << KeptBits) / std::max<double>(largest[n], kLeastUnit);
  // Where a scale overflows a float, every FP8 product is zero.
  Real productScales[kLargestMmaN];
  for (size_t n = 0; n < width; ++n)
    productScales[n] = std::is_same_v<Real, float>
                           ? Real(std::min(scales[n], 0x1p100))
                           : Real(scales[n]);

  int32_t products[kLargestMmaN];
  std::fill_n(products, width, 0);
  for (size_t k = 0; k < kDepth; ++k)
    if (Real value = row[k].value; row[k].unit != 0)
      for (size_t n = 0; n < width; ++n)
        products[n] += int32_t(value * values[k][n] * productScales[n]);

  for (size_t n = 0; n < width; ++n)
    if (std::isfinite(sums[n]))
      sums[n] = cutOff((double(products[n]) + int32_t(sums[n] * scales[n])) /
                           scales[n],
                       ResultBits);
}

template <typename Code, typename Real, int KeptBits, int ResultBits>
void DotProducts<Code, Real, KeptBits, ResultBits>::addNonFiniteRow(
    const Element *row, const MmaOperand &b, float *sums) {
  const Element *table = getTable(b.type.format);
  double plain[kLargestMmaN];
  for (size_t n = 0; n < width; ++n) {
    Code codes[kDepth];
    std::memcpy(codes, b.rows + n * kMmaRowBytes, kMmaRowBytes);
    plain[n] = sums[n];
    for (size_t k = 0; k < kDepth; ++k)
      plain[n] += double(row[k].value) * table[codes[k]].value;
  }
  addRow(row, sums);
  for (size_t n = 0; n < width; ++n)
    if (!std::isfinite(plain[n]))
      sums[n] = bit_cast<float>(uint32_t(kF32.encode(plain[n])));
}

template <typename Code, typename Real, int KeptBits, int ResultBits>
void DotProducts<Code, Real, KeptBits, ResultBits>::run(const MmaOperand &a,
                                                        const MmaOperand &b,
                                                        float sign,
                                                        float *sums) {
  width = b.rowCount;
  Code codes[kDepth];
  const Element *table = getTable(b.type.format);
  bool isFinite = true;
  for (size_t n = 0; n < width; ++n) {
    std::memcpy(codes, b.rows + n * kMmaRowBytes, kMmaRowBytes);
    for (size_t k = 0; k < kDepth; ++k) {
      Element element = table[codes[k]];
      values[k][n] = element.unit != 0 ? element.value : 0;
      units[k][n] = element.unit;
      isFinite &= std::isfinite(element.value);
    }
  }

  table = getTable(a.type.format);
  for (size_t m = 0; m < a.rowCount; ++m, sums += width) {
    std::memcpy(codes, a.rows + m * kMmaRowBytes, kMmaRowBytes);
    Element row[kDepth];
    bool isRowFinite = isFinite, isZero = true;
    for (size_t k = 0; k < kDepth; ++k) {
      row[k] = {sign * table[codes[k]].value, table[codes[k]].unit};
      isRowFinite &= std::isfinite(row[k].value);
      isZero &= row[k].value == 0;
    }
    // Tiles of small batches are mostly padding.
    uint32_t oldBits = 0;
    for (size_t n = 0; n < width; ++n)
      oldBits |= bit_cast<uint32_t>(sums[n]);
    if (!isRowFinite)
      addNonFiniteRow(row, b, sums);
    else if (!isZero || oldBits)
      addRow(row, sums);
  }
}

static void multiplyIntegers(const MmaOperand &a, const MmaOperand &b,
                             uint32_t *sums) {
  auto widen = [](const MmaOperand &operand, size_t row, int16_t *values) {
    const char *codes = operand.rows + row * kMmaRowBytes;
    int16_t mask = operand.type.kind == Type::Signed ? -1 : 0xFF;
    for (size_t k = 0; k < kMmaRowBytes; ++k)
      values[k] = int16_t(int8_t(codes[k]) & mask);
  };
  int16_t left[kMmaRowBytes], right[kMmaRowBytes];
  for (size_t m = 0; m < a.rowCount; ++m) {
    widen(a, m, left);
    for (size_t n = 0; n < b.rowCount; ++n) {
      widen(b, n, right);
      int32_t sum = 0;
      for (size_t k = 0; k < kMmaRowBytes; ++k)
        sum += left[k] * right[k];
      sums[m * b.rowCount + n] += sum;
    }
  }
}

bool areMmaTypes(Type a, Type b, bool hasIntegerSums) {
  auto isByte = [&](Type type) {
    if (hasIntegerSums)
      return type.bits == 8 &&
             (type.kind == Type::Signed || type.kind == Type::Unsigned);
    return type.format == kE4M3 || type.format == kE5M2;
  };
  if (a.elements != 1 || b.elements != 1)
    return false;
  if (a.format == kF16 || a.format == kBF16)
    return !hasIntegerSums && a.format == b.format;
  return isByte(a) && isByte(b);
}

void multiplyAccumulate(const MmaOperand &a, const MmaOperand &b, float sign,
                        uint32_t *sums) {
  if (a.type.kind != Type::Float)
    return multiplyIntegers(a, b, sums);
  // These are too large for the stack of every fiber.
  static thread_local DotProducts<uint8_t, float, 13, 13> narrow;
  static thread_local DotProducts<uint16_t, double, 25, 23> wide;
  static thread_local float floats[kLargestMmaM * kLargestMmaN];
  size_t bytes = a.rowCount * b.rowCount * sizeof(float);
  std::memcpy(floats, sums, bytes);
  if (a.type.bits == 16)
    wide.run(a, b, sign, floats);
  else
    narrow.run(a, b, sign, floats);
  std::memcpy(sums, floats, bytes);
}

/// Writes the scaled elements of a row, `step` apart. All are exact.
static void decodeRow(const MmaOperand &operand, size_t row, double *values,
                      size_t step) {
  const Element *table = getTable(operand.type.format);
  size_t bits = operand.type.bits, depth = 8 * kMmaRowBytes / bits;
  for (size_t k = 0; k < depth; ++k) {
    uint16_t code = 0;
    std::memcpy(&code, operand.rows + row * kMmaRowBytes + k * bits / 8,
                bits == 16 ? 2 : 1);
    double value = table[operand.type.truncate(code >> k * bits % 8)].value;
    if (operand.scales)
      value *= operand.scales[(row * depth + k) * operand.scaleCount / depth];
    values[k * step] = value;
  }
}

void multiplyAccumulateInF64(const MmaOperand &a, const MmaOperand &b,
                             float sign, uint32_t *sums) {
  if (a.type.kind != Type::Float)
    return multiplyIntegers(a, b, sums);
  constexpr size_t kLargestDepth = 2 * kMmaRowBytes;
  size_t width = b.rowCount, depth = 8 * kMmaRowBytes / a.type.bits;
  static thread_local std::vector<double> transposed;
  transposed.resize(depth * width);
  double *right = transposed.data();
  for (size_t n = 0; n < width; ++n)
    decodeRow(b, n, right + n, width);

  for (size_t m = 0; m < a.rowCount; ++m, sums += width) {
    double left[kLargestDepth], totals[kLargestMmaN];
    decodeRow(a, m, left, 1);
    std::fill_n(totals, width, 0);
    for (size_t k = 0; k < depth; ++k)
      for (size_t n = 0; n < width; ++n)
        totals[n] += left[k] * right[k * width + n];
    for (size_t n = 0; n < width; ++n) {
      double total = bit_cast<float>(sums[n]) + sign * totals[n];
      sums[n] = std::isnan(total)
                    ? uint32_t(kF32.encode(total))
                    : bit_cast<uint32_t>(cutOff(total, kF32.fractionBits));
    }
  }
}

} // namespace mlir::qgemm::sim
