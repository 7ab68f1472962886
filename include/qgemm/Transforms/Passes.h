// The passes that rewrite tensor functions, and then one block's program.
#ifndef QGEMM_TRANSFORMS_PASSES_H
#define QGEMM_TRANSFORMS_PASSES_H

#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qgemm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qgemm/Transforms/Passes.h.inc"

} // namespace mlir::qgemm

#endif // QGEMM_TRANSFORMS_PASSES_H
