// Works on a module's functions side by side, with the results of doing so in
// turn.
#ifndef QGEMM_UTILS_PARALLEL_H
#define QGEMM_UTILS_PARALLEL_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::qgemm {

/// Calls `transform`, which changes nothing outside its op, on the context's
/// threads. Diagnostics come in order, and end with the first op that fails.
LogicalResult transformEach(ArrayRef<Operation *> ops,
                            function_ref<LogicalResult(Operation *)> transform);

/// The global `name` of the module around `op`, which `build` adds if it is
/// missing. This is the one way for such a transform to change the module.
LLVM::GlobalOp findOrAddGlobal(Operation *op, StringRef name,
                               function_ref<LLVM::GlobalOp(OpBuilder &)> build);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_PARALLEL_H
