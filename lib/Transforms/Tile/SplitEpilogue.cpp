#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SPLITEPILOGUEPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The type of one of `strips` column ranges; null unless every thread has an
/// equal share of each.
RankedTensorType getStripType(Type tile, int64_t strips) {
  auto type = cast<RankedTensorType>(tile);
  auto layout = dyn_cast_if_present<LayoutAttr>(type.getEncoding());
  if (!layout)
    return {};
  SmallVector<LayoutDigit> columns(layout.getColumns());
  if (columns.empty())
    return type;
  LayoutDigit &top = columns.front();
  if (top.owner != Owner::Reg ||
      (top.extent % strips != 0 &&
       (columns.size() > 1 || strips % top.extent != 0)))
    return {};
  top.extent = std::max<int64_t>(top.extent / strips, 1);
  layout =
      LayoutAttr::getSimplified(type.getContext(), layout.getRows(), columns);
  return RankedTensorType::get(layout.getShape(), type.getElementType(),
                               layout);
}

class Splitter {
public:
  Splitter(ArrayRef<Operation *> ops, int64_t columns, int64_t strips)
      : ops(ops), builder(ops.front()), strips(strips),
        width(columns / strips) {}

  bool canSplit() const {
    auto splits = [&](Type type) {
      return !isa<RankedTensorType>(type) || getStripType(type, strips);
    };
    auto check = [&](Operation *op) -> WalkResult {
      // A block that is merged must lie inside one strip.
      bool spansStrips =
          isa<BlockFoldOp, BlockReduceOp, PackOp, StoreOp>(op) &&
          getColumns(isa<StoreOp>(op) ? op->getOperand(0) : op->getResult(0)) <
              strips;
      bool isPlain = op->getNumRegions() == 0 || isa<BlockFoldOp>(op) ||
                     (isa<scf::IfOp>(op) && op->getNumResults() == 0);
      return success(isPlain && !spansStrips &&
                     llvm::all_of(op->getOperandTypes(), splits) &&
                     llvm::all_of(op->getResultTypes(), splits));
    };
    return llvm::none_of(
        ops, [&](Operation *op) { return op->walk(check).wasInterrupted(); });
  }

  void split() {
    for (int64_t strip = 0; strip < strips; ++strip) {
      IRMapping mapping;
      for (Operation *op : ops) {
        SetVector<Value> operands(op->operand_begin(), op->operand_end());
        getUsedValuesDefinedAbove(op->getRegions(), operands);
        for (Value operand : operands)
          if (isa<RankedTensorType>(operand.getType()) &&
              !mapping.contains(operand))
            mapping.map(operand, buildSlice(operand, strip));
        builder.clone(*op, mapping)->walk([&](Operation *copy) {
          narrow(copy, strip);
        });
      }
    }
    for (Operation *op : llvm::reverse(ops))
      op->erase();
  }

private:
  static int64_t getColumns(Value tile) {
    return cast<ShapedType>(tile.getType()).getDimSize(1);
  }

  Value buildSlice(Value tile, int64_t strip) {
    RankedTensorType type = getStripType(tile.getType(), strips);
    auto indices = [&](ArrayRef<int64_t> values) {
      return getAsIndexOpFoldResult(builder.getContext(), values);
    };
    return tensor::ExtractSliceOp::create(
        builder, tile.getLoc(), type, tile,
        indices({0, strip * getColumns(tile) / strips}),
        indices(type.getShape()), indices({1, 1}));
  }

  void narrow(Operation *op, int64_t strip) {
    for (Value result : op->getResults())
      if (isa<RankedTensorType>(result.getType()))
        result.setType(getStripType(result.getType(), strips));
    llvm::TypeSwitch<Operation *>(op)
        .Case<LoadOp, StoreOp, qgemm::IndexOp>([&](auto window) {
          OpBuilder before(op);
          Value offset = buildI32(before, op->getLoc(), strip * width);
          window.getColumnMutable().set(arith::AddIOp::create(
              before, op->getLoc(), window.getColumn(), offset));
          window.setStep(
              {window.getStep()[0], std::min(window.getStep()[1], width)});
        })
        .Case([](BlockBroadcastOp broadcast) {
          broadcast.setBlock(
              {broadcast.getBlock()[0],
               getColumns(broadcast) / getColumns(broadcast.getSource())});
        })
        .Case([](arith::ConstantOp constant) {
          if (auto splat = dyn_cast<SplatElementsAttr>(constant.getValue()))
            constant.setValueAttr(
                splat.resizeSplat(cast<ShapedType>(constant.getType())));
        });
  }

  ArrayRef<Operation *> ops;
  OpBuilder builder;
  int64_t strips, width;
};

LogicalResult splitEpilogue(gpu::GPUFuncOp kernel) {
  int64_t strips = takeDecision(kernel, Decision::Strips);
  if (strips == 1)
    return success();
  WalkResult walk = kernel.walk([&](ForTilesOp tiles) -> WalkResult {
    auto loops = tiles.getOps<scf::ForOp>();
    if (loops.empty())
      return WalkResult::advance();
    SmallVector<Operation *> epilogue;
    for (Operation *op = (*loops.begin())->getNextNode(); op;
         op = op->getNextNode()) {
      epilogue.push_back(op);
      if (op->hasAttr(kFollowsAttr))
        epilogue.clear();
    }
    if (epilogue.size() == 1 && isa<CombineOp>(epilogue.front()))
      epilogue = llvm::to_vector(llvm::make_pointer_range(
          *cast<CombineOp>(epilogue.front()).getBody()));
    if (epilogue.empty())
      return WalkResult::advance();
    Splitter splitter(epilogue, tiles.getPartShape()[1], strips);
    if (!splitter.canSplit())
      return tiles.emitOpError()
             << "expected an epilogue with layouts that split into " << strips
             << " strips";
    splitter.split();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

struct SplitEpilogue : qgemm::impl::SplitEpiloguePassBase<SplitEpilogue> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), splitEpilogue)))
      signalPassFailure();
  }
};

} // namespace
