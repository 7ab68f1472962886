// The directive `custom<Block>` of ops' formats.
#ifndef QGEMM_LIB_DIALECT_GRAPH_BLOCKSYNTAX_H
#define QGEMM_LIB_DIALECT_GRAPH_BLOCKSYNTAX_H

#include "qgemm/Dialect/Blocks.h"

namespace mlir::qgemm {

inline ParseResult parseBlock(OpAsmParser &parser, DenseI64ArrayAttr &attr) {
  SmallVector<int64_t> block;
  if (parseBlockShape(parser, block))
    return failure();
  attr = parser.getBuilder().getDenseI64ArrayAttr(block);
  return success();
}

inline void printBlock(OpAsmPrinter &printer, Operation *,
                       DenseI64ArrayAttr attr) {
  printBlockShape(printer, attr.asArrayRef());
}

} // namespace mlir::qgemm

#endif // QGEMM_LIB_DIALECT_GRAPH_BLOCKSYNTAX_H
