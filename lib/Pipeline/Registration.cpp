#include "qgemm/Pipeline.h"

#include "qgemm/Atoms/Registration.h"
#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Evaluator/Passes.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Pipeline/Stages.h"
#include "qgemm/Scheduling/ApplyTuning.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Transforms/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

namespace mlir::qgemm {
// Only here are both the pass and the stages that it tries known.
#define GEN_PASS_REGISTRATION
#include "qgemm/Scheduling/TuningPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;

void qgemm::registerDialects(DialectRegistry &registry) {
  registry
      .insert<QGemmDialect, affine::AffineDialect, arith::ArithDialect,
              bufferization::BufferizationDialect, cf::ControlFlowDialect,
              func::FuncDialect, gpu::GPUDialect, index::IndexDialect,
              linalg::LinalgDialect, LLVM::LLVMDialect, math::MathDialect,
              memref::MemRefDialect, ml_program::MLProgramDialect,
              NVVM::NVVMDialect, quant::QuantDialect, scf::SCFDialect,
              tensor::TensorDialect, ub::UBDialect, vector::VectorDialect>();
  registerAtoms(registry);
  registerDistributions(registry);
}

static void registerPassesOnce() {
  using namespace qgemm;
  registerCanonicalizerPass();
  registerCSEPass();
  registerEvaluatorPasses();
  registerRecognitionPasses();
  registerSchedulingPasses();
  registerLoweringPasses();
  registerKernelPasses();
  registerConversionPasses();
  registerTuningPasses();
  registerFallbackPasses();
  PassPipelineRegistration<>(
      "qgemm-tile",
      "Turn each scheduled fusion into a kernel of tiles and MMAs",
      buildTilingStage);
  PassPipelineRegistration<>("qgemm-specialize-warps",
                             "Give a kernel's copies to warps of their own",
                             buildWarpSpecialization);
  PassPipelineRegistration<LowerToNVVMOptions>(
      "qgemm-lower-to-nvvm",
      "Lower tensor functions and GPU modules to NVVM kernels and launch plans",
      buildLowerToNVVMPipeline);
}

void qgemm::registerPasses() {
  static std::once_flag once;
  std::call_once(once, registerPassesOnce);
}
