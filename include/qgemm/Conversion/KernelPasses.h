// The passes from one block's program down to one thread's.
#ifndef QGEMM_CONVERSION_KERNELPASSES_H
#define QGEMM_CONVERSION_KERNELPASSES_H

#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qgemm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qgemm/Conversion/KernelPasses.h.inc"

} // namespace mlir::qgemm

#endif // QGEMM_CONVERSION_KERNELPASSES_H
