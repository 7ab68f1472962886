// The passes that choose ranges, atoms and schedules.
#ifndef QGEMM_SCHEDULING_PASSES_H
#define QGEMM_SCHEDULING_PASSES_H

#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qgemm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qgemm/Scheduling/Passes.h.inc"

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_PASSES_H
