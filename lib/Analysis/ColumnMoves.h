// Recognizes an index function by its values, however it is spelled.
#ifndef QGEMM_LIB_ANALYSIS_COLUMNMOVES_H
#define QGEMM_LIB_ANALYSIS_COLUMNMOVES_H

#include "qgemm/Analysis/IndexMath.h"

namespace mlir::qgemm {

/// The function `stride * ((column & ~clear) ^ flip) + shift`.
struct ColumnMove {
  int64_t stride = 1, shift = 0, clear = 0, flip = 0;
};

/// The move that equals `expr`, a function of the column alone, at all of
/// `columns`. It only changes bits within blocks of at most `limit` that
/// `columns` consists of.
std::optional<ColumnMove> matchColumnMove(AffineExpr expr, Interval columns,
                                          int64_t limit);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_COLUMNMOVES_H
