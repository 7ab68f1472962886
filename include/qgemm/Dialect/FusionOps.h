// Ops that record how a graph will run.
#ifndef QGEMM_DIALECT_FUSIONOPS_H
#define QGEMM_DIALECT_FUSIONOPS_H

#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Dialect/Interfaces.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/FusionOps.h.inc"

#endif // QGEMM_DIALECT_FUSIONOPS_H
