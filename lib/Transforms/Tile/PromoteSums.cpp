#include "TileBuilder.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PROMOTESUMSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class Expansion {
public:
  explicit Expansion(AccumulateOp op)
      : op(op), atom(op.getAtom()), b(op.getLoc(), op),
        shape{op.getType().getDimSize(0), op.getType().getDimSize(1)},
        all(getAsTensor(op.getLhs().getType()).getDimSize(1)),
        group(int64_t(op.getPromote() ? op.getPromote() : op.getDepth())) {}

  Value build() {
    if (atom.isElementwise())
      return addElementwise();
    Value sum = op.getSum();
    auto end = int64_t(op.getFrom() + op.getDepth());
    for (auto from = int64_t(op.getFrom()); from < end; from += group)
      sum = addGroup(sum, from);
    return sum;
  }

private:
  Value addElementwise() {
    SmallVector<Value> terms =
        unifyTiles(b, {op.getLhs(), op.getRhs(), op.getSum()});
    if (op.getType().getElementType().isF32())
      return math::FmaOp::create(b, terms);
    return arith::AddIOp::create(
        b, arith::MulIOp::create(b, terms[0], terms[1]), terms[2]);
  }

  Value addGroup(Value sum, int64_t from) {
    Value lhs = slice(op.getLhs(), from);
    int64_t start = atom.readsShared(0) ? from : 0;
    if (!op.getPromote()) {
      SmallVector<Value> scales = {op.getLhsScales(), op.getRhsScales()};
      llvm::erase(scales, Value());
      return MmaOp::create(b, sum.getType(), atom, lhs,
                           slice(op.getRhs(), from), sum, start, scales);
    }
    Value rowScales = takeFactors(op.getLhsScales(), 0, from);
    Value rhs = slice(op.getRhs(), from);
    sum = addPartial(lhs, rhs, start,
                     {rowScales, takeFactors(op.getRhsScales(), 1, from)}, sum);
    if (!op.getRhsOffsets())
      return sum;
    // An offset multiplies the sum of a row, which is its product with ones.
    Value ones =
        buildSplatTile(b, b.getLoc(), b.getOneAttr(getElementTypeOrSelf(rhs)),
                       {shape[1], group});
    return addPartial(lhs, ones, start,
                      {rowScales, takeFactors(op.getRhsOffsets(), 1, from)},
                      sum);
  }

  /// An MMA finds its own columns of a tile in shared memory.
  Value slice(Value tile, int64_t from) {
    auto type = dyn_cast<RankedTensorType>(tile.getType());
    if (!type || group == all)
      return tile;
    auto indices = [&](ArrayRef<int64_t> values) {
      return getAsIndexOpFoldResult(b.getContext(), values);
    };
    return tensor::ExtractSliceOp::create(b, tile, indices({0, from}),
                                          indices({type.getDimSize(0), group}),
                                          indices({1, 1}));
  }

  Value takeFactors(Value factors, unsigned side, int64_t from) {
    if (!factors || (atom.readsShared(side) && group == all))
      return factors;
    auto type = cast<RankedTensorType>(factors.getType());
    Extents vector = {1, 1};
    vector[side] = type.getDimSize(0);
    return ColumnOp::create(b, type.clone(vector), factors,
                            from * type.getDimSize(1) / all);
  }

  /// Null scales are 1.
  Value addPartial(Value lhs, Value rhs, int64_t from,
                   SmallVector<Value, 2> scales, Value sum) {
    Type element = atom.getSumType(getAsTensor(lhs.getType()).getElementType());
    Value partial =
        convertSum(b,
                   MmaOp::create(b, op.getType().clone(element), atom, lhs, rhs,
                                 Value(), from, ValueRange()),
                   b.getF32Type());
    llvm::erase(scales, Value());
    if (scales.empty())
      return arith::AddFOp::create(b, sum, partial);
    Value scale = scales.size() == 1
                      ? scales.front()
                      : arith::MulFOp::create(b, unifyTiles(b, scales));
    return math::FmaOp::create(b, partial, broadcastTile(b, scale, shape), sum);
  }

  AccumulateOp op;
  MmaAtom atom;
  ImplicitLocOpBuilder b;
  Extents shape;
  /// The columns of the operands, and of one MMA.
  int64_t all, group;
};

LogicalResult promoteSums(gpu::GPUFuncOp kernel) {
  SmallVector<AccumulateOp> ops = collectOps<AccumulateOp>(kernel);
  for (AccumulateOp op : ops) {
    if (op.getStrict())
      return op.emitOpError("is strict; run --qgemm-compensate-sums");
    op.replaceAllUsesWith(Expansion(op).build());
    op.erase();
  }
  if (!ops.empty())
    removeRedundantOps(kernel);
  return success();
}

struct PromoteSums : qgemm::impl::PromoteSumsPassBase<PromoteSums> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), promoteSums)))
      signalPassFailure();
  }
};

} // namespace
