// Internal: makes a file's bytes fit for MLIR's parser; see
// docs/reference/limits.md.
#ifndef QGEMM_COMPILER_SOURCE_H
#define QGEMM_COMPILER_SOURCE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qgemm {

using SourceBuffer = std::unique_ptr<llvm::MemoryBuffer>;

/// Text or bytecode, as UTF-8 text with plain line ends and no byte-order mark.
/// What the parser would not survive gives a located error.
llvm::Expected<SourceBuffer> prepareSource(StringRef bytes, StringRef name);

/// The same for a file, or for standard input if `path` is "-".
llvm::Expected<SourceBuffer> readSource(StringRef path);

} // namespace mlir::qgemm

#endif // QGEMM_COMPILER_SOURCE_H
