#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/MemoryOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// `plan` has what the kernel's MMAs share.
Arrangement arrange(MmaOp op, Arrangement plan) {
  Type rhs = op.getRhs().getType();
  if (auto shared = dyn_cast<SharedType>(rhs))
    plan.run = shared.getRun();
  plan.elementBytes = getStorageBytes(getAsTensor(rhs).getElementType());
  return plan;
}

/// Whether the codes behind `operand` have their rows next to each other.
bool isColumnMajor(Value operand) {
  Operation *op = operand.getDefiningOp();
  while (op && !isa<LoadOp>(op) && op->getNumOperands() > 0)
    op = op->getOperand(isa<arith::SelectOp>(op) ? 1 : 0).getDefiningOp();
  auto load = dyn_cast_if_present<LoadOp>(op);
  if (!load)
    return false;
  AffineExpr offset = load.getMap().getResult(0);
  AffineExpr row = getAffineDimExpr(0, offset.getContext());
  return offset.isFunctionOfDim(1) &&
         areEqual(offset.replace(row, row + 1), offset + 1);
}

FailureOr<LayoutAttr> findAnchor(gpu::GPUFuncOp kernel,
                                 const Arrangement &plan) {
  Extents shape = plan.shape;
  int64_t warps = plan.warps;
  LayoutAttr anchor;
  WalkResult walk = kernel.walk([&](MmaOp op) -> WalkResult {
    LayoutAttr layout = op.getAtomAttr().getSumLayout(arrange(op, plan));
    if (op.getType().getShape() != ArrayRef(shape) || !layout)
      return op.emitOpError()
             << "expected a result of " << shape[0] << "x" << shape[1]
             << " that divides among " << warps
             << " warps, as scheduled, but got " << op.getType();
    if (anchor && anchor != layout)
      return op.emitOpError()
             << "expected the layout of the kernel's other MMAs, " << anchor
             << ", but got " << layout;
    anchor = layout;
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();
  if (anchor)
    return anchor;
  if (shape[0] * shape[1] > warps * kWarpSize * 512)
    return kernel.emitOpError()
           << "expected at most 512 elements per thread, but got "
           << shape[0] * shape[1] / (warps * kWarpSize);
  anchor =
      LayoutAttr::getCoalesced(kernel.getContext(), shape, warps, plan.run);
  if (!anchor || anchor.getShape() != shape)
    return kernel.emitOpError()
           << "expected a tile that divides among " << warps
           << " warps, but got " << shape[0] << "x" << shape[1];
  return anchor;
}

/// Warps beyond a power of two repeat the work of the first ones.
LogicalResult findAnchor(PrologueOp op, LayoutAttr &anchor) {
  anchor = LayoutAttr::getCoalesced(
      op.getContext(), op.getShape(),
      int64_t(llvm::bit_floor<uint64_t>(WarpRole::of(op).warps)),
      int64_t(op.getRun()));
  if (anchor && ArrayRef<int64_t>(anchor.getShape()) == op.getShape())
    return success();
  return op.emitOpError("expected a tile that divides among the threads");
}

/// The anchor without its lowest digits. Reports an error if there is none.
LayoutAttr deriveLayout(LayoutAttr anchor, Value tile, RankedTensorType type) {
  Extents whole = anchor.getShape();
  LayoutAttr layout;
  if (type.getRank() == 2 && type.hasStaticShape() && type.getNumElements() > 0)
    layout = anchor.coarsen(
        {whole[0] / type.getDimSize(0), whole[1] / type.getDimSize(1)});
  if (layout && ArrayRef<int64_t>(layout.getShape()) == type.getShape())
    return layout;
  emitError(tile.getLoc()) << "expected a tile whose shape divides " << whole[0]
                           << "x" << whole[1] << ", but got " << type;
  return {};
}

/// Takes layouts back from where MMAs need them to the loads. A tile that is
/// needed in two layouts is computed twice.
class OperandLayouts {
public:
  /// Fails if `layout` is null, or is not one for the operand's shape.
  LogicalResult require(OpOperand &use, LayoutAttr layout) {
    auto type = cast<ShapedType>(use.get().getType());
    if (!layout || ArrayRef<int64_t>(layout.getShape()) != type.getShape())
      return use.getOwner()->emitOpError()
             << "expected an operand that divides among the threads, but got "
             << type;
    roots.emplace_back(&use, layout);
    needs[use.get()].insert(layout);
    return success();
  }

  LogicalResult apply(gpu::GPUFuncOp kernel) {
    if (roots.empty())
      return success();
    SmallVector<Operation *> ops;
    kernel.walk([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : llvm::reverse(ops))
      for (Value result : op->getResults())
        for (LayoutAttr layout : needs.lookup(result))
          if (failed(propagate(op, layout)))
            return failure();
    for (Value value : llvm::make_first_range(needs))
      if (isa<BlockArgument>(value))
        return emitError(value.getLoc())
               << "expected an MMA's operand to be computed from loads";

    for (Operation *op : ops)
      for (Value result : op->getResults())
        for (LayoutAttr layout : needs.lookup(result))
          repeat(cast<OpResult>(result), layout);
    for (auto [use, layout] : roots)
      use->set(copies.lookup({use->get(), layout}));
    removeRedundantOps(kernel);
    return success();
  }

private:
  static LayoutAttr getSourceLayout(Operation *op, Value source,
                                    LayoutAttr layout) {
    ArrayRef<int64_t> from = cast<ShapedType>(source.getType()).getShape();
    Extents to = layout.getShape();
    if (from.size() != 2 || from[0] < 1 || from[1] < 1)
      return {};
    LayoutAttr result;
    if (isa<tensor::ExtractSliceOp>(op)) {
      SmallVector<LayoutDigit> columns = {{Owner::Reg, from[1] / to[1]}};
      llvm::append_range(columns, layout.getColumns());
      result = LayoutAttr::getSimplified(op->getContext(), layout.getRows(),
                                         columns);
    } else {
      result = layout.coarsen({to[0] / from[0], to[1] / from[1]});
    }
    return result && ArrayRef<int64_t>(result.getShape()) == from
               ? result
               : LayoutAttr();
  }

  LogicalResult propagate(Operation *op, LayoutAttr layout) {
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (!op->hasTrait<OpTrait::Elementwise>() &&
        !(constant && isa<SplatElementsAttr>(constant.getValue())) &&
        !isa<LoadOp, GatherOp, LookupOp, qgemm::IndexOp, BlockBroadcastOp,
             UnpackOp, tensor::ExtractSliceOp>(op))
      return op->emitOpError("cannot compute an MMA's operand in registers");
    for (Value source : op->getOperands()) {
      if (!isa<RankedTensorType>(source.getType()))
        continue;
      LayoutAttr needed = getSourceLayout(op, source, layout);
      if (!needed)
        return op->emitOpError() << "has no source for the layout " << layout;
      needs[source].insert(needed);
    }
    return success();
  }

  void repeat(OpResult result, LayoutAttr layout) {
    Operation *op = result.getOwner();
    Operation *copy = OpBuilder(op).clone(*op);
    for (OpOperand &use : copy->getOpOperands())
      if (isa<RankedTensorType>(use.get().getType()))
        use.set(
            copies.lookup({use.get(), getSourceLayout(op, use.get(), layout)}));
    for (Value value : copy->getResults())
      value.setType(
          cast<RankedTensorType>(value.getType()).cloneWithEncoding(layout));
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(
          cast<SplatElementsAttr>(constant.getValue())
              .resizeSplat(cast<ShapedType>(constant.getType())));
    copies[{result, layout}] = copy->getResult(result.getResultNumber());
  }

  SmallVector<std::pair<OpOperand *, LayoutAttr>> roots;
  DenseMap<Value, SetVector<LayoutAttr>> needs;
  DenseMap<std::pair<Value, LayoutAttr>, Value> copies;
};

LogicalResult assignOperandLayouts(gpu::GPUFuncOp kernel,
                                   const Arrangement &common,
                                   LayoutAttr anchor) {
  OperandLayouts layouts;
  WalkResult walk = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto column = dyn_cast<ColumnOp>(op)) {
      LayoutAttr result = deriveLayout(anchor, column, column.getType());
      if (!result)
        return failure();
      return layouts.require(
          column.getSourceMutable(),
          LayoutAttr::getSimplified(
              op->getContext(),
              result.getDigits(result.getRows().empty() ? 1 : 0),
              {{Owner::Reg, column.getSource().getType().getDimSize(1)}}));
    }
    auto mma = dyn_cast<MmaOp>(op);
    for (unsigned side = 0; mma && side < 2; ++side) {
      MmaAtom atom = mma.getAtomAttr();
      Arrangement plan = arrange(mma, common);
      plan.isColumnMajor = isColumnMajor(op->getOperand(side));
      if (atom.takesScales()) {
        OpOperand &scales = mma.getScalesMutable()[side];
        int64_t count = cast<ShapedType>(scales.get().getType()).getDimSize(1);
        if (failed(layouts.require(scales,
                                   atom.getScaleLayout(plan, side, count))))
          return failure();
      }
      OpOperand *use = &op->getOpOperand(side);
      if (auto share = use->get().getDefiningOp<ShareOp>();
          share && share->hasOneUse())
        use = &share.getValueMutable();
      auto type = dyn_cast<RankedTensorType>(use->get().getType());
      if (!type)
        continue;
      // A block of a pair has half of the rows.
      if (isa<ShareOp>(use->getOwner()))
        plan.shape[side] = type.getDimSize(0);
      LayoutAttr layout = atom.getOperandLayout(plan, side, type.getDimSize(1));
      if (!layout)
        return op->emitOpError()
               << "expected a multiple of four times the depth_run along K, "
                  "but got "
               << type;
      if (failed(layouts.require(*use, layout)))
        return failure();
    }
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted() || failed(layouts.apply(kernel)));
}

bool hasLayouts(gpu::GPUFuncOp kernel) {
  return kernel
      .walk([](Operation *op) {
        auto type =
            isa<StoreOp, LocalStoreOp>(op)
                ? dyn_cast<RankedTensorType>(op->getOperand(0).getType())
                : nullptr;
        return type && type.getEncoding() ? WalkResult::interrupt()
                                          : WalkResult::advance();
      })
      .wasInterrupted();
}

LogicalResult assignLayouts(gpu::GPUFuncOp kernel) {
  int64_t run = takeDecision(kernel, Decision::Run);
  int64_t depthRun = takeDecision(kernel, Decision::DepthRun);
  // Once MMAs are split, their anchor can no longer be found.
  if (containsOp<MmaStartOp>(kernel) || hasLayouts(kernel))
    return success();
  if (containsOp<AccumulateOp>(kernel))
    return kernel.emitOpError("expected MMAs; run --qgemm-promote-sums");
  SmallVector<ForTilesOp> loops = collectOps<ForTilesOp>(kernel);
  if (loops.empty())
    return success();
  WarpRole role = WarpRole::of(loops.front());
  Arrangement plan = {loops.front().getPartShape(), role.warps, run, depthRun,
                      /*elementBytes=*/0,           role.teams};
  FailureOr<LayoutAttr> anchor = findAnchor(kernel, plan);
  if (failed(anchor))
    return failure();
  if (failed(assignOperandLayouts(kernel, plan, *anchor)))
    return failure();
  DenseMap<Operation *, LayoutAttr> anchors = {{nullptr, *anchor}};
  for (PrologueOp op : collectOps<PrologueOp>(kernel))
    if (failed(findAnchor(op, anchors[op])))
      return failure();
  return retypeTiles(kernel, [&](Value tile, RankedTensorType type) -> Type {
    if (type.getEncoding())
      return type;
    auto owner = tile.getParentRegion()->getParentOfType<PrologueOp>();
    LayoutAttr layout = deriveLayout(anchors.lookup(owner), tile, type);
    return layout ? type.cloneWithEncoding(layout) : Type();
  });
}

struct AssignLayouts : qgemm::impl::AssignLayoutsPassBase<AssignLayouts> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), assignLayouts)))
      signalPassFailure();
  }
};

} // namespace
