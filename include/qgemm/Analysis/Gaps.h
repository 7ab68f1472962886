// Parts of a variant's range that other variants serve.
#ifndef QGEMM_ANALYSIS_GAPS_H
#define QGEMM_ANALYSIS_GAPS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace mlir::qgemm {

/// On a variant and its launches: the first and last size of each gap.
constexpr StringLiteral kGapsAttr = "qgemm.gaps";

/// What the gaps of `op` leave of `range`. Each piece is written as that is.
inline SmallVector<SmallVector<int64_t, 3>> listPieces(ArrayRef<int64_t> range,
                                                       Operation *op) {
  SmallVector<SmallVector<int64_t, 3>> pieces = {llvm::to_vector<3>(range)};
  auto gaps = op->getAttrOfType<DenseI64ArrayAttr>(kGapsAttr);
  for (int64_t at = 0; gaps && range.size() > 1 && at + 1 < gaps.size();
       at += 2) {
    int64_t first = gaps[at], last = gaps[at + 1];
    SmallVector<int64_t, 3> rest = pieces.back();
    if (first <= rest[1] || last < first ||
        last >= (rest.size() > 2 ? rest[2] : INT32_MAX))
      continue;
    pieces.back() = {rest[0], rest[1], first - 1};
    rest[1] = last + 1;
    pieces.push_back(rest);
  }
  return pieces;
}

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_GAPS_H
