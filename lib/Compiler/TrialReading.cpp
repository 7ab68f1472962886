#include "TrialReading.h"

#include "qgemm/Compiler/Trial.h"
#include "qgemm/Target/Process.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::qgemm;

static std::string findReader() {
  Dl_info library = {};
  SmallString<256> path;
  if (!dladdr(reinterpret_cast<void *>(&findReader), &library) ||
      llvm::sys::fs::real_path(library.dli_fname, path))
    return "";
  return (llvm::sys::path::parent_path(path) + "/qgemm-read").str();
}

/// Found as the library loads, before the host can change its folder.
static const std::string kReader = findReader();

namespace {

struct Outcome {
  std::string output;
  bool hasReturned;
};

} // namespace

static llvm::Expected<Outcome> runTrial(StringRef task, StringRef bytes) {
  auto refuse = [](const Twine &reason) {
    return llvm::createStringError("cannot run " + Twine(kReader) +
                                   ", which must read this first: " + reason);
  };
  llvm::Expected<ProcessOutput> run = runProcess(kReader, task, bytes);
  if (!run)
    return refuse(toString(run.takeError()));
  StringRef output = run->standardOutput;
  if (!output.consume_front(trial::kStartMark))
    return refuse(StringRef(run->standardError).rtrim());
  bool hasReturned = output.consume_back(trial::kEndMark);
  return Outcome{output.str(), hasReturned};
}

llvm::Expected<std::string> qgemm::convertBytecode(StringRef bytes) {
  llvm::Expected<Outcome> run = runTrial(trial::kConvert, bytes);
  if (!run)
    return run.takeError();
  if (!run->hasReturned)
    return llvm::createStringError("expected bytecode that MLIR can read, but "
                                   "it is damaged or nested too deeply");
  if (StringRef error = run->output; error.consume_front(trial::kFailure))
    return llvm::createStringError("cannot read the bytecode: " + error);
  return std::move(run->output);
}

std::optional<Hazard> qgemm::findCrash(StringRef text) {
  llvm::Expected<Outcome> run = runTrial(trial::kVerify, text);
  if (!run)
    return Hazard{toString(run.takeError())};
  if (run->hasReturned)
    return std::nullopt;
  Hazard hazard = {"expected IR that MLIR can parse and verify, but it crashes "
                   "or hangs on this"};
  std::optional<Outcome> places =
      llvm::expectedToOptional(runTrial(trial::kLocate, text));
  if (!places || places->hasReturned)
    return hazard;
  auto [line, column] =
      StringRef(places->output).rsplit('\n').second.split(' ');
  if (llvm::to_integer(line, hazard.line))
    llvm::to_integer(column, hazard.column);
  return hazard;
}
