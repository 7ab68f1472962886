// Export of launch plans as JSON; docs/reference/launch-plan.md gives the
// format.
#ifndef QGEMM_TARGET_PLANEXPORT_H
#define QGEMM_TARGET_PLANEXPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::qgemm {

/// The launch plan of a lowered module.
FailureOr<std::string> exportPlan(ModuleOp module);

/// The plan and the PTX of a lowered module, as qgemmArtifactLoad takes them.
/// `withCubin` adds a cubin for the module's chip, and needs a ptxas.
FailureOr<std::string> exportArtifact(ModuleOp module, bool withCubin = false);

/// A plan for a module that is not lowered: each function has its sizes,
/// arguments and results, but no workspace and no launches.
FailureOr<std::string> exportSignatures(ModuleOp module);

/// What a plan calls the function `symbol`. A name that JSON or a C string
/// cannot hold is escaped as in MLIR text.
std::string getNameInPlan(StringRef symbol);

/// The function with a body that a plan calls `name`, or null.
func::FuncOp findSource(ModuleOp module, StringRef name);

} // namespace mlir::qgemm

#endif // QGEMM_TARGET_PLANEXPORT_H
