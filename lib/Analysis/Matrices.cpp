#include "Matrices.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Limits on the search.
static constexpr int64_t kMaxColumns = 1 << 20;
static constexpr size_t kMaxRank = 6, kMaxPermutedRank = 4;

static AffineExpr multiply(MLIRContext *context, ArrayRef<AffineExpr> extents) {
  AffineExpr product = getAffineConstantExpr(1, context);
  for (AffineExpr extent : extents)
    product = product * extent;
  return product;
}

Matrix Matrix::of(Value value, const Shape &shape, unsigned rowDims) {
  // As a digit of the columns, a single row would only obscure them.
  rowDims |= unsigned(!shape.empty() && shape[0] == 1);
  Matrix matrix = {value, shape, rowDims, 1, 0};
  int64_t width =
      getConstant(multiply(value.getContext(), matrix.getExtents(false)))
          .value_or(0);
  matrix.width = width <= kMaxColumns ? width : 0;
  return matrix;
}

AffineExpr Matrix::countRows() const {
  return multiply(value.getContext(), getExtents(true));
}

Shape Matrix::getExtents(bool ofRows) const {
  Shape extents;
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (countsRows(dim) == ofRows)
      extents.push_back(extent);
  return extents;
}

Read Matrix::read(const ReadRules &rules, AffineExpr column) const {
  if (isFlat)
    return rules.makeRead(value,
                          delinearize(rules.getRow() * width + column, shape));
  Shape rows = getExtents(true);
  Shape ordered = rows;
  for (auto [place, dim] : llvm::enumerate(order))
    ordered[place] = rows[dim];
  SmallVector<AffineExpr> digits =
      delinearize(rules.getRow().floorDiv(rowStep), ordered);
  std::array parts = {delinearize(column, getExtents(false)), digits};
  for (auto [place, dim] : llvm::enumerate(order))
    parts[1][dim] = digits[place];
  SmallVector<AffineExpr> index(shape.size());
  for (size_t dim = index.size(); dim-- > 0;)
    index[dim] = parts[countsRows(dim)].pop_back_val();
  return rules.makeRead(value, index);
}

static std::optional<Matrix> findFlat(Value value, AffineExpr rows,
                                      const Shape &shape) {
  AffineExpr share = divideExactly(multiply(value.getContext(), shape), rows);
  int64_t width = share ? getConstant(share).value_or(0) : 0;
  if (width < 1 || width > kMaxColumns)
    return std::nullopt;
  return Matrix{value,         shape,          /*rowDims=*/0,
                /*rowStep=*/1, width,
                /*order=*/{},  /*isFlat=*/true};
}

SmallVector<Matrix> qgemm::listMatrices(Value value, AffineExpr rows,
                                        const Shapes &shapes) {
  SmallVector<Matrix> found;
  Shape shape = shapes.getShape(value);
  for (unsigned dims = 0; shape.size() <= kMaxRank && dims < 1U << shape.size();
       ++dims) {
    Matrix matrix = Matrix::of(value, shape, dims);
    if (matrix.width == 0)
      continue;
    AffineExpr own = matrix.countRows();
    while (matrix.rowStep <= kMaxMergedExtentAfterProduct &&
           !areEqual(own, rows.ceilDiv(matrix.rowStep)))
      matrix.rowStep *= 2;
    if (matrix.rowStep > kMaxMergedExtentAfterProduct)
      continue;
    found.push_back(matrix);
    matrix.order = llvm::to_vector(llvm::seq(matrix.getExtents(true).size()));
    while (matrix.order.size() <= kMaxPermutedRank &&
           std::next_permutation(matrix.order.begin(), matrix.order.end()))
      found.push_back(matrix);
  }
  llvm::sort(found, [](const Matrix &a, const Matrix &b) {
    return std::tie(a.order, a.rowStep, a.rowDims) <
           std::tie(b.order, b.rowStep, b.rowDims);
  });
  if (std::optional<Matrix> plain = findRowMajor(value, rows, shapes);
      plain && plain->isFlat)
    found.push_back(*plain);
  return found;
}

std::optional<Matrix> qgemm::findRowMajor(Value value, AffineExpr rows,
                                          const Shapes &shapes) {
  Shape shape = shapes.getShape(value);
  for (size_t rank = 0; shape.size() <= kMaxRank && rank <= shape.size();
       ++rank) {
    Matrix matrix = Matrix::of(value, shape, (1U << rank) - 1);
    if (matrix.width > 0 && areEqual(matrix.countRows(), rows))
      return matrix;
  }
  return findFlat(value, rows, shape);
}
