// Runs another program, whatever the host has done to its signals and streams.
#ifndef QGEMM_TARGET_PROCESS_H
#define QGEMM_TARGET_PROCESS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace mlir::qgemm {

/// There is no exit status, because a host that ignores SIGCHLD gets none. So
/// the output must show whether it is whole.
struct ProcessOutput {
  std::string standardOutput, standardError;
};

/// The program's three streams are files in memory, so it needs no temporary
/// folder. Fails only if it cannot start.
llvm::Expected<ProcessOutput>
runProcess(llvm::StringRef program, llvm::ArrayRef<llvm::StringRef> arguments,
           llvm::StringRef input);

} // namespace mlir::qgemm

#endif // QGEMM_TARGET_PROCESS_H
