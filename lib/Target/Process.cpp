#include "qgemm/Target/Process.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <array>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace llvm;

/// Avoids the numbers of the standard streams, which the host may have closed.
static int createFileInMemory() {
  int file = memfd_create("qgemm", MFD_CLOEXEC);
  if (file < 0 || file > STDERR_FILENO)
    return file;
  scope_exit closeFile([&] { close(file); });
  return fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static Error readAll(int file, std::string &contents) {
  auto buffer =
      MemoryBuffer::getOpenFileSlice(file, "", lseek(file, 0, SEEK_END), 0);
  if (!buffer)
    return errorCodeToError(buffer.getError());
  contents = (*buffer)->getBuffer();
  return Error::success();
}

Expected<mlir::qgemm::ProcessOutput>
mlir::qgemm::runProcess(StringRef program, ArrayRef<StringRef> arguments,
                        StringRef input) {
  SmallVector<int, 3> files;
  scope_exit closeFiles([&] { for_each(files, close); });
  std::array<std::string, 3> paths;
  for (std::string &path : paths) {
    int file = createFileInMemory();
    if (file < 0)
      return errorCodeToError(errnoAsErrorCode());
    files.push_back(file);
    path = "/proc/self/fd/" + std::to_string(file);
  }

  raw_fd_ostream stream(files[STDIN_FILENO], /*shouldClose=*/false);
  (stream << input).flush();
  if (std::error_code code = stream.error()) {
    stream.clear_error();
    return errorCodeToError(code);
  }

  SmallVector<StringRef> command = {program};
  append_range(command, arguments);
  std::string problem;
  bool hasNotStarted = false;
  sys::ExecuteAndWait(program, command, /*Env=*/std::nullopt,
                      {paths[0], paths[1], paths[2]}, /*SecondsToWait=*/0,
                      /*MemoryLimit=*/0, &problem, &hasNotStarted);
  if (hasNotStarted)
    return createStringError(Twine(problem));
  ProcessOutput output;
  if (Error error =
          joinErrors(readAll(files[STDOUT_FILENO], output.standardOutput),
                     readAll(files[STDERR_FILENO], output.standardError)))
    return error;
  return output;
}
