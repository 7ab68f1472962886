#include "qgemm/Simulator/Simulator.h"

#include "Jit.h"
#include "Launches.h"

#include "qgemm/Chips/Verify.h"
#include "qgemm/Target/Chip.h"
#include "qgemm/Target/PTX.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

namespace mlir::qgemm {

namespace {
class HostSimulator : public Simulator {
public:
  HostSimulator(std::unique_ptr<sim::CompiledKernels> kernels, const Chip &chip)
      : kernels(std::move(kernels)), chip(chip) {}

  llvm::Error run(const ::qgemm::runtime::Call &call, StopFlag stop) override {
    for (const sim::Launch &launch : call.launches) {
      auto found = kernels->byName.find(launch.symbol);
      llvm::Error error =
          found == kernels->byName.end()
              ? llvm::createStringError("the module has no such kernel")
              : sim::runLaunch(found->second, launch, call.buffers,
                               chip.sharedBytes, stop,
                               &launch == call.launches.data());
      if (error)
        return llvm::createStringError("kernel '" + Twine(launch.symbol) +
                                       "': " + toString(std::move(error)));
    }
    return llvm::Error::success();
  }

private:
  std::unique_ptr<sim::CompiledKernels> kernels;
  const Chip &chip;
};
} // namespace

std::unique_ptr<Simulator> Simulator::create(ModuleOp module) {
  const Chip *chip = verifyLowered(module);
  if (!chip)
    return nullptr;
  auto context = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> device = translateToLLVMIR(module, *context);
  if (!device)
    return nullptr;
  auto kernels = sim::compileKernels(std::move(context), std::move(device));
  if (!kernels) {
    emitError(module.getLoc()) << toString(kernels.takeError());
    return nullptr;
  }
  return std::make_unique<HostSimulator>(std::move(*kernels), *chip);
}

} // namespace mlir::qgemm
