// Epilogues that need a whole tile of the greatest width at a time.
#ifndef QGEMM_ANALYSIS_WIDEBLOCKS_H
#define QGEMM_ANALYSIS_WIDEBLOCKS_H

#include "llvm/ADT/StringRef.h"

namespace mlir::qgemm {

/// On a product: its merges and exchanges may span `kMaxAccumulatorColumns`.
constexpr llvm::StringLiteral kWideBlocksAttr = "qgemm.wide_blocks";

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_WIDEBLOCKS_H
