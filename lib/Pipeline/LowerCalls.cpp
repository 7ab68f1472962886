// Implements the declarations of compiled functions with calls of the runtime.
#include "qgemm-c/Runtime.h"
#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Target/PlanExport.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERCALLSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The members of `QGemmTensor`.
enum Field : uint8_t { kData, kType, kRank, kShape };

/// The dense buffer that holds a tensor, a memref or a scalar.
MemRefType getBufferType(Type type) {
  if (auto memref = dyn_cast<MemRefType>(type))
    return MemRefType::Builder(memref).setLayout({});
  auto tensor = dyn_cast<RankedTensorType>(type);
  return MemRefType::get(tensor ? tensor.getShape() : ArrayRef<int64_t>(),
                         getElementTypeOrSelf(type));
}

size_t countBuffers(PlanOp plan, Role role) {
  return llvm::count_if(plan.getOps<PlanBufferOp>(),
                        [&](PlanBufferOp op) { return op.getRole() == role; });
}

LogicalResult checkOperand(func::FuncOp function, size_t index, Type type,
                           bool isOnDevice, bool isDestination) {
  auto refuse = [&](StringRef expected) {
    return function.emitOpError() << "expected operand " << index << " to be "
                                  << expected << ", but got " << type;
  };
  Type element = getElementTypeOrSelf(type);
  bool isShaped = isa<MemRefType, RankedTensorType>(type);
  if (isShaped ? cast<ShapedType>(type).getRank() > QGEMM_MAX_RANK
               : element != type)
    return refuse("a scalar, or a tensor or memref of rank 8 or less");
  if (!element.isIndex() && !element.isInteger(1) &&
      (!element.isIntOrFloat() || element.getIntOrFloatBitWidth() % 8))
    return refuse("made of whole bytes");
  if (!isDestination && !isOnDevice)
    return success();
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref || !memref.getLayout().isIdentity())
    return refuse("a memref without a layout");
  return success();
}

LogicalResult checkDeclaration(func::FuncOp function, PlanOp plan,
                               bool isOnDevice) {
  if (!plan)
    return function.emitOpError()
           << "expected " << kPlanAttrName << " to name a plan, but got "
           << function->getAttr(kPlanAttrName)
           << "; run --qgemm-lower-to-nvvm first";
  size_t arguments = countBuffers(plan, Role::Argument);
  size_t results = countBuffers(plan, Role::Result);
  auto types = llvm::to_vector(llvm::concat<const Type>(
      function.getArgumentTypes(), function.getResultTypes()));
  if (types.size() != arguments + results ||
      function.getNumArguments() < arguments)
    return function.emitOpError()
           << "expected the " << arguments << " arguments and " << results
           << " results of @" << plan.getSymName() << ", but got "
           << function.getFunctionType();
  for (auto [index, type] : llvm::enumerate(types))
    if (failed(checkOperand(function, index, type, isOnDevice,
                            index >= arguments &&
                                index < function.getNumArguments())))
      return failure();
  return success();
}

class CallBuilder {
public:
  CallBuilder(SymbolTable &symbols, StringRef artifact, bool isOnDevice)
      : symbols(symbols),
        builder(symbols.getOp()->getLoc(), symbols.getOp()->getContext()),
        isOnDevice(isOnDevice), artifactBytes(artifact.size()),
        pointer(builder.getType<LLVM::LLVMPointerType>()),
        i64(builder.getI64Type()),
        tensorType(LLVM::LLVMStructType::getLiteral(
            builder.getContext(),
            {pointer, pointer, i64,
             LLVM::LLVMArrayType::get(i64, QGEMM_MAX_RANK)})),
        artifact(addBytes("qgemm_artifact", artifact)),
        slot(addGlobal("qgemm_loaded", i64, builder.getI64IntegerAttr(0),
                       /*isConstant=*/false)) {}

  void implement(func::FuncOp function, PlanOp plan) {
    function->removeAttr(kPlanAttrName);
    builder.setLoc(function.getLoc());
    builder.setInsertionPointToStart(function.addEntryBlock());
    unsigned next = 0;
    tensors = LLVM::AllocaOp::create(
        builder, pointer, tensorType,
        buildI64(function.getNumArguments() + function.getNumResults()));
    SmallVector<Value> buffers;
    for (Value argument : function.getArguments())
      describe(buffers.emplace_back(toBuffer(argument)), next++);
    Value embedded =
        call("qgemmHostLoad", pointer,
             {address(slot), address(artifact), buildI64(artifactBytes)})
            .getResult();
    SmallVector<Value> operands = {
        embedded, buildString(getNameInPlan(plan.getSymName())), tensors};

    SmallVector<Value> results;
    if (function.getNumResults() > 0) {
      // Inference would forget the destinations among the arguments.
      call("qgemmHostInferResults", {}, operands);
      for (size_t index = countBuffers(plan, Role::Argument); index < next;
           ++index)
        describe(buffers[index], index);
    }
    for (Type type : function.getResultTypes()) {
      describe(results.emplace_back(allocate(getBufferType(type), next)), next);
      ++next;
    }
    call(isOnDevice ? "qgemmHostLaunch" : "qgemmHostRun", {}, operands);

    for (Value buffer : buffers)
      if (buffer.getDefiningOp<memref::AllocOp>())
        memref::DeallocOp::create(builder, buffer);
    for (auto [result, type] : llvm::zip(results, function.getResultTypes()))
      result = fromBuffer(result, type);
    func::ReturnOp::create(builder, results);
  }

private:
  LLVM::GlobalOp addGlobal(StringRef name, Type type, Attribute value,
                           bool isConstant) {
    OpBuilder detached(builder.getContext());
    auto global =
        LLVM::GlobalOp::create(detached, builder.getLoc(), type, isConstant,
                               LLVM::Linkage::Internal, name, value);
    symbols.insert(global);
    return global;
  }

  LLVM::GlobalOp addBytes(StringRef name, StringRef bytes) {
    return addGlobal(
        name, LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size()),
        builder.getStringAttr(bytes), /*isConstant=*/true);
  }

  Value address(LLVM::GlobalOp global) {
    return LLVM::AddressOfOp::create(builder, global);
  }

  Value buildString(const std::string &text) {
    LLVM::GlobalOp &global = strings[text];
    if (!global)
      global = addBytes("qgemm_name", {text.c_str(), text.size() + 1});
    return address(global);
  }

  Value buildI64(int64_t number) {
    return LLVM::ConstantOp::create(builder, i64, number);
  }

  Value toI64(Value index) {
    return builder.createOrFold<arith::IndexCastOp>(i64, index);
  }

  LLVM::CallOp call(StringRef name, Type result, ValueRange operands) {
    LLVM::LLVMFuncOp &callee = callees[name];
    if (!callee) {
      OpBuilder top =
          OpBuilder::atBlockEnd(&symbols.getOp()->getRegion(0).front());
      callee = LLVM::LLVMFuncOp::create(
          top, builder.getLoc(), name,
          LLVM::LLVMFunctionType::get(
              result ? result : builder.getType<LLVM::LLVMVoidType>(),
              llvm::to_vector(operands.getTypes())));
    }
    return LLVM::CallOp::create(builder, callee, operands);
  }

  Value locate(ArrayRef<LLVM::GEPArg> path) {
    return LLVM::GEPOp::create(builder, pointer, tensorType, tensors, path);
  }

  /// Fills in the `QGemmTensor` of an operand.
  void describe(Value buffer, int32_t index) {
    auto type = cast<MemRefType>(buffer.getType());
    auto store = [&](Value value, ArrayRef<LLVM::GEPArg> path) {
      LLVM::StoreOp::create(builder, value, locate(path));
    };
    std::string element;
    llvm::raw_string_ostream(element)
        << (type.getElementType().isIndex() ? i64 : type.getElementType());
    Value data =
        memref::ExtractAlignedPointerAsIndexOp::create(builder, buffer);
    store(LLVM::IntToPtrOp::create(builder, pointer, toI64(data)),
          {index, kData});
    store(buildString(element), {index, kType});
    store(buildI64(type.getRank()), {index, kRank});
    for (int32_t dim = 0; dim < type.getRank(); ++dim)
      store(toI64(builder.createOrFold<memref::DimOp>(buffer, dim)),
            {index, kShape, dim});
  }

  /// A buffer of the shape in the `QGemmTensor` of an operand.
  Value allocate(MemRefType type, int32_t index) {
    SmallVector<Value> sizes;
    for (int32_t dim = 0; dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.push_back(arith::IndexCastOp::create(
            builder, builder.getIndexType(),
            LLVM::LoadOp::create(builder, i64, locate({index, kShape, dim}))));
    if (!isOnDevice)
      return memref::AllocOp::create(builder, type, sizes);
    return gpu::AllocOp::create(builder, type, /*asyncToken=*/Type(),
                                ValueRange(), sizes, ValueRange())
        .getMemref();
  }

  Value toBuffer(Value value) {
    MemRefType type = getBufferType(value.getType());
    if (value.getType() == type)
      return value;
    if (isa<TensorType>(value.getType()))
      return bufferization::ToBufferOp::create(builder, type, value,
                                               /*read_only=*/true);
    if (!isa<MemRefType>(value.getType())) {
      Value buffer = memref::AllocaOp::create(builder, type);
      memref::StoreOp::create(builder, value, buffer);
      return buffer;
    }
    Value dense = memref::AllocOp::create(
        builder, memref::getMixedSizes(builder, builder.getLoc(), value),
        type.getElementType(), type.getMemorySpace());
    memref::CopyOp::create(builder, value, dense);
    return dense;
  }

  Value fromBuffer(Value buffer, Type type) {
    if (isa<TensorType>(type))
      return bufferization::ToTensorOp::create(builder, type, buffer,
                                               /*restrict=*/true,
                                               /*writable=*/true);
    if (isa<MemRefType>(type))
      return builder.createOrFold<memref::CastOp>(type, buffer);
    Value scalar = memref::LoadOp::create(builder, buffer, ValueRange());
    memref::DeallocOp::create(builder, buffer);
    return scalar;
  }

  SymbolTable &symbols;
  ImplicitLocOpBuilder builder;
  bool isOnDevice;
  int64_t artifactBytes;
  Type pointer, i64, tensorType;
  LLVM::GlobalOp artifact, slot;
  llvm::StringMap<LLVM::GlobalOp> strings;
  llvm::StringMap<LLVM::LLVMFuncOp> callees;
  /// The `QGemmTensor`s of the function that is being built.
  Value tensors;
};

/// The plans, and the GPU modules that they launch from.
SetVector<Operation *> findCompiled(ModuleOp module, SymbolTable &symbols) {
  SetVector<Operation *> compiled;
  for (auto plan : module.getOps<PlanOp>()) {
    compiled.insert(plan);
    for (auto launch : plan.getOps<PlanLaunchOp>())
      if (Operation *kernels =
              symbols.lookup(launch.getKernel().getRootReference()))
        compiled.insert(kernels);
  }
  return compiled;
}

struct LowerCallsPass : qgemm::impl::LowerCallsPassBase<LowerCallsPass> {
  using Base::Base;

  LogicalResult run(ModuleOp module) {
    SymbolTable symbols(module);
    SmallVector<std::pair<func::FuncOp, PlanOp>> declarations;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!function.isExternal() || !function->hasAttr(kPlanAttrName))
        continue;
      auto name = function->getAttrOfType<StringAttr>(kPlanAttrName);
      PlanOp plan = name ? symbols.lookup<PlanOp>(name) : nullptr;
      if (failed(checkDeclaration(function, plan, deviceMemory)))
        return failure();
      declarations.emplace_back(function, plan);
    }
    if (declarations.empty())
      return success();

    SetVector<Operation *> compiled = findCompiled(module, symbols);
    OwningOpRef<ModuleOp> alone = ModuleOp::create(module.getLoc());
    for (Operation *op : compiled)
      alone->push_back(op->clone());
    FailureOr<std::string> artifact = exportArtifact(*alone, cubin);
    if (failed(artifact))
      return failure();
    CallBuilder calls(symbols, *artifact, deviceMemory);
    for (auto [function, plan] : declarations)
      calls.implement(function, plan);
    for (Operation *op : compiled)
      symbols.erase(op);
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry
        .insert<arith::ArithDialect, bufferization::BufferizationDialect,
                gpu::GPUDialect, LLVM::LLVMDialect, memref::MemRefDialect>();
    // A pass may not add these to the context once it runs.
    registerBuiltinDialectTranslation(registry);
    registerGPUDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};

} // namespace
