// Ops that move elements within a tile.
#ifndef QGEMM_DIALECT_EXCHANGEOPS_H
#define QGEMM_DIALECT_EXCHANGEOPS_H

#include "qgemm/Dialect/TileOps.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/ExchangeOps.h.inc"

#endif // QGEMM_DIALECT_EXCHANGEOPS_H
