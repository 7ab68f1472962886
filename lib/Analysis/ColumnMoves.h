// Recognizes an index function by its values, however it is spelled.
#ifndef QGEMM_LIB_ANALYSIS_COLUMNMOVES_H
#define QGEMM_LIB_ANALYSIS_COLUMNMOVES_H

#include "qgemm/Analysis/Launch.h"

#include "llvm/ADT/BitVector.h"

namespace mlir::qgemm {

/// The value of `expr` at each of `columns`; empty if anything else matters.
SmallVector<int64_t> tabulate(AffineExpr expr, Interval columns);

/// The function `stride * moved + shift`, where `moved` is the column that
/// `columns` names in the same aligned block.
struct ColumnMove {
  int64_t stride = 1, shift = 0;
  SmallVector<int64_t, 1> columns = {0};

  int64_t getMoved(int64_t column) const {
    int64_t own = column % int64_t(columns.size());
    return column - own + columns[own];
  }
};

/// The move that equals `expr`, a function of the column alone, at all of
/// `columns` in a domain of `width`. They consist of its blocks.
std::optional<ColumnMove> matchColumnMove(AffineExpr expr, Columns columns,
                                          int64_t width);

/// The `columns` of a move in the smallest blocks that equals `move` where that
/// is `needed`. Empty if no tile is that wide.
SmallVector<int64_t, 1> narrowMove(const ColumnMove &move,
                                   const llvm::BitVector &needed);

/// For the first of `getOperandReads(read)`, the columns at which each matters
/// if `read` does at `needed`. A concat, for one, selects by the column.
SmallVector<llvm::BitVector> findNeededColumns(Read read,
                                               const llvm::BitVector &needed);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_COLUMNMOVES_H
