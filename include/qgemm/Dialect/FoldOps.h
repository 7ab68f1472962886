// Reductions by any combiner, and what they share with `qgemm.block_reduce`.
#ifndef QGEMM_DIALECT_FOLDOPS_H
#define QGEMM_DIALECT_FOLDOPS_H

#include "qgemm/Dialect/GraphOps.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/FoldOps.h.inc"

namespace mlir::qgemm {

/// On a linalg op: its body joins two partial results as well as a result and
/// an element of each input.
constexpr StringLiteral kAssociativeAttr = "qgemm.associative";
/// On a product: the longest row that the tiles of a cluster may share.
constexpr StringLiteral kHeldRowAttr = "qgemm.held_row";
/// On a reduction of a tile: it goes on over so many blocks of a cluster, which
/// are those of one row of tiles.
constexpr StringLiteral kAcrossClusterAttr = "qgemm.across_cluster";
/// The most blocks of a cluster that every chip allows.
constexpr int64_t kMaxClusterBlocks = 8;

/// A `block_reduce` or a `block_fold`, or null. All operands are sources.
class Reduction {
public:
  /// Null for any other op.
  explicit Reduction(Operation *op = nullptr)
      : op(isa_and_present<BlockReduceOp, BlockFoldOp>(op) ? op : nullptr) {}

  explicit operator bool() const { return op != nullptr; }
  Operation *operator->() const { return op; }
  Operation *get() const { return op; }

  ArrayRef<int64_t> getBlock() const;
  void setBlock(ArrayRef<int64_t> block) const;
  /// All sources have this shape.
  ShapedType getSourceType() const {
    return cast<ShapedType>(op->getOperand(0).getType());
  }
  TypedAttr getIdentity(unsigned number) const;
  bool isOrdered() const;
  /// Whether the order of its terms changes the bits of a result.
  bool rounds() const;

  /// The same reduction of other sources.
  Reduction rebuild(OpBuilder &builder, ValueRange sources,
                    ArrayRef<int64_t> block) const;
  /// Joins scalars, or tensors of one shape.
  SmallVector<Value> combine(OpBuilder &builder, ValueRange earlier,
                             ValueRange later) const;

private:
  Operation *op;
};

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_FOLDOPS_H
