// Which functions are qgemm's; see docs/guide/embedding.md.
#ifndef QGEMM_ANALYSIS_FUNCTIONS_H
#define QGEMM_ANALYSIS_FUNCTIONS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

/// On a function: no pass of qgemm touches it.
constexpr StringLiteral kSkipAttrName = "qgemm.skip";
/// On a function: it is compiled without recognition.
constexpr StringLiteral kAsWrittenAttrName = "qgemm.as_written";
/// On a function: its results may leave out the rows that are in no group, and
/// the slices that no index of a scatter names.
constexpr StringLiteral kSkipUnusedRowsAttrName = "qgemm.skip_unused_rows";
/// On a linalg op: it fills the rows of its first operand that are in no group.
constexpr StringLiteral kFillsRowsAttr = "qgemm.fills_rows";
/// On a result: the number of the argument whose memory it may have.
constexpr StringLiteral kInPlaceAttrName = "qgemm.in_place";
/// On such a result: a scatter changes some of that argument's slices.
constexpr StringLiteral kKeepsAttrName = "qgemm.keeps";
/// On a function: it only runs if each size is a multiple of its entry here.
constexpr StringLiteral kMultiplesAttr = "qgemm.multiples";
/// On its copy for all other sizes: the same entries.
constexpr StringLiteral kRaggedAttr = "qgemm.ragged";
/// On a take: its source is a small table that no index can leave.
constexpr StringLiteral kLookupAttr = "qgemm.lookup";
/// On a declaration: the name of the plan that implements it.
constexpr StringLiteral kPlanAttrName = "qgemm.plan";

/// Whether `function` is host code for kernels of the user's own.
bool launchesKernels(func::FuncOp function);

/// Whether qgemm compiles `function`: it has a body and results, takes and
/// returns only tensors and scalars, and launches no kernel itself.
bool isTensorFunction(func::FuncOp function);

/// The argument whose memory a result may have, or null.
BlockArgument getInPlaceArgument(func::FuncOp function, unsigned result);

bool holdsQGemmOps(Operation *root);

/// Whether `function` shows that its module was not lowered, as against one
/// that the lowering passed over.
bool awaitsLowering(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_FUNCTIONS_H
