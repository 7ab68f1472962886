// qgemm-tune: finds the fastest schedules of a file; see docs/guide/tuning.md.
#include "Outputs.h"
#include "Version.h"
#include "qgemm-c/Compiler.h"
#include "qgemm/Compiler/Source.h"
#include "qgemm/Scheduling/TuningFile.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"

using namespace llvm;
using namespace mlir::qgemm;

namespace {

struct Options {
  cl::OptionCategory category{"qgemm-tune options"};
  cl::list<std::string> files{cl::Positional, cl::OneOrMore,
                              cl::desc("<MLIR files>"), cl::cat(category)};
  cl::opt<std::string> output{
      "output", cl::value_desc("file"),
      cl::desc("Tuning file to add to (default: $QGEMM_TUNING)"),
      cl::cat(category)};
  cl::opt<bool> list{"list",
                     cl::desc("Only list the schedules, which needs no GPU"),
                     cl::cat(category)};
  cl::opt<std::string> chip{
      "chip", cl::desc("Chip to compile for (default: the GPU's)"),
      cl::cat(category)};
  cl::opt<std::string> function{"function",
                                cl::desc("Function to tune (default: all)"),
                                cl::cat(category)};
  cl::list<long long> rows{
      "rows", cl::CommaSeparated,
      cl::desc("Dynamic row counts to tune for (default: one in each range)"),
      cl::cat(category)};
  cl::opt<unsigned> size{"size",
                         cl::desc("Every other dynamic extent (default: 4096)"),
                         cl::cat(category)};
  cl::opt<unsigned> limit{
      "limit", cl::desc("Most schedules of the default atom (default: 40)"),
      cl::cat(category)};
  cl::opt<bool> force{"force", cl::desc("Tune again what the file already has"),
                      cl::cat(category)};
};

} // namespace

static const char *getOrNull(const cl::opt<std::string> &option) {
  return option.getNumOccurrences() ? option.c_str() : nullptr;
}

static int printProgress(void *, const char *text) {
  outs() << text << "\n";
  outs().flush();
  return outs().has_error();
}

static QGemmError *tune(const Options &options, const MemoryBuffer &source,
                        const char *output) {
  QGemmProgram *program = nullptr;
  if (QGemmError *error =
          qgemmProgramCreate(source.getBufferStart(), source.getBufferSize(),
                             source.getBufferIdentifier().str().c_str(),
                             getOrNull(options.chip), &program))
    return error;
  std::vector<int64_t> rows(options.rows.begin(), options.rows.end());
  QGemmTuneOptions request = {output,        getOrNull(options.function),
                              rows.data(),   rows.size(),
                              options.size,  options.limit,
                              options.force, printProgress,
                              nullptr};
  QGemmError *error = qgemmProgramTune(program, &request, nullptr);
  qgemmProgramDestroy(program);
  return error;
}

static int tuneFile(const Options &options, StringRef path,
                    const char *output) {
  Expected<SourceBuffer> source = readSource(path);
  if (!source)
    return finish(source.takeError());
  QGemmError *error = tune(options, **source, output);
  if (!error)
    return 0;
  errs() << qgemmErrorGetMessage(error) << "\n";
  qgemmErrorDestroy(error);
  return 1;
}

extern "C" int qgemmTuneMain(int argc, char **argv) {
  InitLLVM init(argc, argv);
  // LLVM's registry of options outlives this function.
  static Options options;
  cl::HideUnrelatedOptions(options.category);
  setVersionPrinter();
  cl::ParseCommandLineOptions(
      argc, argv, "Finds the fastest schedules for qgemm functions\n");

  std::string output = options.output.getNumOccurrences()
                           ? options.output
                           : sys::Process::GetEnv(kTuningVariable).value_or("");
  if (output.empty() && !options.list)
    return finish(
        errorAt(options.files.front(),
                "expected --output, QGEMM_TUNING or --list, but got none"));

  int status = 0;
  for (const std::string &path : options.files) {
    if (options.files.size() > 1)
      printProgress(nullptr, path.c_str());
    status |= tuneFile(options, path, options.list ? nullptr : output.c_str());
    if (Error error = flushStandardOutput())
      return finish(std::move(error));
  }
  return status;
}
