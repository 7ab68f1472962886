#include "qgemm/Transforms/Signature.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Chain.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

Value qgemm::buildPlanBuffer(OpBuilder &builder, Role role, Value value,
                             const Shapes &shapes) {
  Type element = getElementTypeOrSelf(value), stored = getStorageType(element);
  auto type =
      BufferType::get(builder.getContext(), stored, shapes.getAlignment(value));
  AffineMap shape =
      AffineMap::get(0, shapes.getSizes().size(), shapes.getShape(value),
                     builder.getContext());
  bool showsType = role != Role::Workspace && element != stored;
  return PlanBufferOp::create(builder, value.getLoc(), type, role, shape,
                              showsType ? TypeAttr::get(element) : TypeAttr());
}

static LogicalResult verifyInPlace(func::FuncOp function,
                                   const Shapes &shapes) {
  DenseSet<Value> taken;
  for (auto [number, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Attribute given = function.getResultAttr(number, kInPlaceAttrName);
    BlockArgument argument = getInPlaceArgument(function, number);
    if (given &&
        (!argument || !taken.insert(argument).second ||
         getElementTypeOrSelf(argument) != getElementTypeOrSelf(result) ||
         !llvm::equal(shapes.getShape(argument), shapes.getShape(result),
                      areEqual)))
      return emitError(function.getLoc())
             << "expected '" << kInPlaceAttrName << "' of result " << number
             << " to number an argument of its type and shape that no other "
                "result has, but got "
             << given;
    if (given && function.getArgAttr(argument.getArgNumber(), kSettledAttrName))
      return emitError(argument.getLoc())
             << "expected no '" << kSettledAttrName << "' on argument "
             << argument.getArgNumber() << ", which result " << number
             << " changes in place";
  }
  return success();
}

FailureOr<Signature> qgemm::buildSignature(func::FuncOp function,
                                           const Shapes &shapes) {
  // The signature serves all sizes, and is aligned for the fastest of them.
  FailureOr<Shapes> any =
      function->hasAttr(kMultiplesAttr)
          ? Shapes::infer(function, /*assumesMultiples=*/false)
          : FailureOr<Shapes>(Shapes(shapes));
  if (failed(any) || failed(verifyInPlace(function, *any)))
    return failure();
  OpBuilder builder(function);
  auto getMap = [&](ArrayRef<AffineExpr> results) {
    return AffineMap::get(0, shapes.getSizes().size(), results,
                          builder.getContext());
  };
  auto buildBuffer = [&](Role role, Value value) {
    auto buffer = buildPlanBuffer(builder, role, value, shapes)
                      .getDefiningOp<PlanBufferOp>();
    buffer.setShape(getMap(any->getShape(value)));
    return buffer;
  };
  Signature signature;
  signature.plan =
      PlanOp::create(builder, function.getLoc(), function.getSymName());
  builder.createBlock(&signature.plan.getRegion());
  for (BlockArgument argument : function.getArguments()) {
    PlanBufferOp buffer = buildBuffer(Role::Argument, argument);
    if (Attribute last =
            function.getArgAttr(argument.getArgNumber(), kLastRowAttr))
      buffer->setAttr(kLastRowAttr, last);
    if (function.getArgAttrOfType<UnitAttr>(argument.getArgNumber(),
                                            kSettledAttrName))
      buffer->setAttr(kSettledAttrName, builder.getUnitAttr());
    signature.arguments.push_back(buffer);
  }
  for (auto [number, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    PlanBufferOp buffer = buildBuffer(Role::Result, result);
    if (BlockArgument argument = getInPlaceArgument(function, number)) {
      buffer.setInPlace(argument.getArgNumber());
      buffer.setKeeps(bool(function.getResultAttr(number, kKeepsAttrName)));
    }
    signature.results.push_back(buffer);
  }
  for (Shapes::Size size : shapes.getSizes())
    signature.sizes.push_back(
        PlanSizeOp::create(builder, function.getLoc(), builder.getI32Type(),
                           signature.arguments[size.argument], size.dim));
  if (!any->getBounds().empty())
    PlanBoundOp::create(builder, function.getLoc(), getMap(any->getBounds()));
  return signature;
}

bool qgemm::isAtMost(PlanLaunchOp launch, AffineExpr extent, int64_t bound) {
  ArrayRef<int64_t> when = launch.getWhen().value_or(ArrayRef<int64_t>());
  if (when.size() == 3)
    extent = extent.replace(getAffineSymbolExpr(when[0], extent.getContext()),
                            extent * 0 + when[2]);
  return getConstant(extent).value_or(INT64_MAX) <= bound;
}
