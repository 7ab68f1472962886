// Runs ops on one range of a tile's rows or columns after another.
#ifndef QGEMM_LIB_TRANSFORMS_TILE_STRIPS_H
#define QGEMM_LIB_TRANSFORMS_TILE_STRIPS_H

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// An op whose elements span strips, such as a wide reduction, stays whole and
/// comes first, with all that it needs.
class Strips {
public:
  /// `ops` follow each other, and work on a tile of `extent` along `dim`.
  Strips(ArrayRef<Operation *> ops, unsigned dim, int64_t extent,
         int64_t count);

  int64_t size() const { return count; }
  bool cuts(Operation *op) const { return cut.contains(op); }

  /// Replaces the ops.
  void emit();

private:
  /// An op, and the number of a strip.
  using Piece = std::pair<Operation *, int64_t>;

  /// Null unless every thread has an equal share of each strip.
  RankedTensorType getStripType(Value tile) const;
  bool canCut(Operation *op) const;
  /// The operands of a piece, each with the strip of it that is read.
  SmallVector<std::pair<Value, int64_t>> listSources(Piece piece) const;
  /// The source columns of a piece that is an exchange of columns; else none.
  ArrayRef<int64_t> getMovedColumns(Piece piece) const;
  /// Strips that exchange their elements follow each other.
  SmallVector<int64_t> chooseOrder() const;
  void build(Piece root);
  Operation *copy(Piece piece);
  Value getStrip(Value value, int64_t strip);

  ArrayRef<Operation *> ops;
  OpBuilder builder;
  unsigned dim;
  int64_t count, width;
  DenseSet<Operation *> cut;
  DenseMap<Piece, Operation *> copies;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_TILE_STRIPS_H
