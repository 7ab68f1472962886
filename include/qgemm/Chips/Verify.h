// Checks that keep bad input away from LLVM, which would abort on it.
#ifndef QGEMM_CHIPS_VERIFY_H
#define QGEMM_CHIPS_VERIFY_H

#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qgemm {

/// Reports each op, intrinsic and inline instruction in `root` that `chip`
/// lacks.
LogicalResult verifyChipSupports(Operation *root, const Chip &chip);

/// Checks that every `gpu.module` can become PTX, all for the same chip, and
/// returns that chip: the oldest one if there is no `gpu.module`. Returns null
/// after reporting an error.
const Chip *verifyLowered(ModuleOp module);

} // namespace mlir::qgemm

#endif // QGEMM_CHIPS_VERIFY_H
