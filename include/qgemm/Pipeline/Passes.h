// Internal: the passes that add to plans, and the one that calls them.
#ifndef QGEMM_PIPELINE_PASSES_H
#define QGEMM_PIPELINE_PASSES_H

#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qgemm {

/// On the module, until the plans are joined: a dictionary for each portable
/// copy.
constexpr StringLiteral kFallbacksAttr = "qgemm.fallbacks";
/// The names of the copy and of the function whose plan it joins.
constexpr StringLiteral kPortableKey = "portable", kOriginalKey = "original";
/// If that function is a probe, the attributes of its `qgemm.plan.probe`.
constexpr StringLiteral kScheduleKey = "schedule", kValuesKey = "values";

/// On the module: why a function has only its portable version, if one does.
constexpr StringLiteral kWithheldAttr = "qgemm.withheld";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qgemm/Pipeline/Passes.h.inc"

} // namespace mlir::qgemm

#endif // QGEMM_PIPELINE_PASSES_H
