// Ops that allocate, write and read shared and tensor memory.
#ifndef QGEMM_DIALECT_MEMORYOPS_H
#define QGEMM_DIALECT_MEMORYOPS_H

#include "qgemm/Dialect/TileOps.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/MemoryOps.h.inc"

#endif // QGEMM_DIALECT_MEMORYOPS_H
