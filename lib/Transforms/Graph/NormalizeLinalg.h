// Brings linalg ops into the form that tiling understands.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_NORMALIZELINALG_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_NORMALIZELINALG_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qgemm {

/// Leaves ops whose loops are all parallel, and whose bodies read tensors only
/// through operands. May replace `op`.
LogicalResult normalizeLinalg(linalg::LinalgOp op);

/// Replaces an op with reduction loops, or reports why it cannot.
LogicalResult rewriteReduction(linalg::LinalgOp op);

/// Gives `value`, which has a dimension for each loop of a reduction, the shape
/// of `like`, which those in `kept` index.
Value dropReducedLoops(ImplicitLocOpBuilder &b, Value value, AffineMap kept,
                       Value like);

/// The extent of each loop, a static one if any operand gives it.
SmallVector<OpFoldResult> buildLoopExtents(OpBuilder &builder,
                                           linalg::LinalgOp op);

/// Makes the loops index each result directly, if its map can be inverted. A
/// second op then puts the elements where that map had them.
void simplifyResultMaps(linalg::GenericOp op);

/// A generic over the loops of a reduction, now all parallel, that yields
/// `term`.
Value buildTerms(OpBuilder &builder, linalg::LinalgOp op, Value term);

/// Replaces `inner`, in the body of `op`, by the element of `tensor` at `map`.
void replaceByInput(linalg::GenericOp op, Operation *inner, Value tensor,
                    AffineMap map);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_NORMALIZELINALG_H
