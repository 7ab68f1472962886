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
/// On a declaration: the name of the plan that implements it.
constexpr StringLiteral kPlanAttrName = "qgemm.plan";

bool holdsQGemmOps(Operation *root);

/// Whether `function` shows that its module was not lowered, as against one
/// that the lowering passed over.
bool awaitsLowering(func::FuncOp function);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_FUNCTIONS_H
