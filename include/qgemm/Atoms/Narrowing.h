// MMAs that take fewer rows than their tile has, where a group ends early.
#ifndef QGEMM_ATOMS_NARROWING_H
#define QGEMM_ATOMS_NARROWING_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::qgemm {

/// On a distributed `qgemm.mma.start`: it takes only so many rows of `lhs`.
constexpr StringLiteral kMmaRowsAttr = "qgemm.rows";

/// The other heights for which a tile of `rows` has a K loop, in rising order:
/// its thirds, in units that suit every type. With a fourth loop, ptxas runs
/// the MMAs of two products one at a time.
inline SmallVector<int64_t, 2> listNarrowerRows(int64_t rows) {
  constexpr int64_t kUnit = 16, kThirds = 3;
  SmallVector<int64_t, 2> all;
  for (int64_t thirds = 1; thirds < kThirds; ++thirds)
    if (auto own = int64_t(llvm::alignTo(rows * thirds / kThirds, kUnit));
        own < rows && (all.empty() || all.back() < own))
      all.push_back(own);
  return all;
}

/// Whether a step's `mmas`, which add to their sums in place, leave too few
/// registers for those loops. ptxas would run them one at a time.
inline bool isTooDeepToNarrow(int64_t rows, int64_t depth, int64_t mmas) {
  constexpr int64_t kRoomyRows = 64, kTallRows = 208, kRoomyDepth = 64;
  return depth > kRoomyDepth && rows > (mmas > 1 ? kRoomyRows : kTallRows);
}

} // namespace mlir::qgemm

#endif // QGEMM_ATOMS_NARROWING_H
