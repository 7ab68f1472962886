#include "Lookups.h"

#include "NormalizeLinalg.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/Reshapes.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

using namespace mlir;
using namespace mlir::qgemm;

void qgemm::raiseTakes(linalg::GenericOp op) {
  if (!op.hasPureTensorSemantics() || !op.getShapesToLoopsMap())
    return;
  SetVector<Operation *> combining;
  for (Value soFar : op.getRegionOutputArgs())
    getForwardSlice(soFar, &combining);
  for (auto extract : llvm::to_vector(op.getOps<tensor::ExtractOp>())) {
    if (extract.getIndices().size() != 1 || combining.contains(extract) ||
        extract.getTensor().getParentBlock() == op.getBody())
      continue;
    OpBuilder builder(extract);
    auto index = arith::IndexCastOp::create(builder, extract.getLoc(),
                                            builder.getI64Type(),
                                            extract.getIndices()[0]);
    builder.setInsertionPoint(op);
    Value indices = buildTerms(builder, op, index);
    index.erase();
    Value taken = TakeOp::create(
        builder, extract.getLoc(),
        cast<ShapedType>(indices.getType()).clone(extract.getType()),
        extract.getTensor(), indices);
    replaceByInput(op, extract, taken,
                   builder.getMultiDimIdentityMap(op.getNumLoops()));
  }
}

/// The range of the elements of `value`, from the ops that compute it.
static ConstantIntRanges inferRange(Value value, int depth = 0) {
  constexpr int kMaxDepth = 12;
  Type element = getElementTypeOrSelf(value);
  ConstantIntRanges range = ConstantIntRanges::maxRange(
      ConstantIntRanges::getStorageBitwidth(element));
  Operation *op = value.getDefiningOp();
  if (depth == kMaxDepth || !element.isIntOrIndex())
    return range;
  if (auto linalg =
          dyn_cast<linalg::LinalgOp>(value.getParentBlock()->getParentOp());
      linalg && !op)
    return inferRange(
        linalg.getMatchingOpOperand(cast<BlockArgument>(value))->get(),
        depth + 1);
  if (auto linalg = dyn_cast_if_present<linalg::LinalgOp>(op);
      linalg && linalg.isAllParallelLoops() &&
      linalg.getIndexingMapMatchingResult(cast<OpResult>(value))
          .isPermutation())
    return inferRange(linalg.getBlock()->back().getOperand(
                          cast<OpResult>(value).getResultNumber()),
                      depth + 1);
  if (isReshape(op) || isa_and_present<tensor::ExtractSliceOp, tensor::SplatOp,
                                       BlockBroadcastOp>(op))
    return inferRange(op->getOperand(0), depth + 1);
  auto inference = dyn_cast_if_present<InferIntRangeInterface>(op);
  if (!inference || !isa<arith::ArithDialect>(op->getDialect()) ||
      !llvm::all_of(op->getOperandTypes(), [](Type type) {
        return getElementTypeOrSelf(type).isIntOrIndex();
      }))
    return range;
  SmallVector<IntegerValueRange> operands;
  for (Value operand : op->getOperands())
    operands.push_back(inferRange(operand, depth + 1));
  inference.inferResultRangesFromOptional(
      operands, [&](Value result, const IntegerValueRange &found) {
        if (result == value && !found.isUninitialized())
          range = found.getValue();
      });
  return range;
}

void qgemm::markLookups(func::FuncOp function) {
  for (TakeOp op : function.getOps<TakeOp>()) {
    RankedTensorType table = op.getSource().getType();
    op->removeAttr(kLookupAttr);
    if (table.getRank() == 1 && table.hasStaticShape() &&
        inferRange(op.getIndices()).umax().ult(table.getDimSize(0)))
      op->setAttr(kLookupAttr, UnitAttr::get(op.getContext()));
  }
}
