#include "qgemm/Utils/PassUtils.h"

#include "KernelChecks.h"

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Utils/Parallel.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace mlir::qgemm;

LogicalResult qgemm::forEachTensorFunction(
    ModuleOp module, function_ref<LogicalResult(func::FuncOp)> transform) {
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (isTensorFunction(function) && failed(transform(function)))
      return failure();
  return success();
}

static SmallVector<Operation *> listTileKernels(ModuleOp module) {
  SmallVector<Operation *> all;
  for (auto kernels : module.getOps<gpu::GPUModuleOp>())
    for (auto kernel : kernels.getOps<gpu::GPUFuncOp>())
      if (kernel->hasAttr(kWarpsAttr))
        all.push_back(kernel);
  return all;
}

LogicalResult
qgemm::forEachKernel(ModuleOp module,
                     function_ref<LogicalResult(gpu::GPUFuncOp)> transform) {
  return transformEach(listTileKernels(module), [&](Operation *op) {
    auto kernel = cast<gpu::GPUFuncOp>(op);
    return failed(checkKernel(kernel)) ? failure() : transform(kernel);
  });
}

void qgemm::removeRedundantOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
  IRRewriter rewriter(root->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, root);
}

LogicalResult qgemm::forEachLaunch(
    ModuleOp module,
    function_ref<LogicalResult(PlanLaunchOp, gpu::GPUFuncOp)> transform) {
  DenseMap<Operation *, SmallVector<PlanLaunchOp, 1>> launches;
  SymbolTableCollection symbols;
  module.walk([&](PlanLaunchOp op) {
    launches[symbols.lookupSymbolIn(module, op.getKernel())].push_back(op);
  });
  // In turn, since launches share a function.
  for (Operation *op : listTileKernels(module)) {
    auto kernel = cast<gpu::GPUFuncOp>(op);
    SmallVector<PlanLaunchOp, 1> own = launches.lookup(kernel);
    if (failed(checkKernel(kernel)))
      return failure();
    if (own.size() != 1 || !llvm::equal(own.front().getParameters().getTypes(),
                                        kernel.getArgumentTypes()))
      return kernel.emitOpError(
          "expected one qgemm.plan.launch, with parameters of its types");
    if (failed(transform(own.front(), kernel)))
      return failure();
  }
  return success();
}

LogicalResult
qgemm::retypeTiles(gpu::GPUFuncOp kernel,
                   function_ref<Type(Value, RankedTensorType)> convert) {
  SmallVector<Value> values;
  kernel.walk([&](Block *block) {
    llvm::append_range(values, block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
  });
  for (Value value : values) {
    auto tile = dyn_cast<RankedTensorType>(value.getType());
    if (!tile)
      continue;
    auto type = cast_if_present<ShapedType>(convert(value, tile));
    if (!type)
      return failure();
    value.setType(type);
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    if (!constant)
      continue;
    auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
    if (!splat)
      return constant.emitOpError("expected one value for the whole tile");
    constant.setValueAttr(splat.resizeSplat(type));
  }
  return success();
}

Value qgemm::addParameter(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                          Value value) {
  launch.getParametersMutable().append(value);
  Value argument = kernel.front().addArgument(value.getType(), value.getLoc());
  kernel.setType(FunctionType::get(kernel.getContext(),
                                   kernel.front().getArgumentTypes(), {}));
  return argument;
}

bool qgemm::runsShare(scf::ForOp loop) {
  auto tiles = dyn_cast<ForTilesOp>(loop->getParentOp());
  return tiles && loop.getLowerBound() == tiles.getShare().begin &&
         loop.getUpperBound() == tiles.getShare().end &&
         isOneInteger(loop.getStep());
}

bool qgemm::hasSteps(scf::ForOp loop) {
  std::optional<APInt> trips = loop.getStaticTripCount();
  return trips ? !trips->isZero() : runsShare(loop);
}

scf::ForOp qgemm::findKLoop(ForTilesOp tiles) {
  for (scf::ForOp loop : tiles.getOps<scf::ForOp>())
    if (llvm::any_of(*loop.getBody(), [](Operation &op) {
          return isa<AccumulateOp, MmaOp, MmaStartOp>(op);
        }))
      return loop;
  return {};
}

Value qgemm::buildOwnHalf(OpBuilder &builder, Location loc, int64_t rows) {
  Value rank = arith::IndexCastUIOp::create(
      builder, loc, builder.getI32Type(),
      gpu::ClusterBlockIdOp::create(builder, loc, gpu::Dimension::x));
  return buildAffineI32(builder, loc, builder.getAffineDimExpr(0) % 2 * rows,
                        rank, {});
}

bool qgemm::isScalarArithmetic(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return isPure(op) && op->getNumRegions() == 0 && op->getNumResults() > 0 &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}
