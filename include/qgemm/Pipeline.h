// The lowering pipeline, and registration for tools and embedders.
#ifndef QGEMM_PIPELINE_H
#define QGEMM_PIPELINE_H

#include "qgemm/Recognition/Passes.h"
#include "qgemm/Target/Chip.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::qgemm {

struct LowerToNVVMOptions : PassPipelineOptions<LowerToNVVMOptions> {
  Option<std::string> chip{*this, "chip", llvm::cl::desc("GPU to compile for"),
                           llvm::cl::init(kDefaultChip.str())};
  Option<unsigned> smCount{
      *this, "sm-count",
      llvm::cl::desc("SMs to choose schedules for (default: those of the "
                     "chip's largest card)")};
  Option<std::string> card{
      *this, "card",
      llvm::cl::desc("Model of GPU to choose schedules for (default: H100)")};
  Option<bool> recognize{*this, "recognize",
                         llvm::cl::desc("Raise standard IR to qgemm's ops"),
                         llvm::cl::init(true)};
  Option<Claim> claim{*this, "claim",
                      llvm::cl::desc("Which functions to compile"),
                      llvm::cl::init(Claim::Supported), getClaimValues()};
  Option<std::string> tuning{
      *this, "tuning",
      llvm::cl::desc("File of tuned schedules (default: $QGEMM_TUNING)")};
  /// The contents of that file, if they are not to be read from it.
  std::optional<std::string> tuningText;
  Option<std::string> unproven{
      *this, "internal-unproven",
      llvm::cl::desc("Internal, for tests: an atom to treat as unproven")};
};

/// Adds the passes that turn a module's tensor functions into kernels and
/// launch plans, and lower every `gpu.module` to the LLVM and NVVM dialects.
void buildLowerToNVVMPipeline(OpPassManager &manager,
                              const LowerToNVVMOptions &options);

/// Registers qgemm's dialect and those that its input and output use.
void registerDialects(DialectRegistry &registry);

/// Registers every pass, and `--qgemm-lower-to-nvvm`, with the command line.
/// Only textual pipelines need it. Calls after the first do nothing.
void registerPasses();

} // namespace mlir::qgemm

#endif // QGEMM_PIPELINE_H
