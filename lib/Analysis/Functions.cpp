#include "qgemm/Analysis/Functions.h"

#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Dialect/PlanOps.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;

bool qgemm::holdsQGemmOps(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return isa_and_present<QGemmDialect>(op->getDialect())
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool qgemm::awaitsLowering(func::FuncOp function) {
  auto isLowered = [](Operation &op) {
    auto kernels = dyn_cast<gpu::GPUModuleOp>(op);
    return isa<PlanOp>(op) || (kernels && kernels.getTargetsAttr());
  };
  return isTensorFunction(function) &&
         (holdsQGemmOps(function) ||
          llvm::none_of(*function->getBlock(), isLowered));
}

BlockArgument qgemm::getInPlaceArgument(func::FuncOp function,
                                        unsigned result) {
  auto number =
      function.getResultAttrOfType<IntegerAttr>(result, kInPlaceAttrName);
  if (!number || number.getValue().uge(function.getNumArguments()))
    return {};
  return function.getArgument(number.getValue().getZExtValue());
}

bool qgemm::launchesKernels(func::FuncOp function) {
  return function
      .walk([](gpu::LaunchFuncOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

bool qgemm::isTensorFunction(func::FuncOp function) {
  auto isValue = [](Type type) {
    return isa<TensorType>(type) || type.isIntOrIndexOrFloat();
  };
  return !function.isExternal() && function.getNumResults() > 0 &&
         llvm::all_of(function.getArgumentTypes(), isValue) &&
         llvm::all_of(function.getResultTypes(), isValue) &&
         !function->hasAttr(kSkipAttrName) && !launchesKernels(function);
}
