// Upstream's conversions to the LLVM and NVVM dialects, without libdevice.
#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/TileAttrs.h"
#include "qgemm/Utils/Parallel.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/IndexToLLVM/IndexToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_THREADSTOLLVMPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

/// Upstream indexes such a memref in bytes, yet moves the vector's packed bits.
static void warnOfPackedAccess(Operation *op) {
  if (!isa_and_present<vector::VectorDialect>(op->getDialect()))
    return;
  for (Type type : op->getOperandTypes())
    if (auto memory = dyn_cast<MemRefType>(type);
        memory && memory.getElementType().isIntOrFloat() &&
        memory.getElementTypeBitWidth() < 8)
      emitWarning(op->getLoc())
          << "each element of " << memory
          << " takes a byte, but a vector of them is packed; use a memref of "
             "i8 and vector.bitcast";
}

/// Upstream's pattern takes a whole function, and always reports a change,
/// which would cost a greedy driver all its rounds.
static void expandAllReduces(gpu::GPUModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateGpuAllReducePatterns(patterns);
  walkAndApplyPatterns(module, std::move(patterns));
}

/// They rewrite the ops that have no direct conversion into ones that do.
static FrozenRewritePatternSet listDecompositions(MLIRContext *context) {
  RewritePatternSet patterns(context);
  affine::populateAffineExpandIndexOpsPatterns(patterns);
  memref::populateExpandStridedMetadataPatterns(patterns);
  populateGpuGlobalIdPatterns(patterns);
  populateGpuShufflePatterns(patterns);
  populateGpuSubgroupIdPatterns(patterns);
  populateGpuBreakDownSubgroupReducePatterns(patterns);
  populateGpuLowerSubgroupReduceToShufflePatterns(patterns, kWarpSize);
  populateGpuLowerClusteredSubgroupReduceToShufflePatterns(patterns, kWarpSize);
  populateVectorToSCFConversionPatterns(
      patterns, VectorTransferToSCFOptions().enableFullUnroll());
  vector::populateVectorBitCastLoweringPatterns(patterns);
  vector::populateVectorBroadcastLoweringPatterns(patterns);
  vector::populateVectorContractLoweringPatterns(
      patterns, vector::VectorContractLowering::Dot);
  vector::populateVectorFromElementsUnrollPatterns(patterns);
  vector::populateVectorGatherLoweringPatterns(patterns);
  vector::populateVectorInsertExtractStridedSliceTransforms(patterns);
  vector::populateVectorInterleaveLoweringPatterns(patterns);
  vector::populateVectorMaskMaterializationPatterns(
      patterns, /*force32BitVectorIndices=*/false);
  vector::populateVectorMaskOpLoweringPatterns(patterns);
  vector::populateVectorMultiReductionLoweringPatterns(
      patterns, vector::VectorMultiReductionLowering::InnerReduction);
  vector::populateVectorRankReducingFMAPattern(patterns);
  vector::populateVectorScanLoweringPatterns(patterns);
  vector::populateVectorShapeCastLoweringPatterns(patterns);
  vector::populateVectorStepLoweringPatterns(patterns);
  vector::populateVectorToElementsUnrollPatterns(patterns);
  vector::populateVectorTransferLoweringPatterns(patterns,
                                                 /*maxTransferRank=*/1);
  vector::populateVectorTransferPermutationMapLoweringPatterns(patterns);
  vector::populateVectorTransposeLoweringPatterns(
      patterns, vector::VectorTransposeLowering::EltWise);
  return patterns;
}

static void decompose(Operation *function,
                      const FrozenRewritePatternSet &patterns) {
  if (failed(applyPatternsGreedily(function, patterns,
                                   GreedyRewriteConfig()
                                       .setUseTopDownTraversal()
                                       .setRegionSimplificationLevel(
                                           GreedySimplifyRegionLevel::Normal))))
    // No error, since an op that is left over is reported later.
    emitRemark(function->getLoc(), "the lowering of vector ops stopped early");
}

static LogicalResult lowerControlFlow(Operation *function) {
  RewritePatternSet patterns(function->getContext());
  populateAffineToStdConversionPatterns(patterns);
  populateAffineToVectorConversionPatterns(patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  ConversionTarget target(*function->getContext());
  target.addIllegalDialect<affine::AffineDialect, scf::SCFDialect>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  return applyPartialConversion(function, target, std::move(patterns));
}

static LogicalResult convertToLLVM(gpu::GPUModuleOp module,
                                   const LLVMTypeConverter &converter) {
  RewritePatternSet patterns(module.getContext());
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/10);
  // Those for arithmetic call libdevice.
  llvm::erase_if(patterns.getNativePatterns(), [](const auto &pattern) {
    std::optional<OperationName> root = pattern->getRootKind();
    return root &&
           llvm::is_contained({arith::ArithDialect::getDialectNamespace(),
                               math::MathDialect::getDialectNamespace()},
                              root->getDialectNamespace());
  });
  populateGpuWMMAToNVVMConversionPatterns(converter, patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  index::populateIndexToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);

  LLVMConversionTarget target(*module.getContext());
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  return applyPartialConversion(module, target, std::move(patterns));
}

namespace {

/// An argument attribute dictionary, and its position after conversion.
struct ArgumentAttrs {
  StringAttr function;
  unsigned position;
  DictionaryAttr attrs;
};

/// A `gpu.func` cannot say `nvvm.grid_constant`, so a read-only value means it.
/// Otherwise its address would be that of a copy in local memory.
DictionaryAttr markGridConstant(DictionaryAttr attrs) {
  if (!attrs.contains(LLVM::LLVMDialect::getByValAttrName()) ||
      !attrs.contains(LLVM::LLVMDialect::getReadonlyAttrName()))
    return attrs;
  NamedAttrList marked(attrs);
  marked.set(NVVM::NVVMDialect::getGridConstantAttrName(),
             UnitAttr::get(attrs.getContext()));
  return marked.getDictionary(attrs.getContext());
}

/// Upstream drops most argument attributes of a `gpu.func`. Without `byval`, a
/// kernel would read a tensor map's first bytes as its address.
SmallVector<ArgumentAttrs>
collectArgumentAttrs(gpu::GPUModuleOp module,
                     const LLVMTypeConverter &converter) {
  SmallVector<ArgumentAttrs> result;
  for (auto function : module.getOps<gpu::GPUFuncOp>()) {
    SmallVector<Type> converted;
    for (auto [i, type] : llvm::enumerate(function.getArgumentTypes())) {
      DictionaryAttr attrs = function.getArgAttrDict(i);
      if (attrs && !isa<BaseMemRefType>(type))
        result.push_back(
            {function.getNameAttr(), unsigned(converted.size()),
             function.isKernel() ? markGridConstant(attrs) : attrs});
      if (failed(structFuncArgTypeConverter(converter, type, converted)))
        break;
    }
  }
  return result;
}

struct ThreadsToLLVMPass
    : qgemm::impl::ThreadsToLLVMPassBase<ThreadsToLLVMPass> {
  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    LowerToLLVMOptions options(&getContext());
    options.overrideIndexBitwidth(64);
    LLVMTypeConverter converter(&getContext(), options);
    configureGpuToNVVMTypeConverter(converter);

    SmallVector<ArgumentAttrs> arguments =
        collectArgumentAttrs(module, converter);
    module.walk(warnOfPackedAccess);
    expandAllReduces(module);
    FrozenRewritePatternSet patterns = listDecompositions(&getContext());
    SmallVector<Operation *> functions(module.getOps<FunctionOpInterface>());
    auto prepare = [&](Operation *function) {
      decompose(function, patterns);
      return lowerControlFlow(function);
    };
    if (failed(transformEach(functions, prepare)) ||
        failed(convertToLLVM(module, converter)))
      return signalPassFailure();

    SymbolTable symbols(module);
    for (const ArgumentAttrs &argument : arguments)
      if (auto function = symbols.lookup<LLVM::LLVMFuncOp>(argument.function))
        function.setArgAttrs(argument.position, argument.attrs);
  }
};

} // namespace
