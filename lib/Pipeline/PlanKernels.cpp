// Gives hand-written kernels a plan, so that they run like compiled functions.
#include "qgemm-c/Runtime.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Dialect/Types.h"
#include "qgemm/Pipeline/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLANKERNELSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr StringLiteral kLaunchAttr = "qgemm.launch";
constexpr int64_t kMaxThreads = 1024;

/// What a kernel's attribute and signature say. All its dynamic extents are one
/// size, which is symbol 0.
struct KernelLaunch {
  AffineExpr blocks;
  int64_t threads = 0;
  size_t numArguments = 0;
  /// A scalar has rank 0.
  SmallVector<MemRefType> buffers;
  /// The first argument with a dynamic extent.
  std::optional<size_t> sized;
};

LogicalResult readBuffers(gpu::GPUFuncOp kernel, KernelLaunch &launch) {
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    bool isArgument = index < launch.numArguments;
    auto buffer = isArgument && type.isIntOrFloat()
                      ? MemRefType::get({}, type)
                      : dyn_cast<MemRefType>(type);
    if (!buffer || !buffer.getLayout().isIdentity() ||
        buffer.getMemorySpace() || buffer.getRank() > QGEMM_MAX_RANK ||
        !buffer.getElementType().isIntOrFloat() ||
        getStorageType(buffer.getElementType()) != buffer.getElementType())
      return kernel.emitOpError()
             << "expected argument " << index << " to be a plain memref"
             << (isArgument ? " or a scalar" : "")
             << " of whole bytes, but got " << type;
    if (!buffer.hasStaticShape() && !launch.sized) {
      if (!isArgument)
        return kernel.emitOpError("expected an argument with a dynamic extent "
                                  "to size the results, but got none");
      launch.sized = index;
    }
    launch.buffers.push_back(buffer);
  }
  return success();
}

LogicalResult readLaunch(gpu::GPUFuncOp kernel, KernelLaunch &launch) {
  auto fields = kernel->getAttrOfType<DictionaryAttr>(kLaunchAttr);
  auto read = [&](StringRef name) -> int64_t {
    auto number = fields ? fields.getAs<IntegerAttr>(name) : nullptr;
    return number ? number.getValue().trySExtValue().value_or(0) : 0;
  };
  launch.threads = read("threads");
  int64_t results = read("results"), count = kernel.getNumArguments();
  if (!kernel.isKernel() || launch.threads < 1 ||
      launch.threads > kMaxThreads || results < 1 || results > count ||
      fields.size() != 3)
    return kernel.emitOpError()
           << "expected a kernel whose " << kLaunchAttr << " has blocks, 1 to "
           << kMaxThreads << " threads and 1 to " << count
           << " results, but got " << kernel->getAttr(kLaunchAttr);
  if (std::optional<ArrayRef<int32_t>> known = kernel.getKnownBlockSize();
      known && *known != ArrayRef<int32_t>{int32_t(launch.threads), 1, 1})
    return kernel.emitOpError()
           << "expected a known_block_size of " << launch.threads << ", 1, 1";
  launch.numArguments = count - results;
  if (failed(readBuffers(kernel, launch)))
    return failure();

  auto map = fields.getAs<AffineMapAttr>("blocks");
  if (read("blocks") > 0)
    launch.blocks = getAffineConstantExpr(read("blocks"), kernel.getContext());
  else if (map && launch.sized && map.getValue().getNumDims() == 0 &&
           map.getValue().getNumSymbols() == 1 &&
           map.getValue().getNumResults() == 1)
    launch.blocks = map.getValue().getResult(0);
  else
    return kernel.emitOpError("expected blocks to be a positive number, or a "
                              "map from the dynamic extent as its one symbol");
  return success();
}

/// The dense memref at `address`, from its descriptor in the LLVM dialect.
Value buildMemRef(ImplicitLocOpBuilder &builder, MemRefType type, Value address,
                  Value size) {
  Type i64 = builder.getI64Type();
  SmallVector<Type> members = {address.getType(), address.getType(), i64};
  if (type.getRank() > 0)
    members.append(2, LLVM::LLVMArrayType::get(i64, type.getRank()));
  Value descriptor = LLVM::PoisonOp::create(
      builder, LLVM::LLVMStructType::getLiteral(builder.getContext(), members));
  auto insert = [&](Value value, ArrayRef<int64_t> place) {
    descriptor = LLVM::InsertValueOp::create(builder, descriptor, value, place);
  };
  auto constant = [&](int64_t number) -> Value {
    return LLVM::ConstantOp::create(builder, i64, number);
  };
  insert(address, {0});
  insert(address, {1});
  insert(constant(0), {2});
  Value stride = constant(1);
  for (int64_t dim = type.getRank() - 1; dim >= 0; --dim) {
    Value extent = type.isDynamicDim(dim)
                       ? LLVM::ZExtOp::create(builder, i64, size)
                       : constant(type.getDimSize(dim));
    insert(extent, {3, dim});
    insert(stride, {4, dim});
    stride = LLVM::MulOp::create(builder, stride, extent);
  }
  return UnrealizedConversionCastOp::create(builder, type, descriptor)
      .getResult(0);
}

/// A plan passes a pointer for each buffer, and then the size.
void takePlanParameters(gpu::GPUFuncOp kernel, const KernelLaunch &launch) {
  Block &body = kernel.getBody().front();
  auto builder = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &body);
  size_t count = launch.buffers.size();
  SmallVector<Type> types(count, builder.getType<LLVM::LLVMPointerType>());
  Value size;
  if (launch.sized)
    size = body.insertArgument(count, types.emplace_back(builder.getI32Type()),
                               kernel.getLoc());
  for (auto [index, buffer] : llvm::enumerate(launch.buffers)) {
    Value old = body.getArgument(index);
    Value address = body.insertArgument(index, types[index], old.getLoc());
    Value value = buildMemRef(builder, buffer, address, size);
    if (old.getType() != buffer)
      value = memref::LoadOp::create(builder, value, ValueRange());
    old.replaceAllUsesWith(value);
    body.eraseArgument(index + 1);
  }
  kernel.removeArgAttrsAttr();
  kernel.setFunctionType(builder.getFunctionType(types, {}));
  kernel->removeAttr(kLaunchAttr);
}

void buildPlan(gpu::GPUModuleOp kernels, gpu::GPUFuncOp kernel,
               const KernelLaunch &launch, SymbolTable &symbols) {
  MLIRContext *context = kernel.getContext();
  ImplicitLocOpBuilder builder(kernel.getLoc(), context);
  auto plan = PlanOp::create(builder, kernel.getName());
  symbols.insert(plan);
  builder.createBlock(&plan.getRegion());
  auto toMap = [&](ArrayRef<AffineExpr> results) {
    return AffineMap::get(0, launch.sized ? 1 : 0, results, context);
  };
  SmallVector<Value> parameters;
  for (auto [index, buffer] : llvm::enumerate(launch.buffers)) {
    auto shape = llvm::map_to_vector(buffer.getShape(), [&](int64_t extent) {
      return ShapedType::isDynamic(extent)
                 ? builder.getAffineSymbolExpr(0)
                 : builder.getAffineConstantExpr(extent);
    });
    parameters.push_back(PlanBufferOp::create(
        builder,
        BufferType::get(context, buffer.getElementType(), kVectorBytes),
        index < launch.numArguments ? Role::Argument : Role::Result,
        toMap(shape), TypeAttr()));
  }
  if (launch.sized) {
    ArrayRef<int64_t> shape = launch.buffers[*launch.sized].getShape();
    parameters.push_back(PlanSizeOp::create(
        builder, builder.getI32Type(), parameters[*launch.sized],
        llvm::find(shape, ShapedType::kDynamic) - shape.begin()));
  }
  auto name = SymbolRefAttr::get(kernels.getSymNameAttr(),
                                 FlatSymbolRefAttr::get(kernel));
  PlanLaunchOp::create(builder, name, parameters, AffineMapAttr(),
                       AffineMapAttr::get(toMap(launch.blocks)),
                       DenseI64ArrayAttr(),
                       static_cast<uint64_t>(launch.threads));
}

struct PlanKernelsPass : qgemm::impl::PlanKernelsPassBase<PlanKernelsPass> {
  LogicalResult run(ModuleOp module) {
    SymbolTable symbols(module);
    for (auto kernels : module.getOps<gpu::GPUModuleOp>()) {
      for (auto kernel : kernels.getOps<gpu::GPUFuncOp>()) {
        if (!kernel->hasAttr(kLaunchAttr))
          continue;
        KernelLaunch launch;
        if (failed(readLaunch(kernel, launch)))
          return failure();
        if (symbols.lookup(kernel.getName()) ||
            !SymbolTable::symbolKnownUseEmpty(kernel, module))
          return kernel.emitOpError("expected nothing else to launch it, and "
                                    "no top-level op to have its name");
        takePlanParameters(kernel, launch);
        buildPlan(kernels, kernel, launch, symbols);
      }
    }
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LLVM::LLVMDialect, memref::MemRefDialect, QGemmDialect>();
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};

} // namespace
