#include "Jit.h"

#include "KernelTranslation.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace mlir::qgemm::sim {

namespace {
struct JitKernels : CompiledKernels {
  KernelData data;
  std::unique_ptr<orc::LLJIT> jit;
};
} // namespace

static Error inlineCalls(Function &kernel) {
  constexpr unsigned kDeepestCall = 16;
  for (unsigned depth = 0; depth < kDeepestCall; ++depth) {
    SmallVector<CallInst *> calls;
    for (Instruction &instruction : instructions(kernel))
      if (auto *call = dyn_cast<CallInst>(&instruction))
        if (call->getCalledFunction() &&
            !call->getCalledFunction()->isDeclaration())
          calls.push_back(call);
    if (calls.empty())
      return Error::success();
    for (CallInst *call : calls) {
      InlineFunctionInfo info;
      InlineResult result = InlineFunction(*call, info);
      if (!result.isSuccess())
        return createStringError("the simulator cannot inline a call: " +
                                 Twine(result.getFailureReason()));
    }
  }
  return createStringError("the simulator does not model recursion");
}

/// Adds the host's version of `source` to `host`.
static Expected<Kernel> addKernel(Function &source, KernelData &data,
                                  Module &host, const Twine &symbol) {
  if (Error error = inlineCalls(source))
    return error;
  Kernel kernel;
  Expected<Addresses> addresses = describeKernel(source, data, kernel);
  if (!addresses)
    return addresses.takeError();

  LLVMContext &context = host.getContext();
  Type *pointer = PointerType::getUnqual(context);
  Function *target = Function::Create(
      FunctionType::get(Type::getVoidTy(context), {pointer, pointer}, false),
      GlobalValue::ExternalLinkage, symbol, host);
  target->addFnAttr(Attribute::NoUnwind);
  if (Error error = translateKernel(source, *addresses, data, *target))
    return error;
  std::string problem;
  if (raw_string_ostream stream(problem); verifyFunction(*target, &stream))
    return createStringError("the simulator made invalid code: " +
                             Twine(problem));

  // At worst each value has a spill slot. The rest is for the instructions.
  constexpr size_t kBytesPerValue = 32, kReserveBytes = 128 << 10;
  kernel.stackBytes =
      kBytesPerValue * target->getInstructionCount() + kReserveBytes;
  return kernel;
}

static Expected<std::unique_ptr<orc::LLJIT>> createJit() {
  static const bool kLacksTarget =
      InitializeNativeTarget() || InitializeNativeTargetAsmPrinter();
  if (kLacksTarget)
    return createStringError("LLVM has no back end for this machine");
  orc::JITTargetMachineBuilder machine{Triple(sys::getProcessTriple())};
  machine.setCodeGenOptLevel(CodeGenOptLevel::None);
  // Kernels call the simulator by address, so there is nothing to link with.
  return orc::LLJITBuilder()
      .setJITTargetMachineBuilder(std::move(machine))
      .setPlatformSetUp(orc::setUpInactivePlatform)
      .setLinkProcessSymbolsByDefault(false)
      .create();
}

Expected<std::unique_ptr<CompiledKernels>>
compileKernels(std::unique_ptr<LLVMContext> context,
               std::unique_ptr<Module> module) {
  // Modules must be destroyed before their context.
  auto host = std::make_unique<Module>("host", *context);
  orc::ThreadSafeContext owner(std::move(context));
  orc::ThreadSafeModule device(std::move(module), owner);
  Module &hostModule = *host;
  orc::ThreadSafeModule compiled(std::move(host), owner);

  auto result = std::make_unique<JitKernels>();
  if (Error error = createJit().moveInto(result->jit))
    return error;
  hostModule.setDataLayout(result->jit->getDataLayout());
  hostModule.setTargetTriple(result->jit->getTargetTriple());

  constexpr StringLiteral kPrefix = "simulated.";
  for (Function &function : *device.getModuleUnlocked()) {
    if (function.isDeclaration() ||
        function.getCallingConv() != CallingConv::PTX_Kernel)
      continue;
    StringRef name = function.getName();
    if (Error error =
            addKernel(function, result->data, hostModule, kPrefix + name)
                .moveInto(result->byName[name.str()]))
      return createStringError("kernel '" + name +
                               "': " + llvm::toString(std::move(error)));
  }

  if (Error error = result->jit->addIRModule(std::move(compiled)))
    return error;
  for (auto &[name, kernel] : result->byName) {
    Expected<orc::ExecutorAddr> address =
        result->jit->lookup(kPrefix.str() + name);
    if (!address)
      return address.takeError();
    kernel.entry = address->toPtr<decltype(kernel.entry)>();
  }
  return result;
}

} // namespace mlir::qgemm::sim
