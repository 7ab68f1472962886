#include "qgemm/Harness/Compare.h"

#include "Fields.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Harness/Perturb.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

static double getRootMeanSquare(const Array &array, const Fields &fields) {
  double sum = 0, count = 0;
  for (size_t index = 0, size = fields.count(array); index < size; ++index) {
    double value = fields.decode(fields.read(array, index));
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

namespace {

/// The numbers of one result that are off, and that nothing has explained yet.
class Differences {
public:
  Differences(const Array &found, const Array &expected, Value result,
              double slack)
      : found(found), expected(expected), fields(Fields::of(result)) {
    if (found.getBytes() == expected.getBytes())
      return;
    FloatType real = fields.getFloatType();
    double relative = slack;
    if (real && real.getWidth() > 8)
      relative += std::ldexp(1.0, 1 - int(real.getFPMantissaWidth()));
    double absolute = real ? slack * getRootMeanSquare(expected, fields) : 0;
    auto isClose = [&](double got, double want) {
      if (!std::isfinite(want))
        return std::isnan(want) && std::isnan(got);
      return std::abs(got - want) <= relative * std::abs(want) + absolute;
    };
    for (size_t index = 0, size = fields.count(found); index < size; ++index) {
      uint64_t got = fields.read(found, index);
      uint64_t want = fields.read(expected, index);
      if (got != want &&
          !(real && isClose(fields.decode(got), fields.decode(want))))
        unexplained.push_back(index);
    }
    numOff = unexplained.size();
  }

  bool areExplained() const { return unexplained.empty(); }

  void explain(const Array &perturbed) {
    llvm::erase_if(unexplained, [&](size_t index) {
      return fields.isBetween(fields.read(found, index),
                              fields.read(expected, index),
                              fields.read(perturbed, index));
    });
  }

  Comparison summarize() const {
    Comparison comparison{areExplained(), ""};
    llvm::raw_string_ostream stream(comparison.summary);
    stream << (areExplained() ? numOff : unexplained.size()) << " of "
           << fields.count(found) << " elements are off";
    if (areExplained()) {
      stream << (numOff ? ", each across a rounding boundary" : "");
      return comparison;
    }
    size_t first = unexplained.front();
    SmallVector<int64_t> shape(found.getShape());
    if (!shape.empty())
      shape.back() *= int64_t(fields.countPerElement(found));
    stream << " by more than rounding explains; at "
           << printPosition(first, shape)
           << llvm::format(" expected %.9g, but got %.9g",
                           fields.decode(fields.read(expected, first)),
                           fields.decode(fields.read(found, first)));
    return comparison;
  }

private:
  const Array &found, &expected;
  Fields fields;
  size_t numOff = 0;
  std::vector<size_t> unexplained;
};

} // namespace

llvm::Expected<std::vector<Comparison>>
mlir::qgemm::compare(ArrayRef<Array> found, ArrayRef<Array> expected,
                     func::FuncOp function, PerturbedRun runPerturbed) {
  // A code depends on a few sums, such as its own and its block's largest. Each
  // pair of runs moves them the right way with a chance of about one half.
  constexpr uint32_t kMostRuns = 64;
  double slack =
      function.getOps<MatmulOp>().empty() ? kOtherSlack : kMatmulSlack;
  std::vector<Differences> all;
  for (auto [got, want, result] :
       llvm::zip_equal(found, expected, function.front().back().getOperands()))
    all.emplace_back(got, want, result, slack);

  std::vector<Array> perturbed;
  for (uint32_t seed = 0;
       seed < kMostRuns &&
       !llvm::all_of(all, std::mem_fn(&Differences::areExplained));
       ++seed) {
    for (const Array &like : expected.drop_front(perturbed.size())) {
      llvm::Expected<Array> array = Array::create(like.getTensor());
      if (!array)
        return array.takeError();
      perturbed.push_back(std::move(*array));
    }
    if (llvm::Error error = runPerturbed(seed, perturbed))
      return error;
    for (auto [differences, array] : llvm::zip_equal(all, perturbed))
      differences.explain(array);
  }
  std::vector<Comparison> comparisons;
  llvm::transform(all, std::back_inserter(comparisons),
                  std::mem_fn(&Differences::summarize));
  return comparisons;
}

bool mlir::qgemm::hasDistinctValues(const Array &array, Type type) {
  Fields fields(type);
  std::optional<double> first;
  for (size_t index = 0, size = array.size(); index < size; ++index) {
    double value = fields.decode(fields.read(array, index));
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
  Fields fields(type);
  double least = NAN, most = NAN;
  size_t numNaNs = 0;
  for (size_t index = 0, size = array.size(); index < size; ++index) {
    double value = fields.decode(fields.read(array, index));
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
