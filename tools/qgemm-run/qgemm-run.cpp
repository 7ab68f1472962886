// qgemm-run: runs, checks and times a function; see docs/reference/tools.md.
#include "Npy.h"
#include "Outputs.h"
#include "Version.h"
#include "qgemm/Compiler/Program.h"
#include "qgemm/Compiler/Source.h"
#include "qgemm/Evaluator/Evaluator.h"
#include "qgemm/Harness/Compare.h"
#include "qgemm/Harness/Perturb.h"
#include "qgemm/Harness/RandomInputs.h"
#include "qgemm/Target/PlanExport.h"
#include "qgemm/Transforms/Passes.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"

#include <chrono>

using namespace mlir;
using namespace mlir::qgemm;
using llvm::Error;
using llvm::Expected;
using llvm::outs;
namespace cl = llvm::cl;

namespace {

constexpr int64_t kDefaultSize = 16;

struct Options {
  cl::OptionCategory category{"qgemm-run options"};
  cl::opt<std::string> file{cl::Positional, cl::Required,
                            cl::desc("<MLIR file>"), cl::cat(category)};
  cl::opt<QGemmBackend> backend{
      "backend",
      cl::desc("Where to run (default: gpu if there is one, else eval, or sim "
               "with --check)"),
      cl::values(clEnumValN(QGemmBackendGPU, "gpu", "the kernels, on the GPU"),
                 clEnumValN(QGemmBackendSimulator, "sim",
                            "the kernels, simulated on the CPU"),
                 clEnumValN(QGemmBackendEvaluator, "eval",
                            "the source, evaluated on the CPU")),
      cl::cat(category)};
  cl::opt<std::string> chip{
      "chip", cl::desc("Chip to compile for (default: the GPU's)"),
      cl::cat(category)};
  cl::opt<std::string> function{
      "function", cl::desc("Function to run, if the file has several"),
      cl::cat(category)};
  cl::list<std::string> inputs{
      "input", cl::value_desc("file.npy"),
      cl::desc("One for each argument (default: random)"), cl::cat(category)};
  cl::list<std::string> outputs{"output", cl::value_desc("file.npy"),
                                cl::desc("One for each result"),
                                cl::cat(category)};
  cl::list<long long> sizes{"size", cl::CommaSeparated,
                            cl::desc("Dynamic extents of random inputs: one "
                                     "for all, or one for each (default: 16)"),
                            cl::cat(category)};
  cl::opt<uint64_t> seed{"seed", cl::desc("Seed of random inputs (default: 0)"),
                         cl::cat(category)};
  cl::opt<bool> check{"check",
                      cl::desc("Compare the results with the evaluator's"),
                      cl::cat(category)};
  cl::opt<bool> probes{
      "simulate-probes",
      cl::desc("Run no function, but simulate the runtime's check of schedules "
               "that have never run on a GPU"),
      cl::cat(category)};
  cl::opt<bool> bench{"bench", cl::desc("Time the function"),
                      cl::cat(category)};
};

class Runner {
public:
  explicit Runner(const Options &options) : options(options) {}

  Error run();
  void printRemarks();

private:
  Error compile();
  Error checkCount(size_t expected, size_t found, StringRef flag,
                   StringRef what) const;
  Error readArguments();
  Error makeArguments();
  Error execute(QGemmBackend on, std::vector<Array> &into);
  void printSummary();
  Expected<std::vector<Comparison>> compareWith(ArrayRef<Array> expected);
  Error check();
  Error bench();
  Error simulateProbes();

  Error toError(QGemmError *error) const;
  Type getElementType(const Array &array) const {
    return parseType(array.getType(), &program->context);
  }
  /// Null if the file holds only the function's kernels and plan.
  func::FuncOp getSource() const;

  const Options &options;
  QGemmBackend backend = QGemmBackendEvaluator;
  QGemmDeviceInfo gpu = {};
  Owned<QGemmProgram, qgemmProgramDestroy> program;
  const QGemmFunction *function = nullptr;
  size_t numRemarksPrinted = 0, numWarningsPrinted = 0;
  std::vector<Array> arguments, results;
};

} // namespace

static const char *getOrNull(const cl::opt<std::string> &option) {
  return option.getNumOccurrences() ? option.c_str() : nullptr;
}

static Expected<std::unique_ptr<llvm::MemoryBuffer>> readFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!buffer)
    return errorAt(path,
                   "cannot read the file: " + buffer.getError().message());
  return std::move(*buffer);
}

/// The runtime's errors have no location, so they get that of the file at
/// fault.
Error Runner::toError(QGemmError *error) const {
  if (!error)
    return Error::success();
  Owned<QGemmError, qgemmErrorDestroy> owned(error);
  StringRef message = qgemmErrorGetMessage(error);
  auto tensor = static_cast<size_t>(qgemmErrorGetTensor(error));
  if (tensor < options.inputs.size())
    return errorAt(options.inputs[tensor], message);
  if (message.split('\n').first.contains(": error: "))
    return llvm::createStringError(message);
  return errorAt(options.file, message);
}

func::FuncOp Runner::getSource() const {
  return findSource(program->getRaised(), qgemmFunctionGetName(function));
}

void Runner::printRemarks() {
  if (!program)
    return;
  while (const char *remark =
             qgemmProgramGetRemark(program.get(), numRemarksPrinted)) {
    llvm::errs() << remark << "\n";
    ++numRemarksPrinted;
  }
  if (!program->module)
    return;
  while (const char *warning =
             qgemmModuleGetWarning(program->module.get(), numWarningsPrinted)) {
    llvm::errs() << options.file << ": warning: " << warning << "\n";
    ++numWarningsPrinted;
  }
}

Error Runner::compile() {
  Expected<SourceBuffer> source = readSource(options.file);
  if (!source)
    return source.takeError();
  QGemmProgram *created = nullptr;
  if (Error error = toError(qgemmProgramCreate(
          (*source)->getBufferStart(), (*source)->getBufferSize(),
          (*source)->getBufferIdentifier().str().c_str(),
          getOrNull(options.chip), &created)))
    return error;
  program.reset(created);
  if (options.probes)
    return toError(program->attempt(
        [&] { return success(program->getPlan(QGemmBackendSimulator)); }));

  bool isChosen = options.backend.getNumOccurrences();
  backend = isChosen ? options.backend : QGemmBackendGPU;
  if (backend == QGemmBackendGPU) {
    if (Error error = toError(qgemmDeviceGetInfo(QGEMM_CURRENT_DEVICE, &gpu))) {
      if (isChosen)
        return llvm::createStringError(
            toString(std::move(error)) + "\n" + options.file +
            ": note: --backend=sim and --backend=eval need no GPU");
      // Only one who has a driver expects a GPU.
      std::string reason = toString(std::move(error));
      if (size_t start = reason.find("expected a driver for");
          start != std::string::npos)
        llvm::errs() << options.file << ": warning: running on the CPU: "
                     << reason.substr(start) << "\n";
      backend = options.check ? QGemmBackendSimulator : QGemmBackendEvaluator;
    }
  }
  if (backend == QGemmBackendGPU) {
    program->smCount = gpu.smCount;
    program->card = gpu.name;
  }
  return toError(qgemmProgramFindFunction(
      created, backend, getOrNull(options.function), &function));
}

Error Runner::checkCount(size_t expected, size_t found, StringRef flag,
                         StringRef what) const {
  if (found == 0 || found == expected)
    return Error::success();
  return errorAt(options.file, "expected " + Twine(expected) + " " + flag +
                                   ", one for each " + what + " of '" +
                                   qgemmFunctionGetName(function) +
                                   "', but got " + Twine(found));
}

Error Runner::readArguments() {
  if (!options.sizes.empty())
    return errorAt(options.file, "expected --input or --size, but got both");
  for (StringRef path : options.inputs) {
    auto file = readFile(path);
    if (!file)
      return file.takeError();
    Expected<Array> array = parseNpy((*file)->getBuffer());
    if (!array)
      return errorAt(path, toString(array.takeError()));
    arguments.push_back(std::move(*array));
  }
  return Error::success();
}

Error Runner::makeArguments() {
  size_t numSizes = qgemmFunctionGetNumSizes(function);
  SmallVector<int64_t> sizes(options.sizes.begin(), options.sizes.end());
  if (sizes.empty())
    sizes.assign(numSizes, kDefaultSize);
  else if (sizes.size() == 1 && numSizes > 1)
    sizes.assign(numSizes, options.sizes.front());
  if (Error error =
          checkCount(numSizes, sizes.size(), "--size", "dynamic extent"))
    return error;

  std::vector<QGemmTensor> tensors(qgemmFunctionGetNumArguments(function));
  if (Error error = toError(qgemmFunctionDescribeArguments(
          function, sizes.data(), tensors.data())))
    return error;
  std::mt19937_64 generator(options.seed);
  func::FuncOp source = getSource();
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    Expected<Array> array = Array::create(tensor);
    if (!array)
      return errorAt(options.file, toString(array.takeError()));
    fillRandomly(*array, getElementType(*array),
                 source ? source.getArgument(index) : Value(), generator);
    arguments.push_back(std::move(*array));
  }
  if (source)
    fillIndices(arguments, source.getArguments(), generator);
  return Error::success();
}

Error Runner::execute(QGemmBackend on, std::vector<Array> &into) {
  const QGemmFunction *entry = nullptr;
  if (Error error = toError(qgemmProgramFindFunction(
          program.get(), on, qgemmFunctionGetName(function), &entry)))
    return error;
  std::vector<QGemmTensor> tensors(qgemmFunctionGetNumResults(entry));
  if (Error error = toError(qgemmFunctionInferResults(
          entry, Operands(arguments, {}).get()->arguments, arguments.size(),
          tensors.data())))
    return error;
  for (const QGemmTensor &tensor : tensors) {
    Expected<Array> array = Array::create(tensor);
    if (!array)
      return errorAt(options.file, toString(array.takeError()));
    into.push_back(std::move(*array));
  }
  return toError(qgemmProgramRun(program.get(), on, entry,
                                 Operands(arguments, into).get()));
}

void Runner::printSummary() {
  outs() << "ran " << qgemmFunctionGetName(function) << "(";
  llvm::interleaveComma(arguments, outs(), [](const Array &array) {
    outs() << array.printType();
  });
  if (backend == QGemmBackendEvaluator)
    outs() << ") on the CPU, in the evaluator\n";
  else if (backend == QGemmBackendSimulator)
    outs() << ") on the CPU, in the simulator, as " << program->chip->name
           << "\n";
  else
    outs() << ") on the GPU, " << gpu.name << ", as " << program->chip->name
           << "\n";
  for (auto [index, result] : llvm::enumerate(results))
    outs() << "result " << index << ": " << result.printType() << ", "
           << describeValues(result, getElementType(result)) << "\n";
}

Expected<std::vector<Comparison>>
Runner::compareWith(ArrayRef<Array> expected) {
  // In this form, each value that kernels may approximate has an op of its own.
  OwningOpRef<ModuleOp> module = program->getRaised().clone();
  OwningOpRef<func::FuncOp> perturbed;
  func::FuncOp source;
  if (Error error = toError(program->attempt([&] {
        PassManager manager = PassManager::on<ModuleOp>(&program->context);
        manager.addPass(createNormalizePass());
        manager.addPass(createExpandQuantizationPass());
        if (failed(manager.run(*module)))
          return failure();
        source = findSource(*module, qgemmFunctionGetName(function));
        perturbed = source.clone();
        return perturb(*perturbed);
      })))
    return error;

  Evaluation evaluation(*perturbed);
  BlockArgument differs;
  return compare(
      results, expected, source, [&](uint32_t seed, ArrayRef<Array> into) {
        Operands operands(arguments, into, &seed);
        const QGemmOperands &all = *operands.get();
        return toError(program->attempt([&] {
          return evaluation.run(
              getHostTensors(all.arguments, all.numArguments),
              getHostTensors(all.results, all.numResults),
              std::exchange(differs, perturbed->getArguments().back()));
        }));
      });
}

Error Runner::check() {
  if (backend == QGemmBackendEvaluator) {
    llvm::errs() << options.file
                 << ": warning: --check has nothing to compare, since the "
                    "evaluator made the results; use --backend=sim or gpu\n";
    return Error::success();
  }
  std::vector<Array> expected;
  if (Error error = execute(QGemmBackendEvaluator, expected))
    return error;
  Expected<std::vector<Comparison>> comparisons = compareWith(expected);
  if (!comparisons)
    return comparisons.takeError();

  Error errors = Error::success();
  for (auto [index, comparison] : llvm::enumerate(*comparisons)) {
    if (comparison.agrees)
      outs() << "result " << index
             << " agrees with the evaluator: " << comparison.summary << "\n";
    else
      errors = joinErrors(
          std::move(errors),
          errorAt(options.file,
                  "result " + Twine(index) +
                      " differs from the evaluator's: " + comparison.summary));
  }
  return errors;
}

Error Runner::bench() {
  Operands operands(arguments, results);
  if (backend != QGemmBackendGPU) {
    auto start = std::chrono::steady_clock::now();
    if (Error error = toError(
            qgemmProgramRun(program.get(), backend, function, operands.get())))
      return error;
    std::chrono::duration<double, std::micro> time =
        std::chrono::steady_clock::now() - start;
    outs() << llvm::format("%.2f us for one call on the CPU\n", time.count());
    return Error::success();
  }

  QGemmModule *module = nullptr;
  double microseconds = 0;
  if (Error error = toError(
          qgemmProgramGetModule(program.get(), QGEMM_CURRENT_DEVICE, &module)))
    return error;
  if (Error error =
          toError(qgemmModuleTime(module, function, operands.get(),
                                  QGEMM_CURRENT_DEVICE, &microseconds)))
    return error;
  double bytes = 0;
  for (const Array &array : llvm::concat<Array>(arguments, results))
    bytes += array.getBytes().size();
  outs() << llvm::format(
      "%.2f us per call, %.1f GB/s of arguments and results\n", microseconds,
      bytes / microseconds / 1e3);
  return Error::success();
}

Error Runner::simulateProbes() {
  if (program->plan->probes.empty())
    outs() << "no probes: every schedule has run on a GPU\n";
  for (const auto &probe : program->plan->probes) {
    std::string difference;
    if (Error error = toError(program->simulateProbe(probe, difference)))
      return error;
    if (!difference.empty())
      return errorAt(options.file,
                     "a small case of " + probe.schedule + " " + difference);
    outs() << probe.schedule << " agrees with the portable schedule\n";
  }
  return Error::success();
}

Error Runner::run() {
  if (Error error = compile())
    return error;
  printRemarks();
  if (options.probes)
    return simulateProbes();
  if (Error error = checkCount(qgemmFunctionGetNumArguments(function),
                               options.inputs.size(), "--input", "argument"))
    return error;
  if (Error error = checkCount(qgemmFunctionGetNumResults(function),
                               options.outputs.size(), "--output", "result"))
    return error;
  if (Error error = checkOutputPaths(options.outputs))
    return error;
  if (Error error = options.inputs.empty() ? makeArguments() : readArguments())
    return error;

  if (Error error = execute(backend, results))
    return error;
  if (Error error =
          writeOutputs(options.outputs, [&](size_t index, raw_ostream &stream) {
            printNpy(results[index], stream);
          }))
    return error;
  // With --output, standard output may be one of the files.
  if (options.outputs.empty())
    printSummary();
  if (Error error = options.check ? check() : Error::success())
    return error;
  return options.bench ? bench() : Error::success();
}

extern "C" int qgemmRunMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  // LLVM's registry of options outlives this function.
  static Options options;
  cl::HideUnrelatedOptions(options.category);
  setVersionPrinter();
  cl::ParseCommandLineOptions(argc, argv, "Runs a qgemm function\n");

  Runner runner(options);
  Error error = runner.run();
  error = joinErrors(std::move(error), flushStandardOutput());
  runner.printRemarks();
  return finish(std::move(error));
}
