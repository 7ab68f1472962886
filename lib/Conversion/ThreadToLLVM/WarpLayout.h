// How the threads of a warp share a matrix, and how it gets to and from them.
//
// A thread holds the rows lane / 4 + 8 * i and the columns
// 2 * (lane % 4) + {0, 1} + 8 * j. Its share is those elements, row by row.
// Of a matrix with an element for each block, it holds the blocks of those.
#ifndef QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H
#define QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H

#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

namespace mlir::qgemm {

/// The layout repeats in squares of this extent, of which a thread has a pair.
constexpr int64_t kSquare = 8;
/// The distance between the rows, and the columns, of neighbouring lanes.
constexpr Extents kLaneSteps = {1, 2};
/// The distance between those lanes.
constexpr Extents kLaneStrides = {4, 1};

/// For each dimension of a vector, that of the matrix along which it runs. One
/// of extent 1 has none.
using Axes = SmallVector<std::optional<unsigned>, 2>;

struct WarpLayout {
  Extents shape;
  /// How much of a square an element stands for: 1, 2, 4 or 8. Along an axis
  /// with 8, each thread holds every index.
  Extents grain = {1, 1};

  /// The places of a thread's elements, relative to its first.
  SmallVector<Extents> getOffsets() const;
  VectorType getShareType(Type element) const;
  /// The axes of the matrix itself.
  Axes getAxes() const;
};

struct WarpShare {
  Value vector;
  WarpLayout layout;
};

/// The elements of a share, by their offsets.
using WarpElements = std::map<Extents, Value>;

WarpElements split(ImplicitLocOpBuilder &b, const WarpShare &share);
WarpShare join(ImplicitLocOpBuilder &b, const WarpElements &elements,
               const WarpLayout &layout);

/// The row and the column of this thread's first element.
std::array<Value, 2> buildCorner(ImplicitLocOpBuilder &b, Extents grain);

/// Whether values of `type` can move between threads.
bool canShuffle(Type type);

/// The `element` that the lane with the index `lane` has.
Value buildShuffle(ImplicitLocOpBuilder &b, Value element, Value lane);

Value buildLane(ImplicitLocOpBuilder &b);

/// Orders the memory accesses of the warp's threads.
void buildWarpBarrier(ImplicitLocOpBuilder &b);

/// Loads this thread's share of what `op` reads, repeated to fill `layout`.
Value readShare(ImplicitLocOpBuilder &b, vector::TransferReadOp op,
                const Axes &axes, const WarpLayout &layout);

/// Takes the share from a vector of which each thread has all.
Value pickShare(ImplicitLocOpBuilder &b, Value whole, const Axes &axes,
                const WarpLayout &layout);

/// Takes the share from that of another layout. It shuffles where they differ.
Value moveShare(ImplicitLocOpBuilder &b, const WarpShare &source,
                const Axes &axes, const WarpLayout &layout);

/// Gives each thread all of the matrix.
Value gatherMatrix(ImplicitLocOpBuilder &b, const WarpShare &share);

void writeShare(ImplicitLocOpBuilder &b, vector::TransferWriteOp op,
                const WarpShare &share);

/// The share of the transposed matrix, whose grain is 1.
Value transposeShare(ImplicitLocOpBuilder &b, Value share, Extents shape);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_THREADTOLLVM_WARPLAYOUT_H
