#include "IndexBounds.h"

#include "qgemm/Analysis/IndexMath.h"

#include "mlir/Analysis/FlatLinearValueConstraints.h"
#include "mlir/IR/IntegerSet.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether provably no integers make all of `exprs` 0 or more.
static bool contradict(ArrayRef<AffineExpr> exprs, unsigned dims) {
  // The search can take a time that is exponential in the divisions.
  constexpr unsigned kMaxDivisions = 8;
  unsigned symbols = 0;
  for (AffineExpr expr : exprs)
    expr.walk([&](AffineExpr part) {
      if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
        symbols = std::max(symbols, symbol.getPosition() + 1);
    });
  auto set =
      IntegerSet::get(dims, symbols, exprs, SmallVector<bool>(exprs.size()));
  std::vector<SmallVector<int64_t, 8>> rows;
  FlatLinearConstraints constraints;
  if (!llvm::all_of(exprs, std::mem_fn(&AffineExpr::isPureAffine)) ||
      failed(getFlattenedAffineExprs(set, &rows, &constraints)) ||
      constraints.getNumLocalVars() > kMaxDivisions)
    return false;
  for (ArrayRef<int64_t> row : rows)
    constraints.addInequality(row);
  return constraints.isIntegerEmpty();
}

bool qgemm::staysBelow(AffineExpr index, ArrayRef<AffineExpr> extents,
                       AffineExpr limit) {
  MLIRContext *context = index.getContext();
  SmallVector<AffineExpr> facts, small(extents);
  for (auto [dim, extent] : llvm::enumerate(extents)) {
    if (!getConstant(extent))
      small[dim] = getAffineConstantExpr(2, context);
    AffineExpr counter = getAffineDimExpr(dim, context);
    if (index.isFunctionOfDim(dim))
      facts.append({counter, extent - 1 - counter});
  }
  // Without bounds, its coefficients or its divisors are not to be trusted.
  auto isWild = [&](AffineExpr part) {
    return getBounds(part, small) ? WalkResult::advance()
                                  : WalkResult::interrupt();
  };
  if (index.walk(isWild).wasInterrupted())
    return false;
  return llvm::all_of(std::array{-1 - index, index - limit},
                      [&](AffineExpr excess) {
                        SmallVector<AffineExpr> all = facts;
                        all.push_back(excess);
                        return contradict(all, extents.size());
                      });
}
