// Symbolic shapes: every extent of a function as an expression of its sizes.
#ifndef QGEMM_ANALYSIS_SHAPES_H
#define QGEMM_ANALYSIS_SHAPES_H

#include "qgemm/Analysis/Functions.h"

#include "mlir/IR/AffineExpr.h"

#include <map>

namespace mlir::qgemm {

using Shape = SmallVector<AffineExpr, 2>;

/// The result of an index op, given its operands by `lookup`. Null if one of
/// them is, or if the op is not affine.
AffineExpr evaluateIndexArithmetic(Operation *op,
                                   function_ref<AffineExpr(Value)> lookup);

class Shapes {
public:
  /// A dynamic extent of an argument that no other extent determines. Size `n`
  /// is the affine symbol `n`.
  struct Size {
    unsigned argument;
    unsigned dim;
  };

  /// Where a slice starts, if that is data: at `value`, which is a multiple of
  /// `unit` and must not exceed `most`. These symbols follow those of the
  /// sizes, and count units.
  struct DataOffset {
    Value value;
    int64_t unit;
    AffineExpr most;
  };

  /// Reports an error where extents contradict each other, or where an access
  /// might leave its tensor. Extents show the function's `kMultiplesAttr`.
  static FailureOr<Shapes> infer(func::FuncOp function,
                                 bool assumesMultiples = true);

  ArrayRef<Size> getSizes() const { return sizes; }
  ArrayRef<DataOffset> getDataOffsets() const { return offsets; }
  /// The numbers of those that a slice or an extract has.
  SmallVector<unsigned, 1> getDataOffsets(Operation *view) const;
  /// The `offset` of such an op in its dimension `dim`.
  AffineExpr getOffset(Operation *view, unsigned dim,
                       OpFoldResult offset) const;
  /// What slices leave of their tensors, where only a call can tell that it is
  /// not negative.
  ArrayRef<AffineExpr> getBounds() const { return bounds; }
  /// Empty for a scalar.
  Shape getShape(Value value) const { return shapes.lookup(value); }
  /// The shape as a matrix: all leading extents multiplied, and the last.
  Shape getMatrixShape(Value value) const;
  /// The value of an index that only depends on the sizes, else null.
  AffineExpr getIndexValue(Value value) const { return indices.lookup(value); }
  /// The alignment that a buffer for `value` gets. Dropping whole rows from a
  /// buffer with a dynamic row count keeps it.
  int64_t getAlignment(Value value) const;

private:
  class Solver;
  static FailureOr<Shapes> solve(func::FuncOp function,
                                 ArrayRef<int64_t> multiples);

  SmallVector<Size> sizes;
  SmallVector<DataOffset, 0> offsets;
  std::map<std::pair<Operation *, unsigned>, unsigned> offsetNumbers;
  SmallVector<AffineExpr, 0> bounds;
  DenseMap<Value, Shape> shapes;
  DenseMap<Value, AffineExpr> indices;
};

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_SHAPES_H
