#include "qgemm/Utils/Scalars.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qgemm;

Value qgemm::buildI32(OpBuilder &builder, Location loc, int64_t value) {
  return arith::ConstantIntOp::create(builder, loc, value, 32);
}

Value qgemm::buildAffine(OpBuilder &builder, Location loc, AffineExpr expr,
                         ValueRange dims, ValueRange symbols) {
  auto widen = [&](Value value) -> Value {
    if (value.getType().isIndex())
      return value;
    return arith::IndexCastUIOp::create(builder, loc, builder.getIndexType(),
                                        value);
  };
  SmallVector<Value> wideDims = llvm::map_to_vector(dims, widen);
  SmallVector<Value> wideSymbols = llvm::map_to_vector(symbols, widen);
  // Only an empty tensor has a divisor of 0, and nothing reads its elements.
  bool dividesByZero = false;
  expr.walk([&](AffineExpr part) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(part);
    auto divisor = binary ? dyn_cast<AffineConstantExpr>(binary.getRHS())
                          : AffineConstantExpr();
    dividesByZero |= divisor && divisor.getValue() <= 0 &&
                     part.getKind() != AffineExprKind::Add &&
                     part.getKind() != AffineExprKind::Mul;
  });
  return affine::expandAffineExpr(builder, loc, dividesByZero ? expr * 0 : expr,
                                  wideDims, wideSymbols);
}

Value qgemm::buildAffineI32(OpBuilder &builder, Location loc, AffineExpr expr,
                            ValueRange dims, ValueRange symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return buildI32(builder, loc, constant.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  return arith::IndexCastUIOp::create(
      builder, loc, builder.getI32Type(),
      buildAffine(builder, loc, expr, dims, symbols));
}

Value qgemm::buildVariable(OpBuilder &builder, Location loc, int64_t initial) {
  auto kernel =
      builder.getBlock()->getParent()->getParentOfType<gpu::GPUFuncOp>();
  auto b = ImplicitLocOpBuilder::atBlockBegin(loc, &kernel.front());
  Value variable =
      LLVM::AllocaOp::create(b, LLVM::LLVMPointerType::get(b.getContext()),
                             b.getI32Type(), buildI32(b, loc, 1));
  LLVM::StoreOp::create(b, buildI32(b, loc, initial), variable);
  return variable;
}

void qgemm::enterIf(ImplicitLocOpBuilder &b, Value condition) {
  b.setInsertionPoint(scf::IfOp::create(b, condition).thenYield());
}

void qgemm::buildIf(ImplicitLocOpBuilder &b, Value condition,
                    function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(b);
  enterIf(b, condition);
  build();
}

void qgemm::limitUnrolling(scf::ForOp loop, unsigned factor) {
  Builder builder(loop.getContext());
  auto unroll = LLVM::LoopUnrollAttr::get(
      loop.getContext(),
      /*disable=*/factor == 1 ? builder.getBoolAttr(true) : BoolAttr(),
      /*count=*/factor == 1 ? IntegerAttr() : builder.getI32IntegerAttr(factor),
      {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(loop.getContext(), {}, {}, {},
                                              unroll, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}

Value qgemm::enterLoop(ImplicitLocOpBuilder &b, Value first, Value end,
                       Value step) {
  auto loop = scf::ForOp::create(b, first, end, step);
  limitUnrolling(loop, 1);
  b.setInsertionPointToStart(loop.getBody());
  return loop.getInductionVar();
}
