// Turns LLVM's errors, fatal ones included, into a message. It is the last net
// below `verifyLowered`.
#ifndef QGEMM_LIB_TARGET_ERRORTRAP_H
#define QGEMM_LIB_TARGET_ERRORTRAP_H

#include "llvm/ADT/STLFunctionalExtras.h"

#include <string>

namespace llvm {
class LLVMContext;
} // namespace llvm

namespace mlir::qgemm {

/// Runs `work` and returns its first error, or nothing. A fatal error leaks
/// whatever `work` had allocated.
std::string trapErrors(llvm::LLVMContext &context,
                       llvm::function_ref<void()> work);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TARGET_ERRORTRAP_H
