#include "PartialSums.h"

#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Launch.h"

#include "qgemm/Dialect/FoldOps.h"

#include <numeric>

namespace mlir::qgemm {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Elements that one block reduces in a stage, and the columns that it keeps
/// when it reduces rows as well.
constexpr int64_t kStageElements = 8192;
constexpr int64_t kStageColumns = 512;

/// A dynamic extent never provably fits a tile. After this many stages so
/// little is left that a loop takes it.
constexpr int kMaxDynamicStages = 2;

bool spans(int64_t size, int64_t extent) {
  // No elements make no block, unless it spans the dimension.
  return size == kWholeDimension || (extent > 0 && size >= extent);
}

/// The largest power of two up to `limit` that can be reduced ahead of `size`.
int64_t getStageExtent(int64_t size, int64_t extent, int64_t limit) {
  if (!spans(size, extent))
    return std::gcd(size, limit);
  if (ShapedType::isDynamic(extent))
    return limit;
  return std::min<int64_t>(llvm::bit_ceil<uint64_t>(extent), limit);
}

bool fitsTile(ArrayRef<int64_t> block, ArrayRef<int64_t> shape) {
  int64_t room = kMaxMergedElements;
  Extents merged = {1, 1};
  for (auto [size, extent] : llvm::zip(block, shape)) {
    int64_t stage = getStageExtent(size, extent, room);
    if (spans(size, extent) ? ShapedType::isDynamic(extent) || stage < extent
                            : stage != size)
      return false;
    room /= stage;
    merged = {merged[0] * merged[1], stage};
  }
  return shape.empty() || canMergeInTile(merged, shape.back());
}

Extents chooseStage(Extents block, ArrayRef<int64_t> shape, bool afterProduct) {
  int64_t widest = afterProduct    ? kMaxMergedExtentAfterProduct
                   : block[0] == 1 ? kStageElements
                                   : kStageColumns;
  int64_t columns = getStageExtent(block[1], shape[1], widest);
  int64_t kept = getStageExtent(kWholeDimension, shape[1], kCoalescedColumns);
  int64_t tallest = afterProduct ? kMaxMergedExtentAfterProduct
                                 : kStageElements / std::max(columns, kept);
  return {getStageExtent(block[0], shape[0], tallest), columns};
}

/// Puts stages in front of a reduction of a matrix until it fits a tile.
void splitMatrix(Reduction op, bool afterProduct) {
  OpBuilder builder(op.get());
  constexpr int64_t kWideColumns = 1024;
  bool isWide = op.getSourceType().getDimSize(1) >= kWideColumns;
  for (int stages = 0;; ++stages) {
    ArrayRef<int64_t> shape = op.getSourceType().getShape();
    Extents block = {op.getBlock()[0], op.getBlock()[1]};
    bool takesProduct = afterProduct && stages == 0;
    // A loop over a product's rows of tiles is short beside that product.
    if (afterProduct && stages == 1 && isWide && block[0] == kWholeDimension &&
        ShapedType::isDynamic(shape[0])) {
      if (block[1] == 1)
        return;
      op->setOperands(
          op.rebuild(builder, op->getOperands(), {kWholeDimension, 1})
              ->getResults());
      op.setBlock({1, block[1]});
      continue;
    }
    Extents stage = chooseStage(block, shape, takesProduct);
    if ((fitsTile(block, shape) && !takesProduct) || stage == Extents{1, 1} ||
        (stages >= kMaxDynamicStages && ShapedType::isDynamicShape(shape)))
      return;
    for (unsigned dim : {0, 1})
      if (block[dim] != 1)
        block[dim] = spans(block[dim], shape[dim]) ? kWholeDimension
                                                   : block[dim] / stage[dim];
    op->setOperands(
        op.rebuild(builder, op->getOperands(), stage)->getResults());
    op.setBlock(block);
  }
}

/// Restates a reduction of another rank on a matrix, whose rows are the
/// dimensions before `split`. Null if it has no such form.
Reduction flatten(Reduction op, int64_t split) {
  ArrayRef<int64_t> block = op.getBlock(), leading = block.take_front(split),
                    trailing = block.drop_front(split);
  int64_t rows = leading.empty() ? 1 : leading.front();
  if (rows > 1 || !llvm::all_equal(leading) || !llvm::all_equal(trailing) ||
      (trailing.size() > 1 && trailing.front() > 1))
    return Reduction();
  ImplicitLocOpBuilder b(op->getLoc(), op.get());
  auto rank = static_cast<int64_t>(block.size());
  SmallVector<ReassociationIndices> groups = {{0, 1}};
  if (!leading.empty())
    groups = {llvm::to_vector<2>(llvm::seq(split)),
              llvm::to_vector<2>(llvm::seq(split, rank))};
  auto toMatrix = [&](Value source) -> Value {
    auto type = cast<ShapedType>(source.getType());
    if (!leading.empty())
      return tensor::CollapseShapeOp::create(b, source, groups);
    return tensor::ExpandShapeOp::create(
        b, type.clone({1, type.getDimSize(0)}), source, groups,
        ArrayRef<OpFoldResult>{b.getIndexAttr(1),
                               tensor::getMixedSize(b, b.getLoc(), source, 0)});
  };
  Reduction flat =
      op.rebuild(b, llvm::map_to_vector(op->getOperands(), toMatrix),
                 {rows, block.back()});
  for (auto [source, old, matrix] :
       llvm::zip(op->getOperands(), op->getResults(), flat->getResults())) {
    auto type = cast<ShapedType>(source.getType());
    Value result;
    if (leading.empty()) {
      result = tensor::CollapseShapeOp::create(b, matrix, groups);
    } else {
      SmallVector<OpFoldResult> sizes(rank, b.getIndexAttr(1));
      for (auto [dim, size] : llvm::enumerate(sizes))
        if (block[dim] == 1)
          size = tensor::getMixedSize(b, b.getLoc(), source, dim);
      if (trailing.size() == 1)
        sizes.back() = tensor::getMixedSize(b, b.getLoc(), matrix, 1);
      result = tensor::ExpandShapeOp::create(
          b, type.clone(countBlocks(type.getShape(), block)), matrix, groups,
          sizes);
    }
    if (result.getType() != old.getType())
      result = tensor::CastOp::create(b, old.getType(), result);
    old.replaceAllUsesWith(result);
  }
  op->erase();
  return flat;
}

/// Restates a reduction over the rows or columns of a product that is reshaped
/// into heads. The product has `columns`.
void joinHeads(Reduction op, int64_t columns) {
  ArrayRef<int64_t> shape = op.getSourceType().getShape();
  auto split = static_cast<int64_t>(shape.size());
  int64_t joined = 1;
  while (split > 1 && joined < columns && shape[split - 1] > 0)
    joined *= shape[--split];
  SmallVector<int64_t> block(op.getBlock());
  for (auto [size, extent] : llvm::zip(block, shape))
    size = size != 1 && spans(size, extent) ? kWholeDimension : size;
  ArrayRef<int64_t> leading = ArrayRef(block).take_front(split),
                    trailing = ArrayRef(block).drop_front(split);
  bool spansRows = llvm::count(leading, kWholeDimension) == split;
  if (joined != columns || trailing.size() < 2 ||
      (!spansRows && trailing.front() != kWholeDimension))
    return;
  op.setBlock(block);
  if (flatten(op, split) || !spansRows || op.isOrdered())
    return;
  // What is left after the rows is small.
  std::fill(block.begin() + split, block.end(), 1);
  OpBuilder builder(op.get());
  Reduction rows = op.rebuild(builder, op->getOperands(), block);
  op->setOperands(rows->getResults());
  flatten(rows, split);
}

void joinHeads(func::FuncOp function) {
  DenseMap<Operation *, int64_t> widths;
  SmallVector<std::pair<Reduction, int64_t>> found;
  for (Operation &op : function.front()) {
    int64_t columns = 0;
    if (auto product = dyn_cast<ProductOp>(op))
      columns = product.getType().getShape().back();
    for (Value operand : op.getOperands())
      columns = columns ? columns : widths.lookup(operand.getDefiningOp());
    if (!Reduction(&op))
      widths[&op] = columns;
    else if (columns > 0)
      found.emplace_back(Reduction(&op), columns);
  }
  for (auto [op, columns] : found)
    joinHeads(op, columns);
}

LogicalResult splitReductions(func::FuncOp function) {
  joinHeads(function);
  SmallVector<Operation *> last = findLastReductions(function);
  if (!last.empty()) {
    if (failed(rescaleExponentials(function)))
      return failure();
    removeRedundantOps(function);
    last = findLastReductions(function);
  }
  DenseSet<Operation *> afterProduct;
  SmallVector<std::pair<Reduction, bool>> wide;
  for (Operation &op : function.front()) {
    bool follows = isa<ProductOp>(op) ||
                   llvm::any_of(op.getOperands(), [&](Value operand) {
                     return afterProduct.contains(operand.getDefiningOp());
                   });
    Reduction reduce(&op);
    if (reduce &&
        (llvm::is_contained(last, &op) ||
         !fitsTile(reduce.getBlock(), reduce.getSourceType().getShape())))
      wide.emplace_back(reduce, follows);
    else if (follows)
      afterProduct.insert(&op);
  }
  for (auto [reduce, follows] : wide)
    if (Reduction flat =
            reduce.getBlock().size() == 2
                ? reduce
                : flatten(reduce, int64_t(reduce.getBlock().size()) - 1))
      splitMatrix(flat, follows);
  if (!last.empty())
    removeRedundantOps(function);
  return success();
}

struct SplitReductions : qgemm::impl::SplitReductionsPassBase<SplitReductions> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), splitReductions)))
      signalPassFailure();
  }
};

} // namespace
