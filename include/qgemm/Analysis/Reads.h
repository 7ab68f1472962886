// The tiling rules: which elements of its operands an op reads. A launch has a
// two-dimensional domain, and every tensor in it is read at an affine function
// of the domain's row and column.
#ifndef QGEMM_ANALYSIS_READS_H
#define QGEMM_ANALYSIS_READS_H

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Dialect/GraphOps.h"

namespace mlir::linalg {
class LinalgOp;
} // namespace mlir::linalg

namespace mlir::qgemm {

/// A value, and the element of it that each point of the domain needs. The
/// map's symbols are the function's sizes and data offsets, then those of a
/// group if the launch has groups, then the counters of enclosing loops.
using Read = std::pair<Value, AffineMap>;

/// How the tile of a value comes about.
enum class Rule : uint8_t {
  Unsupported,
  /// From nothing: a constant or a size.
  Source,
  /// It is a tile of its operand, at other indices.
  View,
  Elementwise,
  Linalg,
  Unpack,
  /// `block_reduce` and `pack`: neighbours in a tile merge into one element.
  Merge,
  Product,
  /// `pack` with an order, which only a store can do.
  Reorder,
  PerGroup,
  /// Its indices are a tile, and its source is in memory.
  Take,
  /// A take whose source is a small table, which a warp holds.
  Lookup,
  /// Like `Reorder`, only a store can do it.
  Scatter,
};

/// Divides a launch's rows. A point's row then counts from its group's first.
struct Groups {
  Value entries;
  GroupingAttr grouping;
  /// Only a batch's may be dynamic.
  int64_t count = 0;
  /// The rows of each group if all are known to be full, so that no launch
  /// reads `entries`. Null if not.
  AffineExpr batchRows = {};

  /// Those of the op that defines `value`; null if it has none.
  static Groups of(Value value);
  /// If the groups are masked and have all of the `rows`, as a batch is
  /// written, the values that make up their counts. Otherwise none.
  SmallVector<Value> findFullCounts(const Shapes &shapes,
                                    AffineExpr rows) const;
  /// The rows of each group, given such counts.
  static AffineExpr getRowsOf(ArrayRef<Value> counts, const Shapes &shapes);
  explicit operator bool() const { return bool(entries); }
  bool operator==(const Groups &other) const {
    return entries == other.entries && grouping == other.grouping &&
           count == other.count;
  }
};

/// A merge that stays inside tiles.
struct LocalMerge {
  Read source;
  /// The points of the domain that one source and one result element cover.
  Extents sourceStep, resultStep;
};

/// Where each point of a take or a scatter lies in a buffer of `count` slices:
/// at `offset` plus `stride` times its index.
struct Indexing {
  Read indices;
  AffineExpr offset, stride, count;
};

/// One side of a product, as the copy engine is to read it.
struct Window {
  Value buffer;
  /// Where a row and a column lie, and how many there are of each.
  AffineExpr offset, rows, columns;
  /// Whether K is the rows, and not the columns.
  bool isTransposed;
  /// The values on the way from the buffer to the product.
  SmallVector<Value> views;
};

class ReadRules {
public:
  ReadRules(const Shapes &shapes, ArrayRef<AffineExpr> domain,
            const Groups &groups = {})
      : shapes(shapes), domain(domain), isGrouped(groups),
        batchRows(groups.batchRows) {}

  /// The symbols outside any loop.
  unsigned countSymbols() const;
  /// The row that a point stands for, and the extents of the points.
  AffineExpr getRow() const;
  Shape getLimits() const;

  static Rule classify(Value value, const Shapes &shapes);

  /// The block of a merge on its source as a matrix, if that is a power of two.
  static std::optional<Extents> getMatrixBlock(Operation *merge,
                                               const Shapes &shapes);

  Read makeRead(Value value, ArrayRef<AffineExpr> index,
                unsigned loops = 0) const;

  /// Reads `value` as a matrix of which one element covers `step` points.
  Read readMatrix(Value value, Extents step) const;

  /// The offset in a row-major buffer at which `read` finds its elements.
  AffineExpr getOffset(Read read) const;

  /// For the rules from `Source` to `Unpack`. A linalg op lists the operands
  /// that its body uses, then the scalars that it captures.
  SmallVector<Read> getOperandReads(Read read) const;

  /// The value of each loop of a linalg op when `read` takes its result.
  static AffineMap getLoopIndices(linalg::LinalgOp op, Read read);

  /// `slices` reads the result of a take, or the source of a scatter.
  Indexing getIndexing(Operation *op, Read slices) const;

  std::optional<LocalMerge> getLocalMerge(Read read) const;

  /// The source element of a `block_reduce` that is taken one element at a
  /// time, with a loop per dimension. It may lie past a partial last block.
  SmallVector<AffineExpr> getSerialIndex(Read read) const;
  Read getSerialRead(Read read) const;

  /// Reads `operand`, which belongs to side 0 (lhs) or 1 (rhs) of a product, at
  /// the column that the product's loop has reached.
  Read getStepRead(Read product, Value operand, unsigned side) const;

  /// Reads `operand`, one element of which covers `step` of K, over a domain of
  /// the rows of the product's `side` and K.
  Read getOperandRead(Read product, Value operand, unsigned side,
                      int64_t step = 1) const;

  /// Follows one side of a product, which has `rows`, through the ops that keep
  /// its bits, until `isMemory` holds or there are none.
  Window getWindow(Read product, unsigned side, AffineExpr rows,
                   function_ref<bool(Value)> isMemory) const;

  /// `expr` in the first group.
  AffineExpr withoutStart(AffineExpr expr) const;

private:
  enum class GroupSymbol : uint8_t { Start, Count, Number };

  AffineExpr getSymbol(GroupSymbol symbol) const;
  /// The index of an operand of `product`, without K.
  SmallVector<AffineExpr> getSideIndex(Read product, unsigned side) const;
  SmallVector<AffineExpr> getViewIndex(Operation *view,
                                       ArrayRef<AffineExpr> index) const;

  const Shapes &shapes;
  Shape domain;
  bool isGrouped;
  AffineExpr batchRows;
};

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_READS_H
