#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "Roles.h"
#include "qgemm/Dialect/PlanOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERKERNELSPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kTensorMapBytes = 128;
constexpr int64_t kTensorMapAlignment = 64;

LogicalResult lowerParameter(gpu::GPUFuncOp kernel, BlockArgument argument) {
  Builder builder(kernel.getContext());
  bool isTensorMap = isa<TensorMapType>(argument.getType());
  if (!isTensorMap && !isa<BufferType>(argument.getType()))
    return success();
  argument.setType(getPointerType(argument.getType()));
  if (failed(replaceCasts(argument, argument)))
    return failure();
  if (isTensorMap) {
    // A read-only value becomes a grid constant, which the copy engine reads in
    // place.
    unsigned number = argument.getArgNumber();
    kernel.setArgAttr(number, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(
                          builder.getI8Type(), kTensorMapBytes)));
    kernel.setArgAttr(number, LLVM::LLVMDialect::getAlignAttrName(),
                      builder.getI64IntegerAttr(kTensorMapAlignment));
    kernel.setArgAttr(number, LLVM::LLVMDialect::getReadonlyAttrName(),
                      builder.getUnitAttr());
  }
  return success();
}

LogicalResult lowerKernel(PlanLaunchOp launch, gpu::GPUFuncOp kernel) {
  if (!launch.getTiles())
    return launch.emitOpError("has no grid yet; run --qgemm-plan-launch");
  for (BlockArgument argument : kernel.getArguments())
    if (failed(lowerParameter(kernel, argument)))
      return failure();
  Builder builder(kernel.getContext());
  kernel.setType(
      builder.getFunctionType(kernel.front().getArgumentTypes(), {}));
  kernel->setAttr(
      NVVM::NVVMDialect::getMaxntidAttrName(),
      builder.getDenseI32ArrayAttr({int32_t(launch.getThreads()), 1, 1}));
  if (uint64_t blocks = launch.getMinBlocks())
    kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    builder.getI32IntegerAttr(int32_t(blocks)));
  for (RolesOp roles : collectOps<RolesOp>(kernel))
    lowerRoles(roles);
  kernel->removeAttr(kWarpsAttr);
  kernel->removeAttr(kTeamsAttr);
  return success();
}

struct LowerKernels : qgemm::impl::LowerKernelsPassBase<LowerKernels> {
  void runOnOperation() override {
    if (failed(forEachLaunch(getOperation(), lowerKernel)))
      signalPassFailure();
  }
};

} // namespace
