#include "Bench.h"

#include "qgemm/Harness/Compare.h"
#include "qgemm/Harness/Perturb.h"
#include "qgemm/Harness/RandomInputs.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Runtime/Probe.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

Error mlir::qgemm::toError(QGemmError *error) {
  Owned<QGemmError, qgemmErrorDestroy> owned(error);
  return error ? createStringError(Twine(qgemmErrorGetMessage(error)))
               : Error::success();
}

static Error compile(StringRef source, const Card &card,
                     const QGemmDeviceInfo &gpu, Build &build) {
  QGemmProgram *program = nullptr;
  if (Error error = toError(qgemmProgramCreate(
          source.data(), source.size(), nullptr, card.chip.c_str(), &program)))
    return error;
  build.program.reset(program);
  program->smCount = card.smCount;
  program->card = card.name;
  if (Error error = toError(qgemmProgramSetTuning(program, "", nullptr, 0)))
    return error;
  if (Error error = toError(qgemmProgramFindFunction(program, QGemmBackendGPU,
                                                     nullptr, &build.function)))
    return error;
  return toError(program->attempt([&] {
    build.module = program->getModule(gpu);
    return success(build.module);
  }));
}

std::vector<Build>
mlir::qgemm::compileAll(func::FuncOp variant,
                        ArrayRef<SmallVector<ScheduleAttr>> schedules,
                        const Card &card) {
  std::vector<Build> builds(schedules.size());
  // Other threads may have another current device, so this one asks.
  QGemmDeviceInfo gpu = {};
  qgemmErrorDestroy(qgemmDeviceGetInfo(QGEMM_CURRENT_DEVICE, &gpu));
  llvm::DefaultThreadPool pool;
  for (size_t index = 0; index < builds.size(); ++index) {
    // Each build has a context of its own.
    std::string source;
    llvm::raw_string_ostream stream(source);
    if (failed(
            writeBytecodeToFile(*isolate(variant, schedules[index]), stream))) {
      builds[index].problem = "cannot write the function as bytecode";
      continue;
    }
    pool.async([&, &build = builds[index], source = std::move(source)] {
      build.problem = toString(compile(source, card, gpu, build));
    });
  }
  pool.wait();
  return builds;
}

Expected<std::string> mlir::qgemm::findSubstitution(const Build &build) {
  if (auto reason =
          (*build.program->lowered)->getAttrOfType<StringAttr>(kWithheldAttr))
    return reason.str();
  if (!build.program->plan->probes.empty() &&
      ::qgemm::runtime::isPortableForced())
    return "QGEMM_PORTABLE replaces a schedule that has never run on a GPU";
  if (Error error =
          toError(qgemmModuleLoad(build.module, QGEMM_CURRENT_DEVICE)))
    return error;
  const char *warning = qgemmModuleGetWarning(build.module, 0);
  return warning ? warning : "";
}

Type Bench::getElementType(const Array &array) const {
  return parseType(array.getType(), variant->getContext());
}

static Error allocate(ArrayRef<QGemmTensor> tensors,
                      std::vector<Array> &arrays) {
  for (const QGemmTensor &tensor : tensors) {
    Expected<Array> array = Array::create(tensor);
    if (!array)
      return array.takeError();
    arrays.push_back(std::move(*array));
  }
  return Error::success();
}

static Error run(const Build &build, ArrayRef<Array> arguments,
                 ArrayRef<Array> results, uint32_t *seed = nullptr) {
  return toError(qgemmModuleRun(build.module, build.function,
                                Operands(arguments, results, seed).get(),
                                QGEMM_CURRENT_DEVICE));
}

Expected<Bench> Bench::create(func::FuncOp variant, ArrayRef<int64_t> sizes,
                              const Build &reference) {
  const QGemmFunction *function = reference.function;
  std::vector<QGemmTensor> arguments(qgemmFunctionGetNumArguments(function));
  std::vector<QGemmTensor> results(qgemmFunctionGetNumResults(function));
  if (Error error = toError(qgemmFunctionDescribeArguments(
          function, sizes.data(), arguments.data())))
    return error;
  if (Error error = toError(qgemmFunctionInferResults(
          function, arguments.data(), arguments.size(), results.data())))
    return error;

  Bench bench(variant, {reference.program->chip->name.str(),
                        reference.program->smCount});
  if (Error error = allocate(arguments, bench.arguments))
    return error;
  for (std::vector<Array> *arrays : {&bench.expected, &bench.found})
    if (Error error = allocate(results, *arrays))
      return error;
  std::mt19937_64 generator; // NOLINT(cert-msc51-cpp): runs are to repeat.
  for (auto [array, value] : llvm::zip(bench.arguments, variant.getArguments()))
    fillRandomly(array, bench.getElementType(array), value, generator);
  fillIndices(bench.arguments, variant.getArguments(), generator);
  if (Error error = run(reference, bench.arguments, bench.expected))
    return error;

  // Against such results, a kernel that does nothing would pass, and win.
  if (llvm::none_of(bench.expected, [&](const Array &array) {
        return hasDistinctValues(array, bench.getElementType(array));
      }))
    return createStringError(
        "cannot check schedules, because random arguments give results that "
        "are all equal or not finite");
  return bench;
}

Error Bench::runPerturbed(uint32_t seed, ArrayRef<Array> results) {
  if (!perturbed) {
    OwningOpRef<func::FuncOp> copy = variant.clone();
    if (failed(perturb(*copy)))
      return createStringError("cannot add a seed to the function");
    perturbed =
        std::move(compileAll(*copy, SmallVector<ScheduleAttr>(), card).front());
  }
  if (!perturbed->problem.empty())
    return createStringError("cannot tell whether rounding explains results "
                             "that differ from the default schedule's: " +
                             Twine(perturbed->problem));
  return run(*perturbed, arguments, results, &seed);
}

Error Bench::check(const Build &build) {
  if (!build.problem.empty())
    return createStringError(Twine(build.problem));
  Expected<std::string> substitution = findSubstitution(build);
  if (!substitution)
    return substitution.takeError();
  if (!substitution->empty())
    return createStringError(Twine(*substitution));
  if (Error error = run(build, arguments, found))
    return error;
  Expected<std::vector<Comparison>> comparisons = compare(
      found, expected, variant, [&](uint32_t seed, ArrayRef<Array> results) {
        return runPerturbed(seed, results);
      });
  if (!comparisons)
    return comparisons.takeError();
  for (auto [index, comparison] : llvm::enumerate(*comparisons)) {
    if (!comparison.agrees)
      return createStringError(
          "result " + Twine(index) +
          " differs from the default schedule's: " + comparison.summary);
  }
  return Error::success();
}

Expected<double> Bench::time(const Build &build) {
  double microseconds = 0;
  if (Error error = toError(qgemmModuleTime(
          build.module, build.function, Operands(arguments, found).get(),
          QGEMM_CURRENT_DEVICE, &microseconds)))
    return error;
  return microseconds;
}
