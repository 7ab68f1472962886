#include "Assertions.h"

#include "qgemm/Analysis/IndexMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

static AffineExpr getSize(Value value, const Shapes &shapes) {
  // No size is cut short by 64 bits.
  for (arith::IndexCastOp cast;
       (cast = value.getDefiningOp<arith::IndexCastOp>()) &&
       (value.getType().isInteger(64) || cast.getIn().getType().isInteger(64));)
    value = cast.getIn();
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return getAffineConstantExpr(*constant, value.getContext());
  return shapes.getIndexValue(value);
}

static bool holds(arith::CmpIOp compare, const Shapes &shapes) {
  AffineExpr lhs = getSize(compare.getLhs(), shapes);
  AffineExpr rhs = getSize(compare.getRhs(), shapes);
  if (!lhs || !rhs)
    return false;
  if (isa<AffineSymbolExpr>(lhs) && rhs == 0)
    return compare.getPredicate() == arith::CmpIPredicate::sge;
  bool isSame = areEqual(lhs, rhs);
  std::optional<int64_t> a = isSame ? 0 : getConstant(lhs);
  std::optional<int64_t> b = isSame ? 0 : getConstant(rhs);
  return a && b &&
         arith::applyCmpPredicate(compare.getPredicate(),
                                  APInt(64, *a, /*isSigned=*/true),
                                  APInt(64, *b, /*isSigned=*/true));
}

LogicalResult qgemm::eraseAssertions(func::FuncOp function,
                                     const Shapes &shapes) {
  DenseSet<Value> truths;
  auto isTrue = [&](Value value) { return truths.contains(value); };
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    auto compare = dyn_cast<arith::CmpIOp>(op);
    if (auto check = dyn_cast<cf::AssertOp>(op)) {
      if (!isTrue(check.getArg()) &&
          getConstantIntValue(check.getArg()).value_or(0) == 0)
        return op.emitOpError("is not supported: expected a condition on "
                              "extents that the function's ops imply");
      op.erase();
    } else if ((compare && holds(compare, shapes)) ||
               (isa<arith::AndIOp>(op) &&
                llvm::all_of(op.getOperands(), isTrue)) ||
               (isa<arith::OrIOp>(op) &&
                llvm::any_of(op.getOperands(), isTrue))) {
      truths.insert(op.getResult(0));
    }
  }
  return success();
}
