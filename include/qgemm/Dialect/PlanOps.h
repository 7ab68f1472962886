// Ops that describe a function's buffers and launches.
#ifndef QGEMM_DIALECT_PLANOPS_H
#define QGEMM_DIALECT_PLANOPS_H

#include "qgemm/Dialect/TileAttrs.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/SymbolTable.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/PlanOps.h.inc"

namespace mlir::qgemm {

/// On an argument and its buffer: memory may end so many elements into the last
/// slice along the first dimension.
constexpr StringLiteral kLastRowAttr = "qgemm.last_row";

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_PLANOPS_H
