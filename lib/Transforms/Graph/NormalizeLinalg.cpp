#include "NormalizeLinalg.h"

#include "Decompose.h"
#include "Lookups.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Turns each `tensor.extract` at an affine function of the loops into an
/// input.
void raiseExtracts(linalg::GenericOp op) {
  DenseMap<Value, AffineExpr> indices;
  auto lookup = [&](Value value) {
    std::optional<int64_t> constant = getConstantIntValue(value);
    return constant ? getAffineConstantExpr(*constant, op.getContext())
                    : indices.lookup(value);
  };
  for (Operation &inner : llvm::make_early_inc_range(*op.getBody())) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner))
      indices[index] = getAffineDimExpr(index.getDim(), op.getContext());
    else if (AffineExpr index = evaluateIndexArithmetic(&inner, lookup))
      indices[inner.getResult(0)] = index;
    auto extract = dyn_cast<tensor::ExtractOp>(inner);
    if (!extract || extract.getTensor().getParentBlock() == op.getBody())
      continue;
    SmallVector<AffineExpr> at =
        llvm::map_to_vector(extract.getIndices(), lookup);
    if (!llvm::is_contained(at, AffineExpr()))
      replaceByInput(op, extract, extract.getTensor(),
                     AffineMap::get(op.getNumLoops(), 0, at, op.getContext()));
  }
}

void hoistInvariants(linalg::LinalgOp op) {
  for (Operation &inner :
       llvm::make_early_inc_range(op.getBlock()->without_terminator())) {
    bool isInvariant = llvm::none_of(inner.getOperands(), [&](Value operand) {
      return operand.getParentBlock() == op.getBlock();
    });
    // Other constants stay, where the body reads better with them.
    bool stays = isa<linalg::IndexOp>(inner) ||
                 (isa<arith::ConstantOp>(inner) &&
                  !inner.getResult(0).getType().isIndex());
    if (isInvariant && !stays && isMemoryEffectFree(&inner) &&
        inner.getNumRegions() == 0)
      inner.moveBefore(op);
  }
}

} // namespace

void qgemm::replaceByInput(linalg::GenericOp op, Operation *inner, Value tensor,
                           AffineMap map) {
  unsigned position = op.getInputs().size();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.insert(maps.begin() + position, map);
  op.setIndexingMapsAttr(Builder(op.getContext()).getAffineMapArrayAttr(maps));
  op.getInputsMutable().append(tensor);
  inner->getResult(0).replaceAllUsesWith(op.getBody()->insertArgument(
      position, getElementTypeOrSelf(tensor), inner->getLoc()));
  inner->erase();
}

SmallVector<OpFoldResult> qgemm::buildLoopExtents(OpBuilder &builder,
                                                  linalg::LinalgOp op) {
  SmallVector<OpFoldResult> extents(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands())
    for (auto [dim, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (loop && (!extents[loop.getPosition()] ||
                   ShapedType::isStatic(op.getShape(&operand)[dim])))
        extents[loop.getPosition()] =
            tensor::getMixedSize(builder, op.getLoc(), operand.get(), dim);
    }
  return extents;
}

Value qgemm::buildTerms(OpBuilder &builder, linalg::LinalgOp op, Value term) {
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> extents = buildLoopExtents(builder, op);
  Value empty = tensor::EmptyOp::create(builder, loc, extents, term.getType());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.truncate(op.getNumDpsInputs());
  maps.push_back(builder.getMultiDimIdentityMap(op.getNumLoops()));
  SmallVector<utils::IteratorType> parallel(op.getNumLoops(),
                                            utils::IteratorType::parallel);
  SetVector<Operation *> combining;
  for (Value soFar : op.getRegionOutputArgs())
    getForwardSlice(soFar, &combining);
  return linalg::GenericOp::create(
             builder, loc, empty.getType(), op.getDpsInputs(), empty, maps,
             parallel,
             [&](OpBuilder &body, Location, ValueRange arguments) {
               IRMapping mapping;
               mapping.map(op.getRegionInputArgs(), arguments.drop_back());
               for (Operation &inner : op.getBlock()->without_terminator())
                 if (!combining.contains(&inner))
                   body.clone(inner, mapping);
               linalg::YieldOp::create(body, loc,
                                       mapping.lookupOrDefault(term));
             })
      .getResult(0);
}

LogicalResult qgemm::normalizeLinalg(linalg::LinalgOp op) {
  hoistInvariants(op);
  if (auto generic = dyn_cast<linalg::GenericOp>(*op)) {
    raiseExtracts(generic);
    raiseTakes(generic);
    simplifyResultMaps(generic);
  }
  if (op.isAllParallelLoops() || decomposeArgExtreme(op))
    return success();
  return rewriteReduction(op);
}
