// Questions about affine index expressions. Their dimensions are a row and a
// column.
#ifndef QGEMM_ANALYSIS_INDEXMATH_H
#define QGEMM_ANALYSIS_INDEXMATH_H

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::qgemm {

std::optional<int64_t> getConstant(AffineExpr expr);

/// Loop counters and sizes are never negative, so only a constant can be.
bool mayBeNegative(AffineExpr expr);

/// Flattens `expr`, if it is affine in its symbols too.
AffineExpr simplify(AffineExpr expr);

/// Multiplies out the products of `expr`, and adds like terms.
AffineExpr multiplyOut(AffineExpr expr);

/// `expr / divisor`, or null unless each of its terms has that one as a factor.
AffineExpr divideExactly(AffineExpr expr, AffineExpr divisor);

/// The greatest constant that divides each term of `expr`; 0 if it has none.
int64_t getCommonFactor(AffineExpr expr);

/// Whether the two provably have the same value.
bool areEqual(AffineExpr a, AffineExpr b);

/// Bounds on a value, both included.
struct Interval {
  int64_t low, high;
};

/// Bounds `expr` while each dimension stays below its extent. Fails if it
/// depends on an extent that is not a positive constant.
std::optional<Interval> getBounds(AffineExpr expr,
                                  ArrayRef<AffineExpr> extents);

/// The row-major offset of `index` in `shape`, and its inverse.
AffineExpr linearize(MLIRContext *context, ArrayRef<AffineExpr> index,
                     ArrayRef<AffineExpr> shape);
SmallVector<AffineExpr> delinearize(AffineExpr offset,
                                    ArrayRef<AffineExpr> shape);

/// Whether `expr` is constant on every aligned run of `length` along `dim`.
bool isConstantOnRuns(AffineExpr expr, unsigned dim, int64_t length);

/// The largest power of two up to `limit` for which that holds.
int64_t getConstantRun(AffineExpr expr, unsigned dim, int64_t limit);

/// The largest power of two `n` up to `limit` such that, for every aligned run
/// of `n` columns that are `step` apart, `expr` counts up from a multiple of
/// `n`.
int64_t getContiguousRun(AffineExpr expr, int64_t step, int64_t limit);

/// What `expr` adds to a base of its own at each of `length` columns that are
/// `step` apart, if that is the same in all such aligned runs; else nothing.
SmallVector<int64_t> findRunOffsets(AffineExpr expr, int64_t step,
                                    int64_t length);

/// The largest power of two up to `limit` that provably divides `expr`.
int64_t getPowerOfTwoDivisor(AffineExpr expr, int64_t limit);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_INDEXMATH_H
