// Shorthands for the parallel `linalg.generic` ops that rewrites leave behind.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_GENERICS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_GENERICS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qgemm {

/// Each element is what `body` makes of `input` at `read`, and of `init`.
inline Value buildParallel(ImplicitLocOpBuilder &builder, Value input,
                           AffineMap read, Value init,
                           function_ref<Value(OpBuilder &, ValueRange)> body) {
  return linalg::GenericOp::create(
             builder, init.getType(), input, init,
             ArrayRef{read, builder.getMultiDimIdentityMap(read.getNumDims())},
             SmallVector<utils::IteratorType>(read.getNumDims(),
                                              utils::IteratorType::parallel),
             [&](OpBuilder &inner, Location loc, ValueRange x) {
               linalg::YieldOp::create(inner, loc, body(inner, x));
             })
      .getResult(0);
}

/// Whether `use` needs more of a tensor than its shape.
inline bool readsElements(OpOperand &use) {
  if (auto linalg = dyn_cast<linalg::LinalgOp>(use.getOwner()))
    return linalg.payloadUsesValueFromOperand(&use);
  return !isa<tensor::DimOp>(use.getOwner());
}

inline Value buildF32(ImplicitLocOpBuilder &builder, float value) {
  return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
}

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_GENERICS_H
