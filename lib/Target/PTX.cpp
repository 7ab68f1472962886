#include "qgemm/Target/PTX.h"

#include "ErrorTrap.h"
#include "SeparateKernels.h"
#include "ShortIntegers.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Chips/Verify.h"
#include "qgemm/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Scalar/InstSimplifyPass.h"
#include "llvm/Transforms/Scalar/Scalarizer.h"

#include <deque>

using namespace mlir;
using namespace mlir::qgemm;

static std::unique_ptr<llvm::TargetMachine>
createTargetMachine(const Chip &chip) {
  static const llvm::Triple kTriple("nvptx64-nvidia-cuda");
  static const llvm::Target *const kTarget = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(kTriple, error);
  }();
  // The default options contract and approximate only where an op's flags
  // allow.
  return std::unique_ptr<llvm::TargetMachine>(kTarget->createTargetMachine(
      kTriple, chip.name, chip.ptxVersion, llvm::TargetOptions(), std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

static bool isKernel(const llvm::GlobalValue &value) {
  const auto *function = dyn_cast<llvm::Function>(&value);
  return function &&
         function->getCallingConv() == llvm::CallingConv::PTX_Kernel;
}

/// Each GPU module is a name space, and PTX has one. Only kernels must keep
/// their names; LLVM renames internal symbols as needed.
static void hideClashingSymbols(llvm::Module &linked, llvm::Module &next) {
  for (llvm::GlobalValue &value : next.global_values()) {
    if (value.isDeclaration())
      continue;
    llvm::GlobalValue *other = linked.getNamedValue(value.getName());
    bool isPlain = llvm::all_of(
        value.getName(), [](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (!isKernel(value) && (other || !isPlain))
      value.setLinkage(llvm::GlobalValue::InternalLinkage);
    else if (other && !other->isDeclaration())
      other->setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

/// MLIR cannot say that inline assembly is executed by a whole warp, as MMAs
/// and barriers are. Unmarked, LLVM might copy it into divergent branches.
static void markAssemblyConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction);
          call && call->isInlineAsm() && call->mayHaveSideEffects())
        call->setConvergent();
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  markAssemblyConvergent(module);
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;
  llvm::PassBuilder builder(&machine, tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  // A thread's vectors are only groups of registers. Splitting them first lets
  // the optimizer see each register, and spares it long chains of insertions.
  llvm::ScalarizerPassOptions registers;
  registers.ScalarizeMinBits = 32;
  registers.ScalarizeVariableInsertExtract = false;
  llvm::FunctionPassManager split;
  split.addPass(llvm::InstSimplifyPass());
  split.addPass(llvm::ScalarizerPass(registers));

  llvm::ModulePassManager passes;
  passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(split)));
  passes.addPass(
      builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3));
  passes.run(module, modules);
  llvm::for_each(module, splitShortIntegerPairs);
}

/// Device code outside of GPU modules would give empty PTX without a word.
static LogicalResult verifyOnlyHostCode(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    if (awaitsLowering(function)) {
      InFlightDiagnostic error =
          emitError(function.getLoc())
          << "expected a lowered module, but got the tensor function '"
          << function.getName() << "'";
      error.attachNote() << "run --qgemm-lower-to-nvvm first";
      return error;
    }
    WalkResult result = function.walk([](Operation *op) -> WalkResult {
      if (!isa<gpu::LaunchOp>(op) &&
          !isa_and_present<QGemmDialect>(op->getDialect()))
        return WalkResult::advance();
      return emitError(op->getLoc())
             << "expected device code only in a gpu.module, but got '"
             << op->getName() << "' in a host function";
    });
    if (result.wasInterrupted())
      return failure();
  }
  return success();
}

/// The best place to report what LLVM cannot locate.
static Location getKernelsLoc(ModuleOp module) {
  auto gpuModules = module.getOps<gpu::GPUModuleOp>();
  return llvm::hasSingleElement(gpuModules) ? (*gpuModules.begin()).getLoc()
                                            : module.getLoc();
}

static LogicalResult reportTrapped(ModuleOp module, const Chip &chip,
                                   StringRef message) {
  if (message.empty())
    return success();
  return emitError(getKernelsLoc(module))
         << "expected code that LLVM can compile for " << chip.name
         << ", but it reported: " << message.trim();
}

static SmallVector<gpu::GPUModuleOp> findGPUModules(ModuleOp module) {
  SmallVector<gpu::GPUModuleOp> found;
  module.walk([&](gpu::GPUModuleOp op) { found.push_back(op); });
  return found;
}

/// Translates and links `gpuModules`, which come from `module`.
static std::unique_ptr<llvm::Module>
buildLLVMModule(ModuleOp module, ArrayRef<gpu::GPUModuleOp> gpuModules,
                llvm::LLVMContext &context, const Chip &chip,
                llvm::TargetMachine &machine) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerGPUDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  registerNVVMDialectTranslation(*module.getContext());

  auto linked = std::make_unique<llvm::Module>("qgemm", context);
  linked->setTargetTriple(machine.getTargetTriple());
  linked->setDataLayout(machine.createDataLayout());

  bool translated = true;
  std::string error = trapErrors(context, [&] {
    for (gpu::GPUModuleOp gpuModule : gpuModules) {
      std::unique_ptr<llvm::Module> next =
          translateModuleToLLVMIR(gpuModule, context);
      if (!next) {
        emitError(gpuModule.getLoc(),
                  "expected a GPU module that gives valid LLVM IR");
        translated = false;
        return;
      }
      next->setTargetTriple(linked->getTargetTriple());
      next->setDataLayout(linked->getDataLayout());
      hideClashingSymbols(*linked, *next);
      if (llvm::Linker::linkModules(*linked, std::move(next)))
        return;
    }
  });
  return succeeded(reportTrapped(module, chip, error)) && translated
             ? std::move(linked)
             : nullptr;
}

static const Chip *verifyInput(ModuleOp module) {
  return succeeded(verifyOnlyHostCode(module)) ? verifyLowered(module)
                                               : nullptr;
}

std::unique_ptr<llvm::Module>
qgemm::translateToLLVMIR(ModuleOp module, llvm::LLVMContext &context) {
  const Chip *chip = verifyInput(module);
  if (!chip)
    return nullptr;
  std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(*chip);
  std::unique_ptr<llvm::Module> code =
      buildLLVMModule(module, findGPUModules(module), context, *chip, *machine);
  if (!code || failed(reportTrapped(module, *chip, trapErrors(context, [&] {
                                      optimize(*code, *machine);
                                    }))))
    return nullptr;
  return code;
}

namespace {

/// Code that one thread takes through LLVM.
struct Unit {
  void generate() {
    bool finished = false;
    error = trapErrors(*context, [&] {
      optimize(*code, *machine);
      llvm::raw_svector_ostream stream(text);
      llvm::legacy::PassManager passes;
      machine->addPassesToEmitFile(passes, stream, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile);
      passes.run(*code);
      finished = true;
    });
    if (!finished) {
      // Passes that were abandoned still watch the IR, so it must not be
      // destroyed.
      llvm::BuryPointer(std::move(code));
      llvm::BuryPointer(std::move(context));
    }
    code.reset();
    context.reset();
  }

  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> code;
  SmallString<0> text;
  std::string error;
};

size_t countOps(LLVM::LLVMFuncOp kernel) {
  return llvm::range_size(kernel.getOps());
}

} // namespace

FailureOr<std::string> qgemm::translateToPTX(ModuleOp module) {
  const Chip *chip = verifyInput(module);
  if (!chip)
    return failure();
  SmallVector<gpu::GPUModuleOp> gpuModules = findGPUModules(module);
  SmallVector<LLVM::LLVMFuncOp> kernels;
  if (gpuModules.size() == 1)
    kernels = findSeparateKernels(gpuModules.front());
  bool isSplit = kernels.size() > 1;
  std::deque<Unit> units(isSplit ? kernels.size() : 1);
  // The threads end together if the longest kernels start first.
  SmallVector<size_t> lengths = llvm::map_to_vector(kernels, countOps);
  auto order = llvm::to_vector(llvm::seq(units.size()));
  llvm::sort(order,
             [&](size_t a, size_t b) { return lengths[a] > lengths[b]; });
  llvm::DefaultThreadPool pool;
  for (size_t number : order) {
    Unit &unit = units[number];
    unit.context = std::make_unique<llvm::LLVMContext>();
    unit.context->setDiscardValueNames(true);
    unit.machine = createTargetMachine(*chip);
    OwningOpRef<gpu::GPUModuleOp> alone;
    if (isSplit) {
      alone = cloneAlone(kernels[number]);
      gpuModules = {*alone};
    }
    unit.code = buildLLVMModule(module, gpuModules, *unit.context, *chip,
                                *unit.machine);
    if (!unit.code)
      return failure();
    if (isSplit)
      pool.async([&unit = unit] { unit.generate(); });
    else
      unit.generate();
  }
  pool.wait();
  for (const Unit &unit : units)
    if (failed(reportTrapped(module, *chip, unit.error)))
      return failure();
  auto texts = llvm::map_to_vector(
      units, [](const Unit &unit) { return unit.text.str(); });
  return isSplit ? joinKernels(texts) : texts.front().str();
}
