// qgemm-read: lets MLIR read what it may not survive, so that a crash or a hang
// ends this process and not the library's host. Only the library runs it.
#include "qgemm/Compiler/Dialects.h"
#include "qgemm/Compiler/Trial.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SourceMgr.h"

#include <csignal>
#include <fstream>
#include <sys/resource.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The verifier of `gpu.func` would read past its arguments, which crashes only
/// now and then. So the trial ends as if it had.
void exitAtTrap(Operation *op) {
  auto count = op->getAttrOfType<IntegerAttr>("workgroup_attributions");
  if (count && (count.getValue().isNegative() ||
                count.getValue().uge(uint64_t{1} << 31)))
    std::_Exit(EXIT_FAILURE);
}

struct Reader {
  explicit Reader(StringRef bytes) {
    DialectRegistry registry;
    registerReadDialects(registry);
    context.appendDialectRegistry(registry);
    context.allowUnregisteredDialects();
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
      if (error.empty() &&
          diagnostic.getSeverity() == DiagnosticSeverity::Error)
        error = diagnostic.str();
    });
    // Resources in bytecode are used in place, and may ask for an alignment.
    constexpr size_t kAlignment = 4096;
    auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        bytes.size(), "", llvm::Align(kAlignment));
    if (!copy)
      copy = llvm::WritableMemoryBuffer::getNewMemBuffer(0);
    llvm::copy(bytes.take_front(copy->getBufferSize()), copy->getBufferStart());
    sources->AddNewSourceBuffer(std::move(copy), SMLoc());
  }

  /// Nothing is freed, as that recurses and the process is about to end.
  ModuleOp read() {
    ParserConfig config(&context, /*verifyAfterParse=*/false);
    return parseSourceFile<ModuleOp>(sources, config).release();
  }

  LogicalResult verifyAll() {
    ModuleOp module = read();
    if (!module)
      return failure();
    module.walk(exitAtTrap);
    return verify(module);
  }

  /// Says where each op stands before it is verified.
  void verifyAloud(raw_ostream &stream) {
    AsmParserState state;
    Block *block = std::make_unique<Block>().release();
    if (failed(parseAsmSourceFile(*sources, block,
                                  ParserConfig(&context, false), &state)))
      return;
    block->walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
      if (const auto *definition = state.getOpDef(op)) {
        auto [line, column] = sources->getLineAndColumn(definition->loc.Start);
        (stream << "\n" << line << " " << column).flush();
      }
      exitAtTrap(op);
      return op->getName().verifyInvariants(op);
    });
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::shared_ptr<llvm::SourceMgr> sources =
      std::make_shared<llvm::SourceMgr>();
  std::string error;
};

/// Each flag that loses anything is set, since the command line gives defaults.
OpPrintingFlags getLosslessFlags() {
  constexpr int64_t kAll = std::numeric_limits<int64_t>::max();
  return OpPrintingFlags()
      .printGenericOpForm()
      .enableDebugInfo(true, /*prettyForm=*/false)
      .useLocalScope(false)
      .elideLargeElementsAttrs(kAll)
      .elideLargeResourceString(kAll)
      .printNameLocAsPrefix(false)
      .skipRegions(false);
}

void lower(int resource, rlim_t value) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, value);
  setrlimit(resource, &limit);
}

/// Allows time and memory in proportion to the input.
void confine(size_t inputBytes) {
  constexpr size_t kLeastSeconds = 2, kBytesPerSecond = 1 << 20;
  constexpr size_t kLeastMemory = size_t{1} << 30, kMemoryPerByte = 256;
  constexpr size_t kMostSlowdown = 15;
  size_t seconds = kLeastSeconds + inputBytes / kBytesPerSecond, pages = 0;
  lower(RLIMIT_CPU, seconds);
  lower(RLIMIT_CORE, 0);
  if (std::ifstream("/proc/self/statm") >> pages)
    lower(RLIMIT_AS, pages * llvm::sys::Process::getPageSizeEstimate() +
                         kLeastMemory + kMemoryPerByte * inputBytes);

  // The host may ignore or block these, which a new process inherits.
  for (int number : {SIGALRM, SIGXCPU})
    (void)std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  alarm(kMostSlowdown * seconds);
}

} // namespace

extern "C" int qgemmReadMain(int argc, char **argv) {
  StringRef task = argc == 2 ? argv[1] : "";
  if (!llvm::is_contained({trial::kConvert, trial::kVerify, trial::kLocate},
                          task)) {
    llvm::errs() << "qgemm-read is internal; libqgemm.so runs it\n";
    return EXIT_FAILURE;
  }
  auto input = llvm::MemoryBuffer::getSTDIN();
  if (!input) {
    llvm::errs() << input.getError().message() << "\n";
    return EXIT_FAILURE;
  }
  Reader reader((*input)->getBuffer());
  confine((*input)->getBufferSize());

  raw_ostream &stream = llvm::outs();
  (stream << trial::kStartMark).flush();
  bool isValid = true;
  if (task == trial::kVerify)
    isValid = succeeded(reader.verifyAll());
  else if (task == trial::kLocate)
    reader.verifyAloud(stream);
  else if (ModuleOp module = reader.read())
    module->print(stream, getLosslessFlags());
  else
    stream << trial::kFailure << reader.error;
  (stream << trial::kEndMark).flush();
  std::_Exit(isValid ? EXIT_SUCCESS : EXIT_FAILURE);
}
