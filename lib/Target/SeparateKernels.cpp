#include "SeparateKernels.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<LLVM::LLVMFuncOp>
qgemm::findSeparateKernels(gpu::GPUModuleOp module) {
  SmallVector<LLVM::LLVMFuncOp> kernels;
  for (Operation &op : *module.getBody()) {
    auto global = dyn_cast<LLVM::GlobalOp>(op);
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    if (function && !function.isExternal() &&
        function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()))
      kernels.push_back(function);
    else if (!global || global.getLinkage() != LLVM::Linkage::External ||
             global.getValueOrNull() || global.getInitializerBlock())
      return {};
  }
  SymbolTableCollection symbols;
  WalkResult walk = module.walk([&](Operation *op) {
    auto address = dyn_cast<LLVM::AddressOfOp>(op);
    return isa<LLVM::CallOp>(op) || (address && !address.getGlobal(symbols))
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return walk.wasInterrupted() ? SmallVector<LLVM::LLVMFuncOp>() : kernels;
}

OwningOpRef<gpu::GPUModuleOp> qgemm::cloneAlone(LLVM::LLVMFuncOp kernel) {
  auto source = cast<gpu::GPUModuleOp>(kernel->getParentOp());
  OpBuilder builder(kernel.getContext());
  OwningOpRef<gpu::GPUModuleOp> alone = builder.cloneWithoutRegions(source);
  builder.createBlock(&alone->getBodyRegion());
  for (LLVM::GlobalOp global : source.getOps<LLVM::GlobalOp>())
    builder.clone(*global);
  builder.clone(*kernel);
  return alone;
}

std::string qgemm::joinKernels(ArrayRef<StringRef> texts) {
  std::string joined;
  llvm::StringSet<> said;
  for (StringRef text : texts) {
    // The first parenthesis opens the kernel's parameters.
    size_t start = text.rfind('\n', text.find('('));
    for (StringRef line : llvm::split(text.substr(0, start), '\n'))
      if (said.insert(line).second)
        joined += (line + "\n").str();
    joined += text.substr(start);
  }
  return joined;
}
