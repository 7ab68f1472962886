// Rewrites the packing of four elements in three bytes to ops on whole words.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_SIXBITCODES_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_SIXBITCODES_H

#include "qgemm/Dialect/GraphOps.h"

namespace mlir::qgemm {

/// Null unless `op` is a pack or an unpack whose elements straddle words.
Value expandSixBitCodes(OpBuilder &builder, Operation *op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_SIXBITCODES_H
