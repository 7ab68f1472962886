#include "qgemm/Target/Ptxas.h"

#include "qgemm/Runtime/Capability.h"
#include "qgemm/Target/Process.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/VersionTuple.h"

using namespace mlir;
namespace runtime = ::qgemm::runtime;
namespace sys = llvm::sys;

static std::optional<std::string> getNamedPtxas() {
  return sys::Process::GetEnv("QGEMM_PTXAS");
}

std::string mlir::qgemm::findPtxas() {
  std::optional<std::string> named = getNamedPtxas();
  if (named == "")
    return "";
  llvm::ErrorOr<std::string> path =
      sys::findProgramByName(named.value_or("ptxas"));
  std::optional<std::string> home = sys::Process::GetEnv("CUDA_HOME");
  if (!path && !named && home)
    path = sys::findProgramByName("ptxas", {*home + "/bin"});
  return path ? *path : named.value_or("");
}

/// A cubin ends with the tables of its sections and segments.
static bool isWholeCubin(StringRef cubin) {
  llvm::ELF::Elf64_Ehdr header;
  if (cubin.size() < sizeof(header))
    return false;
  std::memcpy(&header, cubin.data(), sizeof(header));
  auto holds = [&](uint64_t offset, uint64_t count, uint64_t bytes) {
    return offset <= cubin.size() && count * bytes <= cubin.size() - offset;
  };
  return header.checkMagic() &&
         holds(header.e_shoff, header.e_shnum, header.e_shentsize) &&
         holds(header.e_phoff, header.e_phnum, header.e_phentsize);
}

/// Whether every chip that a ptxas lists in its `help` is newer than `chip`.
static bool listsOnlyNewerChips(StringRef help, StringRef chip) {
  SmallVector<StringRef> words;
  help.split(words, '\'');
  llvm::erase_if(words,
                 [](StringRef word) { return !runtime::getCapability(word); });
  return !words.empty() && llvm::all_of(words, [&](StringRef word) {
    return runtime::getCapability(word) > runtime::getCapability(chip);
  });
}

/// Whether every ptxas that reads this version of PTX can assemble its kernels
/// side by side.
static bool mayUseThreads(StringRef ptx) {
  llvm::VersionTuple version;
  return !version.tryParse(ptx.split(".version ").second.split('\n').first) &&
         version >= llvm::VersionTuple(8, 6);
}

static llvm::Expected<std::string> runPtxas(StringRef ptxas, StringRef ptx,
                                            StringRef chip) {
  SmallVector<StringRef> arguments = {"-arch", chip, "/proc/self/fd/0", "-o",
                                      "/proc/self/fd/1"};
  if (mayUseThreads(ptx))
    arguments.push_back("--split-compile=0");
  llvm::Expected<mlir::qgemm::ProcessOutput> run =
      mlir::qgemm::runProcess(ptxas, arguments, ptx);
  if (!run)
    return run.takeError();
  if (isWholeCubin(run->standardOutput))
    return std::move(run->standardOutput);
  std::string problem = run->standardError;
  if (!StringRef(run->standardOutput).starts_with(llvm::ELF::ElfMagic))
    problem += run->standardOutput;
  auto help =
      llvm::expectedToOptional(mlir::qgemm::runProcess(ptxas, {"--help"}, ""));
  if (help && listsOnlyNewerChips(help->standardOutput, chip))
    return llvm::createStringError(
        "it is too new for " + chip +
        ". Take the ptxas of CUDA 12.9, which `pip install "
        "'nvidia-cuda-nvcc-cu12==12.9.*'` puts in nvidia/cuda_nvcc/bin, and "
        "set QGEMM_PTXAS to its path");
  return llvm::createStringError(problem.empty() ? "it made no whole cubin"
                                                 : StringRef(problem).rtrim());
}

FailureOr<std::string> mlir::qgemm::assemble(StringRef ptx, StringRef chip,
                                             Location loc, bool isRequired) {
  std::optional<std::string> named = getNamedPtxas();
  std::string ptxas = findPtxas();
  if (ptxas.empty() && isRequired)
    return emitError(loc)
           << "expected a ptxas for " << chip
           << " in QGEMM_PTXAS, on the PATH or in CUDA_HOME, but got none";
  if (ptxas.empty())
    return std::string();
  llvm::Expected<std::string> cubin = runPtxas(ptxas, ptx, chip);
  if (cubin)
    return *cubin;
  std::string problem = llvm::toString(cubin.takeError());
  if (named || isRequired)
    return emitError(loc) << "cannot assemble with "
                          << (named ? "QGEMM_PTXAS=" + *named : ptxas) << ": "
                          << problem;
  emitWarning(loc) << "the driver assembles the PTX, because " << ptxas
                   << " cannot: " << problem;
  return std::string();
}
