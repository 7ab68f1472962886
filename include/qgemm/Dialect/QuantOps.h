// Formats, and the ops that encode and decode them.
#ifndef QGEMM_DIALECT_QUANTOPS_H
#define QGEMM_DIALECT_QUANTOPS_H

#include "qgemm/Dialect/Blocks.h"
#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Dialect/QuantFormula.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "qgemm/Dialect/QuantEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qgemm/Dialect/QuantAttrs.h.inc"

namespace mlir::qgemm {
/// The type of the global scale of a tensor or a vector.
Type getGlobalScaleType(Type values);
} // namespace mlir::qgemm

#define GET_OP_CLASSES
#include "qgemm/Dialect/QuantOps.h.inc"

#endif // QGEMM_DIALECT_QUANTOPS_H
