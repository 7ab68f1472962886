#include "qgemm/Evaluator/Passes.h"

#include "Frame.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_EVALUATEPASS
#include "qgemm/Evaluator/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

static Attribute toAttribute(const Tensor &tensor, Type element) {
  const NumberType &number = tensor.getNumberType();
  SmallVector<Attribute> values;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    APInt bits(number.getWidth(), tensor.getBits(i));
    if (number.isFloat())
      values.push_back(
          FloatAttr::get(element, APFloat(number.getSemantics(), bits)));
    else
      values.push_back(IntegerAttr::get(element, bits));
  }
  return DenseElementsAttr::get(
      RankedTensorType::get(tensor.getShape(), element), values);
}

namespace {

struct EvaluatePass : qgemm::impl::EvaluatePassBase<EvaluatePass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.getNumArguments() != 0 || function.isExternal())
        continue;
      auto results = Frame(/*depth=*/0, {}).call(function, {});
      if (failed(results)) {
        signalPassFailure();
        continue;
      }
      for (auto [number, tensor, type] :
           llvm::enumerate(*results, function.getResultTypes()))
        emitRemark(function.getLoc())
            << "result " << number << " is "
            << toAttribute(tensor, getElementTypeOrSelf(type));
    }
    markAllAnalysesPreserved();
  }
};

} // namespace
