// For instructions whose 16 rows are columns of the tile, so that the weights
// are their first operand.
#ifndef QGEMM_LIB_ATOMS_SWAPPED_H
#define QGEMM_LIB_ATOMS_SWAPPED_H

#include "qgemm/Dialect/Interfaces.h"

namespace mlir::qgemm {

/// The layout of the sums, with `rowWarps` warps along the tile's rows.
LayoutAttr getSwappedLayout(MLIRContext *context, const Arrangement &plan,
                            int64_t rowWarps);
/// That of `depth` columns of an operand that goes with such `sums`.
LayoutAttr getSwappedOperandLayout(LayoutAttr sums, const Arrangement &plan,
                                   unsigned side, int64_t depth);

/// Of the `columns` that a thread holds: the sums for one `pair` of those, in
/// the instruction's order, and the four words of their weights for one `step`
/// along K.
SmallVector<Value *> getSwappedSums(MutableArrayRef<Value> sums,
                                    int64_t columns, int64_t pair);
SmallVector<Value> getSwappedWords(ArrayRef<Value> words, int64_t columns,
                                   int64_t pair, int64_t step);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_SWAPPED_H
