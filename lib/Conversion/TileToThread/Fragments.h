// One thread's share of a tile: a vector with an element per register of the
// tile's layout.
#ifndef QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H
#define QGEMM_LIB_CONVERSION_TILETOTHREAD_FRAGMENTS_H

#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Emission/Threads.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::qgemm {

/// For each register of `fine`, the register of its block in the coarse layout.
SmallVector<int64_t> mapToBlocks(LayoutAttr fine, Extents block);

/// What another lane has for `word`. Only the five low bits of `lane` count.
Value readLane(ImplicitLocOpBuilder &b, Value word, Value lane,
               NVVM::ShflKind kind = NVVM::ShflKind::idx);

/// A thread that is `distance` after another, perhaps in a block of the
/// cluster.
struct Partner {
  int64_t distance = 0;
  std::optional<int64_t> block = std::nullopt;
};

/// For each `width` of `words`, gives `take` those of one partner of thread
/// `first` after another.
void readOtherThreads(ImplicitLocOpBuilder &b, ArrayRef<Value> words,
                      size_t width, Value first, ArrayRef<Partner> partners,
                      function_ref<void(ArrayRef<Value>)> take);

/// Other roles take no part once they have ended: the barrier only counts
/// threads that live.
void synchronizeCluster(ImplicitLocOpBuilder &b);

/// Accesses find the pointer behind a cast.
void allocateLocal(LocalBufferOp op);
/// Moves its body, which has no tiles left, to where its warps run it.
void inlinePrologue(ImplicitLocOpBuilder &b, PrologueOp op);
/// Before the warps take their roles, it is for all of them.
void buildBarrier(ImplicitLocOpBuilder &b, qgemm::BarrierOp op);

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

/// Where a reduction leaves a thread many results, each is in only one of the
/// lanes that hold it. They stay so for the elementwise ops that follow.
class DealtResults {
public:
  /// Stands for the fragment of which each lane has `share`.
  Value standIn(ImplicitLocOpBuilder &b, Value share, ArrayRef<int64_t> bits);
  /// The same for the result of `op`; null if it needs whole fragments.
  Value compute(ImplicitLocOpBuilder &b, Operation *op);
  /// A lane's own part of `fragment`, and its layout. For others, those two.
  std::pair<Value, LayoutAttr> getShare(Value fragment,
                                        LayoutAttr layout) const;
  /// Replaces those that are still used.
  void collect();

private:
  llvm::MapVector<Operation *, SmallVector<int64_t>> standIns;
};

/// Reduces the operands of a `block_reduce` or a `block_fold`.
SmallVector<Value> reduceFragments(ImplicitLocOpBuilder &b, Operation *op,
                                   LayoutAttr fine, Extents block,
                                   DealtResults &shares);

/// `qgemm.exchange`.
Value exchangeFragments(ImplicitLocOpBuilder &b, ValueRange fragments,
                        LayoutAttr layout, ArrayRef<int64_t> columns);

/// Changes the element type, keeping the low bits or adding zero bits.
Value resizeElements(ImplicitLocOpBuilder &b, Value vector, Type element);

/// Copies a small table to shared memory, with a bank for each entry. Loads
/// from there have twice the rate of shuffles.
Value shareTable(ImplicitLocOpBuilder &b, Value table, int64_t count);
/// `qgemm.lookup` in such a copy.
Value lookUpFragment(ImplicitLocOpBuilder &b, Value shared, Value indices,
                     Type element);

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
                LayoutAttr layout, const Offsets &offsets,
                bool isTransposed = false);
/// Where memory keeps the rows of a column together, lanes trade narrow
/// elements until each can store a vector. False if that does not apply.
bool buildTransposedStore(ImplicitLocOpBuilder &b, StoreOp op, Value fragment,
                          LayoutAttr layout);
void buildElementCopies(ImplicitLocOpBuilder &b, CopyElementsOp op);
/// For a ring that the computing warps fill.
LogicalResult buildCopies(ImplicitLocOpBuilder &b, CopyOp op);
/// For rows of a sorted group, which no tensor map describes.
LogicalResult buildSortedCopies(ImplicitLocOpBuilder &b, CopyOp op);
void buildPrefetches(ImplicitLocOpBuilder &b, PrefetchRowsOp op);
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
