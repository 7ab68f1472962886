// Gives hand-written kernels a plan, so that they run like compiled functions.
#include "qgemm-c/Runtime.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Dialect/Types.h"
#include "qgemm/Pipeline/Passes.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLANKERNELSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr StringLiteral kLaunchAttr = "qgemm.launch";
constexpr StringLiteral kFields[] = {"blocks",  "threads",      "results",
                                     "extents", "shared_bytes", "cluster"};
constexpr int64_t kMaxThreads = 1024, kMaxCluster = 8;
constexpr size_t kGridRank = 3;

struct Buffer {
  /// A scalar has rank 0.
  MemRefType type;
  SmallVector<AffineExpr> shape;
};

/// The extent of an argument that gives a size.
struct Size {
  size_t buffer, dim;
};

/// What a kernel's attribute and signature say. Symbols are the sizes.
struct KernelLaunch {
  SmallVector<AffineExpr> grid;
  SmallVector<int64_t> block;
  int64_t sharedBytes = 0, cluster = 1;
  size_t numArguments = 0;
  SmallVector<Buffer> buffers;
  SmallVector<Size> sizes;
};

/// Null unless `attribute` is an integer from `least` to `most`.
std::optional<int64_t> readNumber(Attribute attribute, int64_t least,
                                  int64_t most) {
  auto integer = dyn_cast_if_present<IntegerAttr>(attribute);
  std::optional<int64_t> number =
      integer ? integer.getValue().trySExtValue() : std::nullopt;
  return number >= least && number <= most ? number : std::nullopt;
}

/// Three dimensions, from a number or a short list. Empty if it is neither.
SmallVector<int64_t> readDimensions(Attribute attribute, int64_t most) {
  auto list = dyn_cast_if_present<ArrayAttr>(attribute);
  ArrayRef<Attribute> given = list ? list.getValue() : ArrayRef(attribute);
  if (given.empty() || given.size() > kGridRank)
    return {};
  SmallVector<int64_t> dimensions(kGridRank, 1);
  for (auto [dimension, each] : llvm::zip(dimensions, given))
    dimension = readNumber(each, 1, most).value_or(0);
  return llvm::is_contained(dimensions, 0) ? SmallVector<int64_t>()
                                           : dimensions;
}

/// Null unless `attribute` is a map of symbols alone, with positive divisors.
AffineMap readMap(Attribute attribute) {
  auto map = dyn_cast_if_present<AffineMapAttr>(attribute);
  if (!map || map.getValue().getNumDims() != 0)
    return {};
  bool isDefined = true;
  map.getValue().walkExprs([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary ||
        llvm::is_contained({AffineExprKind::Add, AffineExprKind::Mul},
                           expr.getKind()))
      return;
    auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    isDefined &= divisor && divisor.getValue() > 0;
  });
  return isDefined ? map.getValue() : AffineMap();
}

class LaunchReader {
public:
  LaunchReader(gpu::GPUFuncOp kernel, DictionaryAttr fields)
      : kernel(kernel), fields(fields) {}

  LogicalResult run() {
    for (NamedAttribute field : fields)
      if (!llvm::is_contained(kFields, field.getName().getValue()))
        return kernel.emitOpError()
               << "expected the fields " << llvm::join(ArrayRef(kFields), ", ")
               << " in " << kLaunchAttr << ", but got " << field.getName();
    int64_t results = 0, count = kernel.getNumArguments();
    if (failed(readField("results", 1, count, results)) ||
        failed(readField("shared_bytes", 0, INT32_MAX, launch.sharedBytes)) ||
        failed(readField("cluster", 1, kMaxCluster, launch.cluster)))
      return failure();
    launch.numArguments = count - results;
    return failure(failed(readBlock()) || failed(readBuffers()) ||
                   failed(readExtents()) || failed(readGrid()));
  }

  KernelLaunch launch;

private:
  LogicalResult refuse(StringRef field, const Twine &expected) {
    InFlightDiagnostic error = kernel.emitOpError()
                               << "expected '" << field << "' to be "
                               << expected << ", but got ";
    if (Attribute found = fields.get(field))
      return error << found;
    return error << "none";
  }

  /// The field is optional if `number` is already in range.
  LogicalResult readField(StringRef field, int64_t least, int64_t most,
                          int64_t &number) {
    if (!fields.contains(field) && number >= least)
      return success();
    std::optional<int64_t> found = readNumber(fields.get(field), least, most);
    if (!found)
      return refuse(field, "from " + Twine(least) + " to " + Twine(most));
    number = *found;
    return success();
  }

  LogicalResult readBlock() {
    launch.block = readDimensions(fields.get("threads"), kMaxThreads);
    if (launch.block.empty() || computeProduct(launch.block) > kMaxThreads)
      return refuse("threads", "up to three numbers with a product of 1 to " +
                                   Twine(kMaxThreads));
    if (DenseI32ArrayAttr known = kernel.getKnownBlockSizeAttr();
        known && !llvm::equal(known.asArrayRef(), launch.block))
      return refuse("threads", "the known_block_size");
    return success();
  }

  LogicalResult readBuffers() {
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
      launch.buffers.push_back({buffer, {}});
    }
    return success();
  }

  LogicalResult readExtents() {
    MLIRContext *context = kernel.getContext();
    size_t count = 0;
    for (const Buffer &buffer : launch.buffers)
      count += buffer.type.getNumDynamicDims();
    SmallVector<AffineExpr> same(count, getAffineSymbolExpr(0, context));
    AffineMap extents = fields.contains("extents")
                            ? readMap(fields.get("extents"))
                            : AffineMap::get(0, count ? 1 : 0, same, context);
    if (!extents || extents.getNumResults() != count)
      return refuse("extents", "a map from symbols to the " + Twine(count) +
                                   " dynamic extents");
    const AffineExpr *next = extents.getResults().begin();
    for (Buffer &buffer : launch.buffers)
      for (int64_t extent : buffer.type.getShape())
        buffer.shape.push_back(ShapedType::isDynamic(extent)
                                   ? *next++
                                   : getAffineConstantExpr(extent, context));
    for (unsigned symbol : llvm::seq(extents.getNumSymbols())) {
      std::optional<Size> size = findSize(getAffineSymbolExpr(symbol, context));
      if (!size)
        return kernel.emitOpError() << "expected an argument with size "
                                    << symbol << " as an extent, but got none";
      launch.sizes.push_back(*size);
    }
    return success();
  }

  std::optional<Size> findSize(AffineExpr symbol) const {
    for (size_t index : llvm::seq(launch.numArguments))
      for (auto [dim, extent] : llvm::enumerate(launch.buffers[index].shape))
        if (extent == symbol)
          return Size{index, dim};
    return std::nullopt;
  }

  LogicalResult readGrid() {
    Attribute blocks = fields.get("blocks");
    MLIRContext *context = kernel.getContext();
    launch.grid =
        getAffineConstantExprs(readDimensions(blocks, INT32_MAX), context);
    if (AffineMap map = readMap(blocks);
        map && map.getNumSymbols() == launch.sizes.size())
      launch.grid.assign(map.getResults());
    if (launch.grid.empty() || launch.grid.size() > kGridRank)
      return refuse("blocks", "up to three positive numbers, or a map to them "
                              "from the " +
                                  Twine(launch.sizes.size()) + " sizes");
    launch.grid.resize(kGridRank, getAffineConstantExpr(1, context));
    return success();
  }

  gpu::GPUFuncOp kernel;
  DictionaryAttr fields;
};

/// The dense memref at `address`, from its descriptor in the LLVM dialect.
Value buildMemRef(ImplicitLocOpBuilder &builder, const Buffer &buffer,
                  Value address, ValueRange sizes) {
  MemRefType type = buffer.type;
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
    Value extent = arith::IndexCastOp::create(
        builder, i64,
        affine::expandAffineExpr(builder, builder.getLoc(), buffer.shape[dim],
                                 {}, sizes));
    insert(extent, {3, dim});
    insert(stride, {4, dim});
    stride = LLVM::MulOp::create(builder, stride, extent);
  }
  return UnrealizedConversionCastOp::create(builder, type, descriptor)
      .getResult(0);
}

/// A plan passes a pointer for each buffer, and then the sizes.
void takePlanParameters(gpu::GPUFuncOp kernel, const KernelLaunch &launch) {
  Block &body = kernel.getBody().front();
  auto builder = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &body);
  size_t count = launch.buffers.size();
  SmallVector<Type> types(count, builder.getType<LLVM::LLVMPointerType>());
  SmallVector<Value> sizes;
  for (size_t index : llvm::seq(launch.sizes.size())) {
    types.push_back(builder.getI32Type());
    sizes.push_back(arith::IndexCastUIOp::create(
        builder, builder.getIndexType(),
        body.insertArgument(count + index, types.back(), kernel.getLoc())));
  }
  for (auto [index, buffer] : llvm::enumerate(launch.buffers)) {
    Value old = body.getArgument(index);
    Value address = body.insertArgument(index, types[index], old.getLoc());
    Value value = buildMemRef(builder, buffer, address, sizes);
    if (old.getType() != buffer.type)
      value = memref::LoadOp::create(builder, value, ValueRange());
    old.replaceAllUsesWith(value);
    body.eraseArgument(index + 1);
  }
  kernel.removeArgAttrsAttr();
  kernel.setFunctionType(builder.getFunctionType(types, {}));
  kernel->removeAttr(kLaunchAttr);
  // This also makes ptxas leave registers for all the threads.
  kernel.setKnownBlockSizeAttr(
      builder.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(launch.block)));
}

void buildPlan(gpu::GPUModuleOp kernels, gpu::GPUFuncOp kernel,
               const KernelLaunch &launch, SymbolTable &symbols) {
  MLIRContext *context = kernel.getContext();
  ImplicitLocOpBuilder builder(kernel.getLoc(), context);
  auto plan = PlanOp::create(builder, kernel.getName());
  symbols.insert(plan);
  builder.createBlock(&plan.getRegion());
  auto toMap = [&](ArrayRef<AffineExpr> results) {
    return AffineMap::get(0, launch.sizes.size(), results, context);
  };
  SmallVector<Value> parameters;
  for (auto [index, buffer] : llvm::enumerate(launch.buffers))
    parameters.push_back(PlanBufferOp::create(
        builder,
        BufferType::get(context, buffer.type.getElementType(), kVectorBytes),
        index < launch.numArguments ? Role::Argument : Role::Result,
        toMap(buffer.shape), TypeAttr()));
  for (auto [buffer, dim] : launch.sizes)
    parameters.push_back(PlanSizeOp::create(builder, builder.getI32Type(),
                                            parameters[buffer], dim));
  auto name = SymbolRefAttr::get(kernels.getSymNameAttr(),
                                 FlatSymbolRefAttr::get(kernel));
  auto planned = PlanLaunchOp::create(
      builder, name, parameters, /*domain=*/AffineMapAttr(),
      /*tiles=*/AffineMapAttr(), AffineMapAttr::get(toMap(launch.grid)),
      builder.getDenseI64ArrayAttr(launch.block), /*when=*/DenseI64ArrayAttr());
  planned.setCluster(launch.cluster);
  planned.setSharedBytes(launch.sharedBytes);
}

struct PlanKernelsPass : qgemm::impl::PlanKernelsPassBase<PlanKernelsPass> {
  LogicalResult run(ModuleOp module) {
    SymbolTable symbols(module);
    for (auto kernels : module.getOps<gpu::GPUModuleOp>()) {
      for (auto kernel : kernels.getOps<gpu::GPUFuncOp>()) {
        if (!kernel->hasAttr(kLaunchAttr))
          continue;
        auto fields = kernel->getAttrOfType<DictionaryAttr>(kLaunchAttr);
        if (!fields || !kernel.isKernel())
          return kernel.emitOpError() << "expected " << kLaunchAttr
                                      << " to be a dictionary, on a kernel";
        LaunchReader reader(kernel, fields);
        if (failed(reader.run()))
          return failure();
        if (symbols.lookup(kernel.getName()) ||
            !SymbolTable::symbolKnownUseEmpty(kernel, module))
          return kernel.emitOpError("expected nothing else to launch it, and "
                                    "no top-level op to have its name");
        takePlanParameters(kernel, reader.launch);
        buildPlan(kernels, kernel, reader.launch, symbols);
      }
    }
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect,
                    memref::MemRefDialect, QGemmDialect>();
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};

} // namespace
