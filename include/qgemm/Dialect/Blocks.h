// Block shapes: one extent per dimension, written `[1, 16]` or `[1, all]`.
#ifndef QGEMM_DIALECT_BLOCKS_H
#define QGEMM_DIALECT_BLOCKS_H

#include "mlir/IR/OpImplementation.h"

namespace mlir::qgemm {

/// The block extent `all`, which spans its dimension.
constexpr int64_t kWholeDimension = 0;

/// No dimension or block is longer, so tile coordinates fit 32 bits.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 20);

/// Blocks per dimension. The last block may be partial, `all` gives 1, and
/// other dynamic extents stay dynamic.
SmallVector<int64_t> countBlocks(ArrayRef<int64_t> shape,
                                 ArrayRef<int64_t> block);

/// Checks that `block` has one extent in range for each of `rank` dimensions.
LogicalResult verifyBlock(function_ref<InFlightDiagnostic()> emitError,
                          ArrayRef<int64_t> block, size_t rank);

/// A thread has fewer registers than a 32nd of this, and vectors are unrolled.
constexpr int64_t kMaxVectorElements = 16384;

/// Checks that `op` has only tensors, or else only vectors that a kernel can
/// hold, and then that it is in a `gpu.module`.
LogicalResult verifyTensorsOrVectors(Operation *op);

ParseResult parseBlockShape(AsmParser &parser, SmallVectorImpl<int64_t> &block);
void printBlockShape(AsmPrinter &printer, ArrayRef<int64_t> block);

/// Spells a shape for diagnostics, such as `?x128`.
std::string formatShape(ArrayRef<int64_t> shape);

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_BLOCKS_H
