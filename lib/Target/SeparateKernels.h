// Takes a module's kernels apart, so that each can have a thread of its own,
// and joins their PTX.
#ifndef QGEMM_LIB_TARGET_SEPARATEKERNELS_H
#define QGEMM_LIB_TARGET_SEPARATEKERNELS_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::qgemm {

/// The kernels of `module`, if they share nothing but declared memory.
SmallVector<LLVM::LLVMFuncOp> findSeparateKernels(gpu::GPUModuleOp module);

/// A GPU module with only that kernel and that memory.
OwningOpRef<gpu::GPUModuleOp> cloneAlone(LLVM::LLVMFuncOp kernel);

/// What comes before each kernel, such as the target, is only said once.
std::string joinKernels(ArrayRef<StringRef> texts);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TARGET_SEPARATEKERNELS_H
