// A launch computes each element of a result from its index, so a linalg op
// that writes at other functions of its loops needs their inverses.
#include "Generics.h"
#include "NormalizeLinalg.h"

#include "qgemm/Analysis/IndexMath.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The value of `loop` at which `expr` is `index`, if there is one. Null unless
/// `expr` is `a * loop + b`, or a roll such as `(loop + b) mod n`.
static AffineExpr invert(AffineExpr expr, AffineExpr loop, int64_t extent,
                         AffineExpr index) {
  std::optional<int64_t> period;
  if (expr.getKind() == AffineExprKind::Mod) {
    period = getConstant(cast<AffineBinaryOpExpr>(expr).getRHS());
    expr = cast<AffineBinaryOpExpr>(expr).getLHS();
    if (!(period >= extent))
      return {};
  }
  std::optional<int64_t> b = getConstant(expr.replace(loop, loop * 0));
  std::optional<int64_t> next = getConstant(expr.replace(loop, loop * 0 + 1));
  if (!b || !next || !llvm::isInt<32>(*b) || !llvm::isInt<32>(*next))
    return {};
  int64_t a = *next - *b;
  if (a == 0 || !areEqual(expr, loop * a + *b) || (period && std::abs(a) != 1))
    return {};
  AffineExpr found = ((index - *b) * (a < 0 ? -1 : 1)).floorDiv(std::abs(a));
  // The last step keeps the indices that no point writes in bounds.
  return (period ? found % *period : found) % extent;
}

/// The value of `loop` at the point that writes an element, as a function of
/// the element's index.
static AffineExpr findWriter(AffineMap map, AffineExpr loop,
                             std::optional<int64_t> extent) {
  MLIRContext *context = map.getContext();
  if (std::optional<unsigned> dim = map.getResultPosition(loop))
    return getAffineDimExpr(*dim, context);
  if (extent == 0 || extent == 1)
    return loop * 0;
  for (auto [dim, expr] : llvm::enumerate(map.getResults()))
    if (AffineExpr writer =
            extent ? invert(expr, loop, *extent, getAffineDimExpr(dim, context))
                   : AffineExpr())
      return writer;
  return {};
}

/// Elements that no point writes keep their value from `init`.
static Value buildPlacement(ImplicitLocOpBuilder &builder, Value computed,
                            Value init, AffineMap written, AffineMap writers) {
  Location loc = builder.getLoc();
  auto place = [&](OpBuilder &body, ValueRange x) {
    SmallVector<Value> index;
    for (unsigned dim = 0; dim < writers.getNumDims(); ++dim)
      index.push_back(linalg::IndexOp::create(body, loc, dim));
    Value element = x[0];
    for (auto [dim, expr] :
         llvm::enumerate(written.compose(writers).getResults())) {
      if (expr == body.getAffineDimExpr(dim) ||
          cast<ShapedType>(init.getType()).getDimSize(dim) == 1)
        continue;
      Value isWritten = arith::CmpIOp::create(
          body, loc, arith::CmpIPredicate::eq, index[dim],
          affine::expandAffineExpr(body, loc, expr, index, {}));
      element = arith::SelectOp::create(body, loc, isWritten, element, x[1]);
    }
    return element;
  };
  return buildParallel(builder, computed, writers, init, place);
}

static void simplifyResultMap(linalg::GenericOp op, OpResult result) {
  AffineMap map = op.getIndexingMapMatchingResult(result);
  if (op.isAllParallelLoops() ? map.isPermutation()
                              : map.isProjectedPermutation())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  SmallVector<OpFoldResult> extents;
  SmallVector<AffineExpr> kept, writers;
  for (auto [number, extent] : llvm::enumerate(buildLoopExtents(builder, op))) {
    if (!map.isFunctionOfDim(number) && !op.isAllParallelLoops())
      continue;
    kept.push_back(builder.getAffineDimExpr(number));
    extents.push_back(extent);
    writers.push_back(
        findWriter(map, kept.back(), getConstantIntValue(extent)));
    if (!writers.back())
      return;
  }

  OpOperand *operand = op.getTiedOpOperand(result);
  Value init = operand->get();
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  auto direct = AffineMap::get(map.getNumDims(), 0, kept, op.getContext());
  AffineMap written =
      map.compose(inverseAndBroadcastProjectedPermutation(direct));
  operand->set(buildParallel(
      builder, init, written,
      tensor::EmptyOp::create(builder, extents, getElementTypeOrSelf(init)),
      [](OpBuilder &, ValueRange x) { return x[0]; }));
  result.setType(operand->get().getType());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[operand->getOperandNumber()] = direct;
  op.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));

  builder.setInsertionPointAfter(op);
  Value placed = llvm::any_of(extents, isZeroInteger)
                     ? init
                     : buildPlacement(builder, result, init, written,
                                      AffineMap::get(map.getNumResults(), 0,
                                                     writers, op.getContext()));
  for (OpOperand *use : uses)
    use->set(placed);
}

void qgemm::simplifyResultMaps(linalg::GenericOp op) {
  if (op.getShapesToLoopsMap())
    for (OpResult result : op->getResults())
      simplifyResultMap(op, result);
}
