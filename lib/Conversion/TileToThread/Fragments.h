// One thread's share of a tile: a vector with an element per register of the
// tile's layout.
#ifndef QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H
#define QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Target/Chip.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// The coordinate along `dim` of a thread's first register, from its number.
AffineExpr getThreadOffset(LayoutAttr layout, unsigned dim);

/// That coordinate for this thread, as an i32.
Value buildThreadOffset(ImplicitLocOpBuilder &b, LayoutAttr layout,
                        unsigned dim);

/// A barrier for the `warps` that compute.
void synchronizeComputing(ImplicitLocOpBuilder &b, int64_t warps);

/// Gives each register of `fine` the element of its block.
Value broadcastFragment(ImplicitLocOpBuilder &b, Value coarse, LayoutAttr fine,
                        Extents block);

/// The registers of a slice that starts at `offset`. Null if the slice takes
/// elements from other threads.
Value sliceFragment(ImplicitLocOpBuilder &b, Value whole, LayoutAttr from,
                    LayoutAttr to, ArrayRef<int64_t> offset);

/// Combines the 32-bit elements of each block, in registers, then across lanes,
/// then across the `warps` that compute. Every holder gets the same result.
Value reduceFragment(ImplicitLocOpBuilder &b, Value fragment, LayoutAttr fine,
                     Extents block, int64_t warps,
                     function_ref<Value(Value, Value)> combine);

/// `qgemm.pack` and `qgemm.unpack`; `plain` is the layout of the elements.
Value packFragment(ImplicitLocOpBuilder &b, Value elements, LayoutAttr plain,
                   VectorType words, int64_t warps);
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
                VectorType type, ScheduleAttr schedule, const Offsets &offsets);
void buildStore(ImplicitLocOpBuilder &b, StoreOp op, Value fragment,
                LayoutAttr layout, ScheduleAttr schedule,
                const Offsets &offsets);
void buildElementCopies(ImplicitLocOpBuilder &b, CopyElementsOp op,
                        ScheduleAttr schedule);
/// For a ring that the computing warps fill.
LogicalResult buildCopies(ImplicitLocOpBuilder &b, CopyOp op,
                          ScheduleAttr schedule);
Value buildRead(ImplicitLocOpBuilder &b, ReadOp op, LayoutAttr layout,
                VectorType type);
Value buildIndices(ImplicitLocOpBuilder &b, IndexOp op, LayoutAttr layout,
                   VectorType type);

/// Null if the layout does not keep the bits of a row's number apart.
Value buildGather(ImplicitLocOpBuilder &b, GatherOp op, LayoutAttr layout,
                  VectorType type, ScheduleAttr schedule);

/// The sums that `op` starts from: its accumulator, or zeros.
SmallVector<Value> getInitialSums(ImplicitLocOpBuilder &b, MmaOp op,
                                  VectorType type);

Value buildMmaSync(ImplicitLocOpBuilder &b, MmaOp op, LayoutAttr rhsLayout,
                   VectorType type, const Chip &chip);

/// The words of an MMA's scales, of which a row has one for each `block`.
SmallVector<Value> packScales(ImplicitLocOpBuilder &b, Value fragment,
                              int64_t block);

/// Adds a product to `sums`, which like the result are opaque fragments.
Value buildWmma(ImplicitLocOpBuilder &b, std::array<Value, 2> operands,
                std::array<LayoutAttr, 2> layouts, Value sums, int64_t warps);

/// Brings such fragments into `layout`, through shared memory.
Value revealFragments(ImplicitLocOpBuilder &b, Value sums, LayoutAttr layout,
                      int64_t warps);

/// Moves the loads that feed such MMAs in `loop` to where they are needed. With
/// many rows registers are short, and the arithmetic moves too.
void sinkSharedLoads(scf::ForOp loop, ScheduleAttr schedule);

Value buildDotProducts(ImplicitLocOpBuilder &b, MmaOp op, int64_t depth,
                       VectorType type);

/// For atoms whose 16 rows are columns of the tile, of which a thread holds
/// `columns`: the sums for one `pair` of those, in the instruction's order, and
/// the four words of their weights for one `step` along K.
SmallVector<Value *> getSwappedSums(MutableArrayRef<Value> sums,
                                    int64_t columns, int64_t pair);
SmallVector<Value> getSwappedWords(ArrayRef<Value> words, int64_t columns,
                                   int64_t pair, int64_t step);

/// `qgemm.sum_splits` on vectors whose lengths are multiples of 4.
SmallVector<Value> buildSumOfSplits(ImplicitLocOpBuilder &b, ValueRange sums,
                                    ScheduleAttr schedule);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H
