#include "PartialSums.h"

#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Launch.h"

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
void splitMatrix(BlockReduceOp op, bool afterProduct) {
  OpBuilder builder(op);
  for (int stages = 0;; ++stages) {
    ArrayRef<int64_t> shape = op.getSource().getType().getShape();
    Extents block = {op.getBlock()[0], op.getBlock()[1]};
    bool takesProduct = afterProduct && stages == 0;
    Extents stage = chooseStage(block, shape, takesProduct);
    if ((fitsTile(block, shape) && !takesProduct) || stage == Extents{1, 1} ||
        (stages >= kMaxDynamicStages && ShapedType::isDynamicShape(shape)))
      return;
    for (unsigned dim : {0, 1})
      block[dim] = spans(block[dim], shape[dim]) ? kWholeDimension
                                                 : block[dim] / stage[dim];
    op.getSourceMutable().set(BlockReduceOp::create(
        builder, op.getLoc(), op.getCombiner(), op.getSource(), stage));
    op.setBlock(block);
  }
}

/// Restates a reduction of another rank on a matrix. Null if it has no such
/// form.
BlockReduceOp flatten(BlockReduceOp op) {
  ArrayRef<int64_t> block = op.getBlock(), leading = block.drop_back();
  int64_t rows = leading.empty() ? 1 : leading.front();
  if (rows > 1 || !llvm::all_equal(leading))
    return {};
  OpBuilder builder(op);
  Location loc = op.getLoc();
  ShapedType type = op.getSource().getType();
  auto last = static_cast<int64_t>(leading.size());
  SmallVector<ReassociationIndices> groups = {{0, 1}};
  Value matrix;
  if (leading.empty()) {
    matrix = tensor::ExpandShapeOp::create(
        builder, loc, type.clone({1, type.getDimSize(0)}), op.getSource(),
        groups,
        ArrayRef<OpFoldResult>{
            builder.getIndexAttr(1),
            tensor::getMixedSize(builder, loc, op.getSource(), 0)});
  } else {
    groups = {llvm::to_vector<2>(llvm::seq<int64_t>(last)), {last}};
    matrix =
        tensor::CollapseShapeOp::create(builder, loc, op.getSource(), groups);
  }
  auto flat = BlockReduceOp::create(builder, loc, op.getCombiner(), matrix,
                                    {rows, block.back()});
  Value result;
  if (leading.empty()) {
    result = tensor::CollapseShapeOp::create(builder, loc, flat, groups);
  } else {
    SmallVector<OpFoldResult> sizes(last, builder.getIndexAttr(1));
    if (rows == 1)
      sizes = tensor::getMixedSizes(builder, loc, op.getSource());
    sizes.resize(last);
    sizes.push_back(tensor::getMixedSize(builder, loc, flat, 1));
    result = tensor::ExpandShapeOp::create(
        builder, loc, type.clone(countBlocks(type.getShape(), block)), flat,
        groups, sizes);
  }
  if (result.getType() != op.getType())
    result = tensor::CastOp::create(builder, loc, op.getType(), result);
  op.replaceAllUsesWith(result);
  op.erase();
  return flat;
}

LogicalResult splitReductions(func::FuncOp function) {
  SmallVector<BlockReduceOp> last = findLastReductions(function);
  if (!last.empty()) {
    if (failed(rescaleExponentials(function)))
      return failure();
    removeRedundantOps(function);
    last = findLastReductions(function);
  }
  DenseSet<Operation *> afterProduct;
  SmallVector<std::pair<BlockReduceOp, bool>> wide;
  for (Operation &op : function.front()) {
    bool follows = isa<ProductOp>(op) ||
                   llvm::any_of(op.getOperands(), [&](Value operand) {
                     return afterProduct.contains(operand.getDefiningOp());
                   });
    auto reduce = dyn_cast<BlockReduceOp>(op);
    if (reduce &&
        (llvm::is_contained(last, reduce) ||
         !fitsTile(reduce.getBlock(), reduce.getSource().getType().getShape())))
      wide.emplace_back(reduce, follows);
    else if (follows)
      afterProduct.insert(&op);
  }
  for (auto [reduce, follows] : wide)
    if (BlockReduceOp flat =
            reduce.getBlock().size() == 2 ? reduce : flatten(reduce))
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
