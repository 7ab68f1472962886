#include "qgemm/Chips/Verify.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/InlineAsm.h"

using namespace mlir;
using namespace mlir::qgemm;

static LogicalResult verifyOnlyLLVM(gpu::GPUModuleOp module) {
  // A cast is only the trace of another op, so it is the last to be blamed.
  Operation *culprit = nullptr;
  module.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa_and_present<LLVM::LLVMDialect, NVVM::NVVMDialect>(op->getDialect()))
      return WalkResult::advance();
    culprit = op;
    return isa<UnrealizedConversionCastOp>(op) ? WalkResult::advance()
                                               : WalkResult::interrupt();
  });
  if (!culprit)
    return success();
  return emitError(culprit->getLoc())
         << "expected an op that lowers to the LLVM or NVVM dialect, but got '"
         << culprit->getName() << "'";
}

static bool fitsRegister(StringRef constraint, Type type) {
  unsigned width = llvm::StringSwitch<unsigned>(constraint)
                       .Case("b", 1)
                       .Cases({"c", "h"}, 16)
                       .Cases({"r", "f"}, 32)
                       .Cases({"l", "N", "d"}, 64)
                       .Case("q", 128)
                       .Default(0);
  if (isa<LLVM::LLVMPointerType>(type))
    return width == 32 || width == 64;
  if (type.isIntOrFloat())
    return width >= type.getIntOrFloatBitWidth();
  auto vector = dyn_cast<VectorType>(type);
  return vector && vector.getElementType().isIntOrFloat() &&
         width == vector.getNumElements() * vector.getElementTypeBitWidth();
}

static LogicalResult verifyConstraints(LLVM::InlineAsmOp op,
                                       ArrayRef<Type> outputs) {
  using llvm::InlineAsm;
  InlineAsm::ConstraintInfoVector constraints =
      InlineAsm::ParseConstraints(op.getConstraints());
  llvm::erase_if(constraints, [](const InlineAsm::ConstraintInfo &constraint) {
    return constraint.Type == InlineAsm::isClobber;
  });
  SmallVector<Type> types(outputs);
  llvm::append_range(types, op.getOperandTypes());
  bool matches = constraints.size() == types.size();
  for (auto [i, constraint] : llvm::enumerate(constraints))
    matches &= !constraint.isIndirect && !constraint.Codes.empty() &&
               constraint.Type == (i < outputs.size() ? InlineAsm::isOutput
                                                      : InlineAsm::isInput);
  if (!matches)
    return emitError(op.getLoc())
           << "expected constraints for " << outputs.size() << " outputs and "
           << op.getNumOperands() << " inputs, but got \""
           << op.getConstraints() << "\"";

  for (auto [constraint, type] : llvm::zip_equal(constraints, types)) {
    StringRef code = constraint.Codes.front();
    if (unsigned tied; !code.getAsInteger(10, tied))
      code = constraints[tied].Codes.front();
    bool isConstant =
        constraint.Type == InlineAsm::isInput && (code == "n" || code == "i");
    if (!isConstant && !fitsRegister(code, type))
      return emitError(op.getLoc())
             << "expected a register constraint that holds " << type
             << ", but got \"" << code << "\"";
  }
  return success();
}

static LogicalResult verifyInlineAsm(LLVM::InlineAsmOp op) {
  SmallVector<Type> outputs(op.getResultTypes());
  if (!outputs.empty() && isa<LLVM::LLVMVoidType>(outputs[0]))
    outputs.clear();
  if (!outputs.empty())
    if (auto members = dyn_cast<LLVM::LLVMStructType>(outputs[0]))
      outputs = llvm::to_vector(members.getBody());
  if (failed(verifyConstraints(op, outputs)))
    return failure();

  size_t count = outputs.size() + op.getNumOperands();
  StringRef rest = op.getAsmString();
  while (!(rest = rest.substr(rest.find('$'))).empty()) {
    StringRef reference = rest.take_until(
        [](char c) { return c == ',' || c == ';' || c == ' '; });
    rest = rest.drop_front();
    if (rest.consume_front("$") || rest.consume_front("{:uid}") ||
        rest.consume_front("(") || rest.consume_front("|") ||
        rest.consume_front(")"))
      continue;
    bool braced = rest.consume_front("{");
    if (size_t index; rest.consumeInteger(10, index) || index >= count ||
                      (braced && !rest.consume_front("}")))
      return emitError(op.getLoc())
             << "expected the number of one of the " << count
             << " operands after '$', but got '" << reference << "'";
  }
  return success();
}

/// Whether `op` would call the C math library, which GPUs do not have, or would
/// be computed wrongly.
static bool needsMathLibrary(Operation *op) {
  if (isa<LLVM::CosOp, LLVM::SinOp, LLVM::TanhOp>(op))
    return !bitEnumContainsAll(
        cast<LLVM::FastmathFlagsInterface>(op).getFastmathAttr().getValue(),
        LLVM::FastmathFlags::afn);
  return isa<LLVM::ACosOp, LLVM::ASinOp, LLVM::ATan2Op, LLVM::ATanOp,
             LLVM::CoshOp, LLVM::Exp10Op, LLVM::ExpOp, LLVM::Log10Op,
             LLVM::Log2Op, LLVM::LogOp, LLVM::PowOp, LLVM::SincosOp,
             LLVM::SinhOp, LLVM::TanOp>(op);
}

static bool isUnresolved(Operation *symbol) {
  if (auto function = dyn_cast<LLVM::LLVMFuncOp>(symbol)) {
    constexpr StringLiteral kDriverFunctions[] = {"__assertfail", "free",
                                                  "malloc", "vprintf"};
    return function.isExternal() && !function.getName().starts_with("llvm.") &&
           !llvm::is_contained(kDriverFunctions, function.getName());
  }
  // Dynamic shared memory is declared without a definition.
  auto global = dyn_cast<LLVM::GlobalOp>(symbol);
  return global && global.getLinkage() == LLVM::Linkage::External &&
         !global.getValueOrNull() && !global.getInitializerBlock() &&
         global.getAddrSpace() !=
             static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared);
}

static LogicalResult verifyOp(Operation *op, const SymbolTable &symbols) {
  if (auto assembly = dyn_cast<LLVM::InlineAsmOp>(op))
    return verifyInlineAsm(assembly);
  if (needsMathLibrary(op))
    return emitError(op->getLoc())
           << "expected an op of the math dialect, but got '" << op->getName()
           << "', which needs a math library";

  FlatSymbolRefAttr reference;
  if (auto call = dyn_cast<LLVM::CallOp>(op))
    reference = call.getCalleeAttr();
  else if (auto address = dyn_cast<LLVM::AddressOfOp>(op))
    reference = address.getGlobalNameAttr();
  Operation *symbol = reference ? symbols.lookup(reference.getAttr()) : nullptr;
  if (symbol && isUnresolved(symbol))
    return emitError(op->getLoc())
           << "expected a definition of " << reference
           << " in this GPU module, but got only a declaration";
  return success();
}

static bool isIdentifier(StringRef name) {
  auto follows = [](char c) {
    return llvm::isAlnum(c) || c == '_' || c == '$';
  };
  return !name.empty() && llvm::all_of(name, follows) &&
         (llvm::isAlpha(name[0]) ||
          (!llvm::isDigit(name[0]) && name.size() > 1));
}

/// LLVM would declare the others with types that PTX does not have.
static LogicalResult verifyParameters(LLVM::LLVMFuncOp kernel) {
  for (auto [i, type] : llvm::enumerate(kernel.getArgumentTypes()))
    if (type.isInteger() && !llvm::is_contained({1u, 8u, 16u, 32u, 64u, 128u},
                                                type.getIntOrFloatBitWidth()))
      return emitError(kernel.getLoc())
             << "expected kernel parameters of 1, 8, 16, 32, 64 or 128 bits, "
                "but parameter "
             << i << " has " << type.getIntOrFloatBitWidth();
  return success();
}

/// Kernels are found by name in the one PTX module that holds them all.
static LogicalResult verifyKernels(gpu::GPUModuleOp module,
                                   llvm::StringMap<Operation *> &kernels) {
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    if (!function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()))
      continue;
    if (failed(verifyParameters(function)))
      return failure();
    if (!isIdentifier(function.getName()))
      return emitError(function.getLoc())
             << "expected a kernel name of letters, digits, '_' and '$', but "
                "got '"
             << function.getName() << "'";
    auto [entry, isNew] = kernels.try_emplace(function.getName(), function);
    if (isNew)
      continue;
    InFlightDiagnostic error =
        emitError(function.getLoc())
        << "expected kernels with different names, but got '"
        << function.getName() << "' twice";
    error.attachNote(entry->second->getLoc()) << "the first is here";
    return error;
  }
  return success();
}

static const Chip *getTargetChip(gpu::GPUModuleOp module) {
  ArrayAttr targets = module.getTargetsAttr();
  size_t count = targets ? targets.size() : 0;
  if (auto target =
          count == 1 ? dyn_cast<NVVM::NVVMTargetAttr>(targets[0]) : nullptr)
    return findChip(target.getChip(), module.getLoc());
  InFlightDiagnostic error =
      emitError(module.getLoc())
      << "expected a GPU module with one #nvvm.target, but got " << count
      << " targets";
  error.attachNote()
      << "--qgemm-lower-to-nvvm lowers the GPU modules at the top level";
  return nullptr;
}

const Chip *qgemm::verifyLowered(ModuleOp module) {
  const Chip *common = nullptr;
  llvm::StringMap<Operation *> kernels;
  auto verifyModule = [&](gpu::GPUModuleOp gpuModule) -> LogicalResult {
    const Chip *chip = getTargetChip(gpuModule);
    if (!chip)
      return failure();
    if (common && chip != common)
      return emitError(gpuModule.getLoc())
             << "expected the chip of the other GPU modules, " << common->name
             << ", but got " << chip->name;
    common = chip;
    SymbolTable symbols(gpuModule);
    return failure(failed(verifyOnlyLLVM(gpuModule)) ||
                   failed(verifyKernels(gpuModule, kernels)) ||
                   failed(verifyChipSupports(gpuModule, *chip)) ||
                   gpuModule
                       .walk([&](Operation *op) {
                         return WalkResult(verifyOp(op, symbols));
                       })
                       .wasInterrupted());
  };
  WalkResult result = module.walk([&](gpu::GPUModuleOp gpuModule) {
    return WalkResult(verifyModule(gpuModule));
  });
  if (result.wasInterrupted())
    return nullptr;
  return common ? common : &getChips().front();
}
