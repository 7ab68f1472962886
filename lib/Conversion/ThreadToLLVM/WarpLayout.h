// How the threads of a warp share a matrix, and how it gets to and from them.
//
// A thread holds the rows lane / 4 + 8 * i and the columns
// 2 * (lane % 4) + {0, 1} + 8 * j. Its share is those elements, row by row.
#ifndef QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H
#define QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H

#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qgemm {

/// The layout repeats in squares of this extent, of which a thread has a pair.
constexpr int64_t kSquare = 8;

/// For each dimension of a vector, that of the matrix along which it runs. One
/// of extent 1 has none.
using Axes = SmallVector<std::optional<unsigned>, 2>;

VectorType getShareType(Extents shape, Type element);

/// Orders the memory accesses of the warp's threads.
void buildWarpBarrier(ImplicitLocOpBuilder &b);

/// Loads this thread's share of what `op` reads, repeated to fill `shape`.
Value readShare(ImplicitLocOpBuilder &b, vector::TransferReadOp op,
                const Axes &axes, Extents shape);

/// Takes the share from a vector of which each thread has all.
Value pickShare(ImplicitLocOpBuilder &b, Value whole, const Axes &axes,
                Extents shape);

void writeShare(ImplicitLocOpBuilder &b, vector::TransferWriteOp op,
                Value share, Extents shape);

/// The share of the transposed matrix. Elements have at most 32 bits.
Value transposeShare(ImplicitLocOpBuilder &b, Value share, Extents shape);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H
