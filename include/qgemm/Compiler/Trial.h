// Internal: what the library and qgemm-read, which it runs, say to each other.
#ifndef QGEMM_COMPILER_TRIAL_H
#define QGEMM_COMPILER_TRIAL_H

#include "llvm/ADT/StringRef.h"

namespace mlir::qgemm::trial {

// The one argument says what to do with standard input.

/// Prints bytecode as text, or else `kFailure` and the reason.
constexpr llvm::StringLiteral kConvert = "convert", kFailure = "error: ";
/// Parses and verifies text, and prints nothing.
constexpr llvm::StringLiteral kVerify = "verify";
/// Prints the line and column of each op before it verifies that op.
constexpr llvm::StringLiteral kLocate = "locate";

/// They surround the output. The second is missing after a crash.
constexpr llvm::StringLiteral kStartMark = "\x01started\x01",
                              kEndMark = "\x01returned\x01";

} // namespace mlir::qgemm::trial

#endif // QGEMM_COMPILER_TRIAL_H
