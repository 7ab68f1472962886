// Copies of a function that each serve a range of one of its sizes.
#ifndef QGEMM_ANALYSIS_RANGES_H
#define QGEMM_ANALYSIS_RANGES_H

#include "mlir/IR/Operation.h"
#include "qgemm/Analysis/Functions.h"
#include "qgemm/Dialect/GraphAttrs.h"

namespace mlir::qgemm {

/// The number of a size, its least value and, if there is one, its largest.
constexpr StringLiteral kRangeAttr = "qgemm.range";
/// The name of the function whose plan a copy joins.
constexpr StringLiteral kCopyOfAttr = "qgemm.copy_of";
/// On a matmul in such a copy: how many rows it has at most, in all groups.
constexpr StringLiteral kMostRowsAttr = "qgemm.most_rows";
/// The user's own upper ends of the ranges.
constexpr StringLiteral kDispatchAttr = "qgemm.dispatch";
constexpr StringLiteral kBatchInvariantAttr = "qgemm.batch_invariant";
/// On a function: its matmuls only take atoms that have run on a GPU.
constexpr StringLiteral kPortableAttr = "qgemm.portable";

/// What the cost model assumes of an extent that it cannot know.
constexpr int64_t kNominalExtent = 4096;

/// The rows for which to tile a group, if `groups` share `total` rows. Few rows
/// are rarely spread evenly. For a dynamic batch, `total` counts one matrix.
inline int64_t guessGroupRows(GroupingAttr grouping, int64_t groups,
                              std::optional<int64_t> total) {
  constexpr int64_t kFew = 16;
  if (grouping && grouping.getKind() == GroupKind::Indices)
    return 1;
  if (!total || !grouping || ShapedType::isDynamic(groups))
    return total.value_or(kNominalExtent);
  int64_t mean = llvm::divideCeilSigned(*total, groups);
  return grouping.getKind() == GroupKind::Masked
             ? mean
             : std::max(mean, std::min({2 * mean, kFew, *total}));
}

inline std::optional<int64_t> getRangeEnd(Operation *function) {
  auto range = function->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
  if (!range || range.size() < 3)
    return std::nullopt;
  return range[2];
}

/// The copy without an upper end speaks for all, so that no remark is repeated.
inline bool givesRemarks(Operation *function) {
  return !getRangeEnd(function) && !function->hasAttr(kRaggedAttr);
}

/// Whether `op` or something around it asks that no bit of a row's result
/// depends on the number of rows.
inline bool isBatchInvariant(Operation *op) {
  return op && (op->hasAttr(kBatchInvariantAttr) ||
                isBatchInvariant(op->getParentOp()));
}

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_RANGES_H
