// The order of the passes, and the two that open and close it.
#include "qgemm/Chips/Verify.h"
#include "qgemm/Conversion/Passes.h"
#include "qgemm/Transforms/Passes.h"

#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ATTACHTARGETPASS
#define GEN_PASS_DEF_VERIFYLOWEREDPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct AttachTargetPass : qgemm::impl::AttachTargetPassBase<AttachTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    if (!target)
      return signalPassFailure();
    // MLIR would refuse tensor memory on most chips that have it.
    auto attr = NVVM::NVVMTargetAttr::get(
        &getContext(), /*optLevel=*/3, "nvptx64-nvidia-cuda", target->name,
        target->ptxVersion, /*targetFlags=*/nullptr, /*linkFiles=*/nullptr,
        /*verifyTarget=*/!target->has(Feature::TensorMemory));
    for (auto module : getOperation().getOps<gpu::GPUModuleOp>()) {
      if (failed(verifyChipSupports(module, *target)))
        return signalPassFailure();
      module.setTargetsAttr(ArrayAttr::get(&getContext(), attr));
    }
  }
};

struct VerifyLoweredPass
    : qgemm::impl::VerifyLoweredPassBase<VerifyLoweredPass> {
  void runOnOperation() override {
    if (!verifyLowered(getOperation()))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace

void qgemm::buildThreadsToNVVMPipeline(OpPassManager &moduleManager,
                                       StringRef chip) {
  moduleManager.addPass(createAttachTargetPass({chip.str()}));
  OpPassManager &kernels = moduleManager.nest<gpu::GPUModuleOp>();
  kernels.addPass(createExpandQuantizationPass());
  kernels.addPass(createLowerWarpMmaPass({chip.str()}));
  kernels.addPass(createLowerBlocksPass());
  OpPassManager &each = kernels.nestAny();
  each.addPass(createLowerMathPass({chip.str()}));
  each.addPass(createLowerConversionsPass({chip.str()}));
  kernels.addPass(createThreadsToLLVMPass());
  OpPassManager &functions = kernels.nest<LLVM::LLVMFuncOp>();
  functions.addPass(createConvertNVVMToLLVMPass());
  functions.addPass(createReconcileUnrealizedCastsPass());
  functions.addPass(createCSEPass());
  moduleManager.addPass(createVerifyLoweredPass());
}
