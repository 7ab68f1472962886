// One thread's share of a tile: a vector with an element per register of the
// tile's layout.
#ifndef QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H
#define QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H

#include "qgemm/Emission/Threads.h"

namespace mlir::qgemm {

/// Gives each register of `fine` the element of its block.
Value broadcastFragment(ImplicitLocOpBuilder &b, Value coarse, LayoutAttr fine,
                        Extents block);

/// The registers of a slice that starts at `offset`. Null if the slice takes
/// elements from other threads.
Value sliceFragment(ImplicitLocOpBuilder &b, Value whole, LayoutAttr from,
                    LayoutAttr to, ArrayRef<int64_t> offset);

/// Combines the 32-bit elements of each block, in registers, then across lanes,
/// then across the role's warps. Every holder gets the same result.
Value reduceFragment(ImplicitLocOpBuilder &b, Value fragment, LayoutAttr fine,
                     Extents block, function_ref<Value(Value, Value)> combine);

/// `qgemm.exchange`. Null if the layout does not keep those bits apart.
Value exchangeFragment(ImplicitLocOpBuilder &b, Value fragment,
                       LayoutAttr layout, int64_t clear, int64_t flip);

/// `qgemm.lookup`.
Value lookUpFragment(ImplicitLocOpBuilder &b, Value table, int64_t count,
                     Value indices);

/// `qgemm.pack` and `qgemm.unpack`; `plain` is the layout of the elements.
Value packFragment(ImplicitLocOpBuilder &b, Value elements, LayoutAttr plain,
                   VectorType words);
Value unpackFragment(ImplicitLocOpBuilder &b, Value words, LayoutAttr plain,
                     VectorType elements);

/// The `offsets` of a load or a store, for each register that it accesses.
struct Offsets {
  /// Fails if a thread lacks the offsets of its registers.
  static FailureOr<Offsets> create(ImplicitLocOpBuilder &b, Value fragment,
                                   LayoutAttr own, LayoutAttr accessed,
                                   int64_t multiple);

  explicit operator bool() const { return !values.empty(); }
  Value buildIsValid(ImplicitLocOpBuilder &b, size_t reg) const;
  /// `address` if the register's offset is valid, else that of zeros.
  Value buildSource(ImplicitLocOpBuilder &b, size_t reg, Value address) const;

  SmallVector<Value> values;
  /// The most columns that one access can take.
  int64_t run = kVectorBytes;
};

void buildReport(ImplicitLocOpBuilder &b, ReportOp op, Value fragment);

Value buildLoad(ImplicitLocOpBuilder &b, LoadOp op, LayoutAttr layout,
                VectorType type, const Offsets &offsets);
void buildStore(ImplicitLocOpBuilder &b, StoreOp op, Value fragment,
                LayoutAttr layout, const Offsets &offsets);
void buildElementCopies(ImplicitLocOpBuilder &b, CopyElementsOp op);
/// For a ring that the computing warps fill.
LogicalResult buildCopies(ImplicitLocOpBuilder &b, CopyOp op);
Value buildRead(ImplicitLocOpBuilder &b, ReadOp op, LayoutAttr layout,
                VectorType type);
Value buildIndices(ImplicitLocOpBuilder &b, IndexOp op, LayoutAttr layout,
                   VectorType type);

/// Null if the layout does not keep the bits of a row's number apart.
Value buildGather(ImplicitLocOpBuilder &b, GatherOp op, LayoutAttr layout,
                  VectorType type);

/// `SharedType::locate`, for a row and a byte that are i32.
Value buildSwizzledOffset(ImplicitLocOpBuilder &b, SharedType tile, Value row,
                          Value byte);

/// A shared tile that is in the other of two places each time that this runs.
Value buildNextPlace(ImplicitLocOpBuilder &b, SharedType tile);

/// Fails if the layout does not keep the bits of a coordinate apart.
LogicalResult buildLocalStore(ImplicitLocOpBuilder &b, Value target,
                              Value fragment, LayoutAttr layout);

/// For vectors whose lengths are multiples of 4. Returns the combined ones, and
/// moves `b` to where only their owner runs.
SmallVector<Value> buildCombination(ImplicitLocOpBuilder &b, CombineOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H
