// Compiles a program, step by step.
#include "qgemm/Compiler/Program.h"

#include "qgemm/Compiler/Dialects.h"
#include "qgemm/Compiler/Schedules.h"
#include "qgemm/Compiler/Source.h"
#include "qgemm/Pipeline.h"
#include "qgemm/Runtime/Capability.h"
#include "qgemm/Runtime/Error.h"
#include "qgemm/Target/PTX.h"
#include "qgemm/Target/PlanExport.h"
#include "qgemm/Target/Ptxas.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qgemm;
namespace runtime = ::qgemm::runtime;

static StringRef getSeverityName(DiagnosticSeverity severity) {
  switch (severity) {
  case DiagnosticSeverity::Note:
    return "note";
  case DiagnosticSeverity::Warning:
    return "warning";
  case DiagnosticSeverity::Remark:
    return "remark";
  case DiagnosticSeverity::Error:
    break;
  }
  return "error";
}

static std::string print(const Diagnostic &diagnostic, StringRef fileName) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  stream << (place ? place.getFilename().getValue() : fileName);
  if (place && place.getLine())
    stream << ":" << place.getLine() << ":" << place.getColumn();
  stream << ": " << getSeverityName(diagnostic.getSeverity()) << ": "
         << diagnostic;
  for (const Diagnostic &note : diagnostic.getNotes())
    stream << "\n" << print(note, fileName);
  return text;
}

QGemmProgram::QGemmProgram(StringRef fileName)
    : fileName(fileName), context(MLIRContext::Threading::DISABLED) {
  DialectRegistry registry;
  registerReadDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    std::string text = print(diagnostic, this->fileName);
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += (errors.empty() ? "" : "\n") + text;
    else if (knownRemarks.insert(text).second)
      remarks.push_back(std::move(text));
  });
}

QGemmError *QGemmProgram::attempt(function_ref<LogicalResult()> steps) {
  std::lock_guard lock(mutex);
  errors.clear();
  if (succeeded(steps()) && errors.empty())
    return nullptr;
  if (errors.empty())
    emitError(UnknownLoc::get(&context), "a step failed without saying why");
  return new QGemmError{errors};
}

LogicalResult QGemmProgram::report(QGemmError *error) {
  Owned<QGemmError, qgemmErrorDestroy> owned(error);
  if (!error)
    return success();
  return emitError(UnknownLoc::get(&context), error->message);
}

LogicalResult QGemmProgram::parse(StringRef bytes, const char *chipName) {
  if (!chipName) {
    chipName = kDefaultChip.data();
    qgemmErrorDestroy(qgemmDeviceGetChip(QGEMM_CURRENT_DEVICE, &chipName));
    QGemmDeviceInfo gpu = {};
    qgemmErrorDestroy(qgemmDeviceGetInfo(QGEMM_CURRENT_DEVICE, &gpu));
    smCount = gpu.smCount;
    card = gpu.name;
  }
  chip = findChip(chipName, UnknownLoc::get(&context));
  if (!chip)
    return failure();
  llvm::Expected<SourceBuffer> buffer = prepareSource(bytes, fileName);
  if (!buffer) {
    errors = toString(buffer.takeError());
    return failure();
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(*buffer), SMLoc());
  source = parseSourceFile<ModuleOp>(sources, &context);
  if (!source)
    return failure();
  // The evaluator runs the source as it is written, with the plan's signature.
  PassManager manager = PassManager::on<ModuleOp>(&context);
  manager.addPass(createRaiseMemRefsPass());
  if (context.getLoadedDialect("quant"))
    manager.addPass(createExpandQuantCastsPass());
  manager.addPass(createRaiseReshapesPass());
  manager.addPass(createAdaptSignaturesPass());
  return manager.run(*source);
}

ModuleOp QGemmProgram::getRaised() {
  if (!raised) {
    raised = source->clone();
    PassManager manager = PassManager::on<ModuleOp>(&context);
    manager.addPass(createRecognizePass());
    if (failed(manager.run(*raised)))
      raised = source->clone();
  }
  return *raised;
}

static void configure(LowerToNVVMOptions &options,
                      const QGemmProgram &program) {
  options.chip = program.chip->name.str();
  options.smCount = program.smCount;
  options.card = program.card;
  options.claim = Claim::All;
  if (program.tuningFile)
    options.tuning = *program.tuningFile;
  options.tuningText = program.tuningText;
}

LogicalResult QGemmProgram::lower() {
  if (lowered)
    return success();
  LowerToNVVMOptions options;
  configure(options, *this);
  PassManager manager = PassManager::on<ModuleOp>(&context);
  buildLowerToNVVMPipeline(manager, options);
  OwningOpRef<ModuleOp> copy = source->clone();
  // No thread outlives the call, so the process may fork.
  context.enableMultithreading();
  LogicalResult result = manager.run(*copy);
  context.disableMultithreading();
  if (failed(result) || !errors.empty())
    return failure();
  lowered = std::move(copy);
  return success();
}

static FailureOr<std::string> makeText(QGemmProgram &program, QGemmText kind) {
  if (kind == QGemmTextSignatures)
    return exportSignatures(*program.source);
  if (kind == QGemmTextSchedules) {
    LowerToNVVMOptions options;
    configure(options, program);
    return exportSchedules(*program.source, options);
  }
  if (failed(program.lower()))
    return failure();
  if (kind == QGemmTextPlan)
    return exportPlan(*program.lowered);
  if (kind == QGemmTextPTX)
    return translateToPTX(*program.lowered);
  std::string text;
  llvm::raw_string_ostream stream(text);
  program.lowered->print(stream, OpPrintingFlags().assumeVerified());
  return text;
}

const std::string *QGemmProgram::getText(QGemmText kind) {
  if (static_cast<size_t>(kind) >= texts.size()) {
    emitError(UnknownLoc::get(&context), "expected a QGemmText, but got ")
        << static_cast<int>(kind);
    return nullptr;
  }
  std::optional<std::string> &text = texts[kind];
  if (!text) {
    FailureOr<std::string> made = makeText(*this, kind);
    if (failed(made) || !errors.empty())
      return nullptr;
    text = std::move(*made);
  }
  return &*text;
}

const QGemmPlan *QGemmProgram::getPlan(QGemmBackend backend) {
  bool isLowered = backend != QGemmBackendEvaluator;
  if (auto kernels = source->getOps<gpu::GPUModuleOp>();
      !isLowered && !kernels.empty() &&
      source->getOps<func::FuncOp>().empty()) {
    emitError((*kernels.begin()).getLoc(),
              "expected a function on tensors for the evaluator, but got "
              "only kernels; use the back end sim or gpu");
    return nullptr;
  }
  auto &owner = isLowered ? plan : signatures;
  if (!owner) {
    const std::string *json =
        getText(isLowered ? QGemmTextPlan : QGemmTextSignatures);
    QGemmPlan *parsed = nullptr;
    if (json &&
        succeeded(report(qgemmPlanParse(json->data(), json->size(), &parsed))))
      owner.reset(parsed);
  }
  return owner.get();
}

const std::string *QGemmProgram::getCubin(const QGemmDeviceInfo &gpu) {
  if (cubin)
    return &*cubin;
  const std::string *ptx = getText(QGemmTextPTX);
  if (!ptx)
    return nullptr;

  // A cubin runs only on the GPU's own generation. The runtime refuses a GPU
  // that cannot run the chip's code at all.
  FailureOr<std::string> assembled = std::string();
  if (runtime::runsOn(chip->name, gpu.capability))
    assembled = assemble(*ptx,
                         runtime::isPortable(chip->name)
                             ? runtime::getPortableChip(gpu.capability)
                             : chip->name.str(),
                         UnknownLoc::get(&context));
  return failed(assembled) ? nullptr : &cubin.emplace(std::move(*assembled));
}

const std::string *QGemmProgram::getArtifact(bool withCubin) {
  std::optional<std::string> &artifact = artifacts[withCubin];
  if (artifact)
    return &*artifact;
  if (failed(lower()))
    return nullptr;
  FailureOr<std::string> made = exportArtifact(*lowered, withCubin);
  return failed(made) ? nullptr : &artifact.emplace(std::move(*made));
}

QGemmModule *QGemmProgram::getModule(const QGemmDeviceInfo &gpu) {
  if (module)
    return module.get();
  const std::string *image = getCubin(gpu);
  QGemmModule *created = nullptr;
  if (image && getPlan(QGemmBackendGPU) &&
      succeeded(report(qgemmModuleCreate(
          plan.get(), getText(QGemmTextPTX)->c_str(),
          image->empty() ? nullptr : image->data(), image->size(), &created))))
    module.reset(created);
  return created;
}

QGemmError *qgemmDeviceGetChip(int device, const char **chip) {
  QGemmDeviceInfo gpu;
  if (QGemmError *error = qgemmDeviceGetInfo(device, &gpu))
    return error;
  int64_t sharedBytes = 0;
  if (QGemmError *error = qgemmDeviceGetSharedBytes(device, &sharedBytes))
    return error;
  for (const Chip &candidate : llvm::reverse(getChips())) {
    if (runtime::runsOn(candidate.name, gpu.capability) &&
        candidate.sharedBytes <= sharedBytes) {
      *chip = candidate.name.data();
      return nullptr;
    }
  }
  return new QGemmError{("expected a GPU of " + getChips().front().name +
                         " or later, but got " + gpu.name + ", which is " +
                         runtime::getPortableChip(gpu.capability) + " with " +
                         Twine(sharedBytes) + " bytes of shared memory")
                            .str()};
}

const char *qgemmFindPtxas() {
  thread_local std::string path;
  return (path = findPtxas()).c_str();
}

QGemmError *qgemmProgramCreate(const char *source, size_t bytes,
                               const char *fileName, const char *chip,
                               QGemmProgram **program) {
  auto created =
      std::make_unique<QGemmProgram>(fileName ? fileName : "<source>");
  QGemmError *error = created->attempt(
      [&] { return created->parse(StringRef(source, bytes), chip); });
  if (!error)
    *program = created.release();
  return error;
}

void qgemmProgramDestroy(QGemmProgram *program) { delete program; }

const char *qgemmProgramGetChip(const QGemmProgram *program) {
  return program->chip->name.data();
}

static LogicalResult checkUncompiled(QGemmProgram &program, StringRef setting) {
  if (!program.lowered && !program.texts[QGemmTextSchedules])
    return success();
  return emitError(UnknownLoc::get(&program.context), "expected the ")
         << setting
         << " to be set before anything is compiled, but it came after";
}

QGemmError *qgemmProgramSetSmCount(QGemmProgram *program, int64_t smCount) {
  return program->attempt([&]() -> LogicalResult {
    if (smCount < 0 || smCount > UINT16_MAX)
      return emitError(UnknownLoc::get(&program->context))
             << "expected 0 to " << UINT16_MAX << " SMs, but got " << smCount;
    if (failed(checkUncompiled(*program, "number of SMs")))
      return failure();
    program->smCount = smCount;
    return success();
  });
}

QGemmError *qgemmProgramSetCard(QGemmProgram *program, const char *name) {
  return program->attempt([&] {
    if (failed(checkUncompiled(*program, "card")))
      return failure();
    program->card = name ? name : "";
    return success();
  });
}

QGemmError *qgemmProgramSetTuning(QGemmProgram *program, const char *fileName,
                                  const char *text, size_t bytes) {
  return program->attempt([&]() -> LogicalResult {
    if (failed(checkUncompiled(*program, "tuning")))
      return failure();
    program->tuningFile = fileName ? fileName : "";
    program->tuningText =
        text ? std::optional(std::string(text, bytes)) : std::nullopt;
    return success();
  });
}

QGemmError *qgemmProgramGetText(QGemmProgram *program, QGemmText kind,
                                const char **text) {
  return program->attempt([&] {
    const std::string *found = program->getText(kind);
    if (found)
      *text = found->c_str();
    return success(found);
  });
}

const char *qgemmProgramGetRemark(QGemmProgram *program, size_t index) {
  std::lock_guard lock(program->mutex);
  return index < program->remarks.size() ? program->remarks[index].c_str()
                                         : nullptr;
}

QGemmError *qgemmProgramFindFunction(QGemmProgram *program,
                                     QGemmBackend backend, const char *name,
                                     const QGemmFunction **function) {
  return program->attempt([&] {
    const QGemmPlan *plan = program->getPlan(backend);
    if (!plan)
      return failure();
    return program->report(qgemmPlanFindFunction(plan, name, function));
  });
}

QGemmError *qgemmProgramGetCubin(QGemmProgram *program, int device,
                                 const void **cubin, size_t *bytes) {
  QGemmDeviceInfo gpu;
  if (QGemmError *error = qgemmDeviceGetInfo(device, &gpu))
    return error;
  return program->attempt([&] {
    const std::string *image = program->getCubin(gpu);
    if (image) {
      *cubin = image->data();
      *bytes = image->size();
    }
    return success(image);
  });
}

QGemmError *qgemmProgramGetArtifact(QGemmProgram *program, int assemble,
                                    const void **data, size_t *bytes) {
  return program->attempt([&] {
    const std::string *artifact = program->getArtifact(assemble != 0);
    if (artifact) {
      *data = artifact->data();
      *bytes = artifact->size();
    }
    return success(artifact);
  });
}

QGemmError *qgemmProgramGetModule(QGemmProgram *program, int device,
                                  QGemmModule **module) {
  QGemmDeviceInfo gpu;
  if (QGemmError *error = qgemmDeviceGetInfo(device, &gpu))
    return error;
  return program->attempt([&] {
    *module = program->getModule(gpu);
    return success(*module);
  });
}
