#include "Decompose.h"
#include "Mixing.h"
#include "NormalizeLinalg.h"
#include "Updates.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"
#include "qgemm/Utils/WideSums.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/TileOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_NORMALIZEPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr size_t kMaxInlinedOps = 1 << 17;

LogicalResult inlineCalls(func::FuncOp function, SymbolTable &symbols) {
  SmallVector<func::CallOp> calls;
  auto collect = [&](func::CallOp call) { calls.push_back(call); };
  function.walk(collect);
  for (size_t inlined = 0; !calls.empty();) {
    func::CallOp call = calls.pop_back_val();
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || !callee.getBody().hasOneBlock() ||
        !isa<func::ReturnOp>(callee.front().back()))
      return call.emitOpError("expected a callee with a body of one block");
    inlined += callee.front().getOperations().size();
    if (callee == function || inlined > kMaxInlinedOps)
      return call.emitOpError() << "is recursive, or inlines more than "
                                << kMaxInlinedOps << " ops";
    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator())
      builder.clone(op, mapping)->walk(collect);
    call.replaceAllUsesWith(llvm::map_to_vector(
        callee.front().back().getOperands(),
        [&](Value value) { return mapping.lookup(value); }));
    call.erase();
  }
  return success();
}

LogicalResult checkSignature(func::FuncOp function) {
  FunctionType signature = function.getFunctionType();
  for (Type type : llvm::concat<const Type>(signature.getInputs(),
                                            signature.getResults())) {
    Type element = getElementTypeOrSelf(type);
    if (element.isIntOrFloat() &&
        (element.isInteger(1) || getStorageType(element) == element))
      continue;
    InFlightDiagnostic error = function.emitOpError()
                               << "expected arguments and results of whole "
                                  "bytes, but got "
                               << type;
    if (element.isIndex())
      error.attachNote() << "an index has no fixed width; use i32 or i64";
    else if (element.isIntOrFloat() && element.getIntOrFloatBitWidth() < 8)
      error.attachNote() << "narrower elements are stored with qgemm.pack and "
                            "read with qgemm.unpack";
    return error;
  }
  return success();
}

ShapedType getOrderedType(ShapedType plain, OrderAttr order) {
  return plain.clone(order.getStoredShape(plain.getShape()));
}

void splitPack(PackOp op) {
  ShapedType plain = op.getSource().getType();
  if (!op.getOrder() || plain.getElementType() == op.getType().getElementType())
    return;
  OpBuilder builder(op);
  op.getSourceMutable().set(PackOp::create(
      builder, op.getLoc(), getOrderedType(plain, *op.getOrder()),
      op.getSource(), op.getOrderAttr()));
  op.removeOrderAttr();
}

void splitUnpack(UnpackOp op) {
  if (!op.getOrder() ||
      op.getType().getElementType() == getElementTypeOrSelf(op.getSource()))
    return;
  OpBuilder builder(op);
  op.getSourceMutable().set(UnpackOp::create(
      builder, op.getLoc(), getOrderedType(op.getType(), *op.getOrder()),
      op.getSource(), OrderAttr(), ValueRange()));
}

/// Makes each group's slice one row, so that a result's rows are the groups'.
LogicalResult flattenPerGroup(PerGroupOp op) {
  RankedTensorType values = op.getValues().getType(), type = op.getType();
  if (values.getRank() == 2)
    return success();
  if (!values.hasStaticShape())
    return op.emitOpError()
           << "expected slices of rank 1 or of a static shape, but got "
           << values;
  OpBuilder builder(op);
  Location loc = op.getLoc();
  int64_t rank = op.getGrouping().getRowRank();
  int64_t width = values.getNumElements() / values.getDimSize(0);
  SmallVector<int64_t> shape(type.getShape().take_front(rank));
  shape.push_back(width);
  // Without a slice, the last dimension of the rows takes the new one.
  auto groupFrom = [&](int64_t first, int64_t count) {
    SmallVector<ReassociationIndices> dims;
    for (int64_t dim = 0; dim < count; ++dim) {
      if (dim <= first)
        dims.emplace_back();
      dims.back().push_back(dim);
    }
    return dims;
  };
  bool hasSlice = values.getRank() > 1;
  Type matrix = values.clone({values.getDimSize(0), width});
  op.getValuesMutable().set(
      hasSlice ? Value(tensor::CollapseShapeOp::create(
                     builder, loc, matrix, op.getValues(),
                     groupFrom(1, values.getRank())))
               : tensor::ExpandShapeOp::create(
                     builder, loc, matrix, op.getValues(), groupFrom(0, 2)));
  op.getResult().setType(type.clone(shape));
  SmallVector<OpOperand *> uses =
      llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  builder.setInsertionPointAfter(op);
  Value result =
      hasSlice ? Value(tensor::ExpandShapeOp::create(
                     builder, loc, type, op, groupFrom(rank, type.getRank())))
               : tensor::CollapseShapeOp::create(builder, loc, type, op,
                                                 groupFrom(rank - 1, rank + 1));
  for (OpOperand *use : uses)
    use->set(result);
  return success();
}

LogicalResult normalize(func::FuncOp function) {
  widenSums(function);
  for (Operation &op : llvm::make_early_inc_range(function.front()))
    if (failed(decompose(&op)))
      return failure();
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    if (auto pack = dyn_cast<PackOp>(op))
      splitPack(pack);
    if (auto unpack = dyn_cast<UnpackOp>(op))
      splitUnpack(unpack);
    if (auto perGroup = dyn_cast<PerGroupOp>(op);
        perGroup && failed(flattenPerGroup(perGroup)))
      return failure();
    if (auto linalg = dyn_cast<linalg::LinalgOp>(op);
        linalg && failed(normalizeLinalg(linalg)))
      return failure();
  }
  expandMixing(function);
  removeRedundantOps(function);
  return placeUpdates(function);
}

/// Nothing would lower a qgemm op outside tensor functions and GPU modules.
LogicalResult checkStrayOps(ModuleOp module) {
  WalkResult walk = module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto function = dyn_cast<func::FuncOp>(op);
    bool isOurs = isa_and_present<QGemmDialect>(op->getDialect());
    if (op->getParentOp() == module &&
        (isa<gpu::GPUModuleOp>(op) || (isOurs && isa<SymbolOpInterface>(op)) ||
         (function && isTensorFunction(function))))
      return WalkResult::skip();
    if (function && function.isPublic() && !function.isExternal() &&
        !function->hasAttr(kSkipAttrName) && !launchesKernels(function))
      emitWarning(op->getLoc())
          << "@" << function.getSymName()
          << " is left as it is: qgemm compiles functions that take and return "
             "tensors or scalars, and the contents of a gpu.module";
    if (!isOurs)
      return WalkResult::advance();
    op->emitOpError(isa<MmaOp>(op)
                        ? "expected to be in a gpu.module"
                        : "expected to be in a top-level function that takes "
                          "and returns tensors or scalars");
    return WalkResult::interrupt();
  });
  return failure(walk.wasInterrupted());
}

struct Normalize : qgemm::impl::NormalizePassBase<Normalize> {
  LogicalResult run(ModuleOp module) {
    SymbolTable symbols(module);
    if (failed(checkStrayOps(module)) ||
        failed(forEachTensorFunction(module, [&](func::FuncOp function) {
          return inlineCalls(function, symbols);
        })))
      return failure();
    SymbolTableCollection tables;
    SymbolUserMap users(tables, module);
    bool hasPublic = llvm::any_of(module.getOps<func::FuncOp>(),
                                  [](auto f) { return f.isPublic(); });
    return forEachTensorFunction(module, [&](func::FuncOp function) {
      if (!users.useEmpty(function))
        return LogicalResult(users.getUsers(function).front()->emitOpError()
                             << "cannot use @" << function.getSymName()
                             << ", which becomes a launch plan");
      if (function.isPrivate() && hasPublic) {
        function.erase();
        return success();
      }
      return failure(failed(checkSignature(function)) ||
                     failed(normalize(function)));
    });
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};

} // namespace
