#include "qgemm/Simulator/Simulator.h"

#include "Jit.h"
#include "Launches.h"

#include "qgemm/Chips/Verify.h"
#include "qgemm/Dialect/Chain.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Target/Chip.h"
#include "qgemm/Target/PTX.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

namespace mlir::qgemm {

namespace {
/// For each kernel: the numbers of its function's buffers that are settled.
using Settled = llvm::StringMap<SmallVector<size_t>>;

Settled findSettled(ModuleOp module) {
  Settled settled;
  for (auto plan : module.getOps<PlanOp>())
    for (auto [number, buffer] : llvm::enumerate(plan.getOps<PlanBufferOp>()))
      if (buffer->hasAttr(kSettledAttrName))
        for (auto launch : plan.getOps<PlanLaunchOp>())
          settled[launch.getKernel().getLeafReference()].push_back(number);
  return settled;
}

class HostSimulator : public Simulator {
public:
  HostSimulator(std::unique_ptr<sim::CompiledKernels> kernels, const Chip &chip,
                Settled declared)
      : kernels(std::move(kernels)), chip(chip), declared(std::move(declared)) {
  }

  llvm::Error run(const ::qgemm::runtime::Call &call, StopFlag stop) override {
    for (const sim::Launch &launch : call.launches) {
      // Only a call's first launch must wait to read undeclared arguments.
      SmallVector<size_t> settled = declared.lookup(launch.symbol);
      if (&launch != call.launches.data())
        for (auto [number, buffer] : llvm::enumerate(call.buffers))
          if (!buffer.writable && !llvm::is_contained(settled, number))
            settled.push_back(number);
      auto found = kernels->byName.find(launch.symbol);
      llvm::Error error =
          found == kernels->byName.end()
              ? llvm::createStringError("the module has no such kernel")
              : sim::runLaunch(found->second, launch, call.buffers, settled,
                               chip.sharedBytes, stop);
      if (error)
        return llvm::createStringError("kernel '" + Twine(launch.symbol) +
                                       "': " + toString(std::move(error)));
    }
    return llvm::Error::success();
  }

private:
  std::unique_ptr<sim::CompiledKernels> kernels;
  const Chip &chip;
  Settled declared;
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
  return std::make_unique<HostSimulator>(std::move(*kernels), *chip,
                                         findSettled(module));
}

} // namespace mlir::qgemm
