#include "qgemm/Analysis/IndexMath.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

std::optional<int64_t> qgemm::getConstant(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  return std::nullopt;
}

bool qgemm::mayBeNegative(AffineExpr expr) {
  return expr
      .walk([](AffineExpr part) {
        return getConstant(part).value_or(0) < 0 ? WalkResult::interrupt()
                                                 : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Rewrites `(x / a) / b` to `x / (a * b)`, which MLIR does not.
static AffineExpr mergeDivisions(AffineExpr expr) {
  auto outer = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!outer)
    return expr;
  AffineExprKind kind = expr.getKind();
  AffineExpr lhs = mergeDivisions(outer.getLHS()),
             rhs = mergeDivisions(outer.getRHS());
  // A factor of both sides cancels.
  if (kind == AffineExprKind::CeilDiv && lhs.getKind() == AffineExprKind::Mul) {
    auto product = cast<AffineBinaryOpExpr>(lhs);
    int64_t factor = getConstant(product.getRHS()).value_or(0);
    if (factor > 0 && getConstant(rhs).value_or(1) % factor == 0) {
      lhs = product.getLHS();
      rhs = rhs.floorDiv(factor);
    }
  }
  if ((kind == AffineExprKind::CeilDiv || kind == AffineExprKind::FloorDiv) &&
      lhs.getKind() == kind && getConstant(rhs) > 0) {
    auto inner = cast<AffineBinaryOpExpr>(lhs);
    if (getConstant(inner.getRHS()) > 0)
      return getAffineBinaryOpExpr(kind, inner.getLHS(), inner.getRHS() * rhs);
  }
  return getAffineBinaryOpExpr(kind, lhs, rhs);
}

AffineExpr qgemm::simplify(AffineExpr expr) {
  if (!expr.isPureAffine())
    return expr;
  unsigned dims = 0, symbols = 0;
  expr.walk([&](AffineExpr part) {
    if (auto dim = dyn_cast<AffineDimExpr>(part))
      dims = std::max(dims, dim.getPosition() + 1);
    if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
      symbols = std::max(symbols, symbol.getPosition() + 1);
  });
  return simplifyAffineExpr(expr, dims, symbols);
}

namespace {

/// A constant times dimensions, symbols, quotients and remainders.
struct Term {
  int64_t coefficient;
  SmallVector<AffineExpr, 2> factors;
};

using Terms = SmallVector<Term>;

void addTerm(Terms &terms, const Term &term) {
  Term *like = llvm::find_if(terms, [&](const Term &other) {
    return std::is_permutation(term.factors.begin(), term.factors.end(),
                               other.factors.begin(), other.factors.end());
  });
  if (like == terms.end())
    terms.push_back(term);
  else
    like->coefficient += term.coefficient;
}

Terms findTerms(AffineExpr expr) {
  constexpr size_t kMaxTerms = 64;
  Terms whole = {{1, {expr}}}, terms;
  if (std::optional<int64_t> value = getConstant(expr))
    return *value ? Terms{{*value, {}}} : Terms();
  bool isSum = expr.getKind() == AffineExprKind::Add;
  if (!isSum && expr.getKind() != AffineExprKind::Mul)
    return whole;
  Terms lhs = findTerms(cast<AffineBinaryOpExpr>(expr).getLHS());
  Terms rhs = findTerms(cast<AffineBinaryOpExpr>(expr).getRHS());
  if (isSum) {
    for (const Term &term : llvm::concat<Term>(lhs, rhs))
      addTerm(terms, term);
  } else {
    for (const Term &first : lhs) {
      for (Term term : rhs) {
        term.factors.insert(term.factors.begin(), first.factors.begin(),
                            first.factors.end());
        if (llvm::MulOverflow(first.coefficient, term.coefficient,
                              term.coefficient))
          return whole;
        addTerm(terms, term);
      }
    }
  }
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
  return terms.size() > kMaxTerms ? whole : terms;
}

AffineExpr joinTerms(const Terms &terms, MLIRContext *context) {
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (const Term &term : terms) {
    AffineExpr product = getAffineConstantExpr(1, context);
    for (AffineExpr factor : term.factors)
      product = product * factor;
    sum = sum + product * term.coefficient;
  }
  return sum;
}

} // namespace

AffineExpr qgemm::multiplyOut(AffineExpr expr) {
  return joinTerms(findTerms(expr), expr.getContext());
}

AffineExpr qgemm::divideExactly(AffineExpr expr, AffineExpr divisor) {
  Terms terms = findTerms(expr), by = findTerms(divisor);
  if (by.size() != 1)
    return {};
  for (Term &term : terms) {
    if (term.coefficient % by[0].coefficient != 0)
      return {};
    term.coefficient /= by[0].coefficient;
    for (AffineExpr factor : by[0].factors) {
      AffineExpr *found = llvm::find(term.factors, factor);
      if (found == term.factors.end())
        return {};
      term.factors.erase(found);
    }
  }
  return joinTerms(terms, expr.getContext());
}

int64_t qgemm::getCommonFactor(AffineExpr expr) {
  int64_t factor = 0;
  for (const Term &term : findTerms(expr))
    factor = std::gcd(factor, term.coefficient);
  return factor;
}

bool qgemm::areEqual(AffineExpr a, AffineExpr b) {
  a = mergeDivisions(a);
  b = mergeDivisions(b);
  if (a == b)
    return true;
  AffineExpr difference = a - b;
  return simplify(difference.isPureAffine() ? difference
                                            : multiplyOut(difference)) == 0;
}

std::optional<Interval> qgemm::getBounds(AffineExpr expr,
                                         ArrayRef<AffineExpr> extents) {
  // Products of such values still fit.
  constexpr int64_t kLimit = int64_t{1} << 31;
  auto checked = [](int64_t a, int64_t b) -> std::optional<Interval> {
    if (std::min(a, b) < -kLimit || std::max(a, b) > kLimit)
      return std::nullopt;
    return Interval{std::min(a, b), std::max(a, b)};
  };
  if (std::optional<int64_t> value = getConstant(expr))
    return checked(*value, *value);
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    int64_t extent = getConstant(extents[dim.getPosition()]).value_or(0);
    return extent > 0 ? checked(0, extent - 1) : std::nullopt;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  std::optional<Interval> lhs =
      binary ? getBounds(binary.getLHS(), extents) : std::nullopt;
  std::optional<Interval> rhs =
      binary ? getBounds(binary.getRHS(), extents) : std::nullopt;
  if (!rhs)
    return std::nullopt;
  int64_t constant = rhs->low;
  bool divides = constant == rhs->high && constant > 0;
  if (expr.getKind() == AffineExprKind::Mod && divides)
    return checked(0, lhs && lhs->low >= 0 ? std::min(lhs->high, constant - 1)
                                           : constant - 1);
  if (!lhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return checked(lhs->low + rhs->low, lhs->high + rhs->high);
  if (expr.getKind() == AffineExprKind::Mul && constant == rhs->high)
    return checked(lhs->low * constant, lhs->high * constant);
  if (expr.getKind() == AffineExprKind::FloorDiv && divides)
    return checked(llvm::divideFloorSigned(lhs->low, constant),
                   llvm::divideFloorSigned(lhs->high, constant));
  if (expr.getKind() == AffineExprKind::CeilDiv && divides)
    return checked(llvm::divideCeilSigned(lhs->low, constant),
                   llvm::divideCeilSigned(lhs->high, constant));
  return std::nullopt;
}

AffineExpr qgemm::linearize(MLIRContext *context, ArrayRef<AffineExpr> index,
                            ArrayRef<AffineExpr> shape) {
  AffineExpr offset = getAffineConstantExpr(0, context);
  for (auto [digit, extent] : llvm::zip_equal(index, shape)) {
    // Undo a `delinearize`, which the simplifier cannot for symbolic extents.
    auto sum = dyn_cast<AffineBinaryOpExpr>(offset);
    bool isSum = offset.getKind() == AffineExprKind::Add;
    auto remainder = dyn_cast<AffineBinaryOpExpr>(digit);
    auto quotient = dyn_cast<AffineBinaryOpExpr>(isSum ? sum.getRHS() : offset);
    if (remainder && remainder.getKind() == AffineExprKind::Mod &&
        remainder.getRHS() == extent &&
        offset == remainder.getLHS().floorDiv(extent))
      offset = remainder.getLHS();
    else if (quotient && quotient.getKind() == AffineExprKind::FloorDiv &&
             quotient.getRHS() == extent && digit == quotient.getLHS() % extent)
      offset = (isSum ? sum.getLHS() : offset * 0) * extent + quotient.getLHS();
    else
      offset = offset * extent + digit;
  }
  return offset;
}

SmallVector<AffineExpr> qgemm::delinearize(AffineExpr offset,
                                           ArrayRef<AffineExpr> shape) {
  SmallVector<AffineExpr> index(shape.size(), offset * 0);
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (dim > 0 && shape[dim] == 0)
      continue;
    index[dim] = dim == 0 ? offset : offset % shape[dim];
    if (dim > 0)
      offset = offset.floorDiv(shape[dim]);
  }
  return index;
}

namespace {

/// The values of an expression on an aligned run of points: an unknown multiple
/// of `multiple`, the same for the whole run, plus one offset per point.
struct RunValues {
  int64_t multiple;
  SmallVector<int64_t> offsets;

  bool isUniform() const { return llvm::all_equal(offsets); }
  int64_t getDivisor() const { return std::gcd(multiple, offsets.front()); }
};

class RunEvaluator {
public:
  RunEvaluator(unsigned dim, int64_t length, int64_t step)
      : dim(dim), length(length), step(step) {}

  std::optional<RunValues> evaluate(AffineExpr expr) const {
    if (std::optional<int64_t> value = getConstant(expr))
      return uniform(0, *value);
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary) {
      if (!expr.isFunctionOfDim(dim))
        return uniform(1);
      RunValues values = uniform(length * step);
      for (auto [i, offset] : llvm::enumerate(values.offsets))
        offset = static_cast<int64_t>(i) * step;
      return values;
    }
    std::optional<RunValues> lhs = evaluate(binary.getLHS());
    std::optional<RunValues> rhs = evaluate(binary.getRHS());
    if (!lhs || !rhs)
      return std::nullopt;
    if (expr.getKind() == AffineExprKind::Add) {
      lhs->multiple = std::gcd(lhs->multiple, rhs->multiple);
      for (auto [offset, other] : llvm::zip(lhs->offsets, rhs->offsets))
        offset += other;
      return lhs;
    }
    std::optional<int64_t> constant = getConstant(binary.getRHS());
    if (constant && expr.getKind() == AffineExprKind::Mul) {
      lhs->multiple *= std::abs(*constant);
      for (int64_t &offset : lhs->offsets)
        offset *= *constant;
      return lhs;
    }
    if (constant > 0 && expr.getKind() != AffineExprKind::CeilDiv)
      return divide(std::move(*lhs), *constant, expr.getKind());
    if (!lhs->isUniform() || !rhs->isUniform())
      return std::nullopt;
    return uniform(expr.getKind() == AffineExprKind::Mul
                       ? lhs->getDivisor() * rhs->getDivisor()
                       : 1);
  }

private:
  RunValues uniform(int64_t multiple, int64_t offset = 0) const {
    return {multiple, SmallVector<int64_t>(length, offset)};
  }

  std::optional<RunValues> divide(RunValues values, int64_t divisor,
                                  AffineExprKind kind) const {
    int64_t cell = std::gcd(values.multiple, divisor);
    RunValues quotients = {values.multiple / divisor, {}};
    for (int64_t &offset : values.offsets) {
      quotients.offsets.push_back(llvm::divideFloorSigned(offset, cell));
      offset = llvm::mod(offset, cell);
    }
    bool isExact = cell == divisor;
    // Otherwise the run must not cross any place where the quotient may change.
    if (!isExact && !quotients.isUniform())
      return std::nullopt;
    if (kind == AffineExprKind::FloorDiv)
      return isExact ? quotients : uniform(1);
    values.multiple = isExact ? 0 : cell;
    return values;
  }

  unsigned dim;
  int64_t length;
  int64_t step;
};

int64_t findLongestRun(int64_t limit, function_ref<bool(int64_t)> holds) {
  int64_t length = 1;
  while (2 * length <= limit && holds(2 * length))
    length *= 2;
  return length;
}

} // namespace

bool qgemm::isConstantOnRuns(AffineExpr expr, unsigned dim, int64_t length) {
  if (!expr.isFunctionOfDim(dim))
    return true;
  std::optional<RunValues> run = RunEvaluator(dim, length, 1).evaluate(expr);
  return run && run->isUniform();
}

int64_t qgemm::getConstantRun(AffineExpr expr, unsigned dim, int64_t limit) {
  return findLongestRun(limit, [&](int64_t length) {
    return isConstantOnRuns(expr, dim, length);
  });
}

int64_t qgemm::getContiguousRun(AffineExpr expr, int64_t step, int64_t limit) {
  return findLongestRun(limit, [&](int64_t length) {
    std::optional<RunValues> run = RunEvaluator(1, length, step).evaluate(expr);
    return run && run->getDivisor() % length == 0 &&
           llvm::equal(run->offsets, llvm::seq(run->offsets.front(),
                                               run->offsets.front() + length));
  });
}

SmallVector<int64_t> qgemm::findRunOffsets(AffineExpr expr, int64_t step,
                                           int64_t length) {
  std::optional<RunValues> run = RunEvaluator(1, length, step).evaluate(expr);
  return run ? run->offsets : SmallVector<int64_t>();
}

int64_t qgemm::getPowerOfTwoDivisor(AffineExpr expr, int64_t limit) {
  std::optional<RunValues> run = RunEvaluator(0, 1, 1).evaluate(expr);
  return findLongestRun(limit, [&](int64_t length) {
    return run && run->getDivisor() % length == 0;
  });
}
