// Gives arguments and results types that memory can hold.
#include "qgemm/Recognition/Passes.h"

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ADAPTSIGNATURESPASS
#include "qgemm/Recognition/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

bool hasRows(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() > 0;
}

/// Whether neighbours share a byte. Else each element takes its low bits.
bool isPacked(Type type) {
  return hasRows(type) &&
         getElementTypeOrSelf(type).getIntOrFloatBitWidth() <= 4;
}

/// What callers pass for `type`.
Type getPassedType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (tensor ? bool(tensor.getEncoding()) : isa<ShapedType>(type))
    return type;
  Type element = getElementTypeOrSelf(type);
  Builder builder(type.getContext());
  if (element.isIndex())
    return withElement(type, builder.getI64Type());
  unsigned bits =
      element.isSignlessIntOrFloat() ? element.getIntOrFloatBitWidth() : 0;
  if (bits != 2 && bits != 4 &&
      !isa<Float6E2M3FNType, Float6E3M2FNType>(element))
    return type;
  if (!isPacked(type))
    return withElement(type, builder.getI8Type());
  SmallVector<int64_t> shape(tensor.getShape());
  if (ShapedType::isStatic(shape.back()))
    shape.back() = llvm::divideCeilSigned(shape.back(), 8 / bits);
  return tensor.clone(shape, builder.getI8Type());
}

Type getBitsType(Type type) {
  unsigned bits = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  return withElement(type, IntegerType::get(type.getContext(), bits));
}

Value buildArgument(ImplicitLocOpBuilder &builder, Value passed, Type type) {
  if (getElementTypeOrSelf(type).isIndex())
    return arith::IndexCastOp::create(builder, type, passed);
  if (isPacked(type))
    return UnpackOp::create(builder, type, passed, OrderAttr(), ValueRange());
  return builder.createOrFold<arith::BitcastOp>(
      type, arith::TruncIOp::create(builder, getBitsType(type), passed));
}

Value buildResult(ImplicitLocOpBuilder &builder, Value value, Type passed) {
  Type type = value.getType();
  if (getElementTypeOrSelf(type).isIndex())
    return arith::IndexCastOp::create(builder, passed, value);
  if (isPacked(type))
    return PackOp::create(builder, passed, value, OrderAttr());
  return arith::ExtUIOp::create(
      builder, passed,
      builder.createOrFold<arith::BitcastOp>(getBitsType(type), value));
}

/// Kernels read scalar arguments from GPU memory, so those cannot size a
/// launch. A result that they size must be as large as the op's inputs say.
void sizeByInputs(linalg::LinalgOp op, OpOperand &init) {
  auto fill = init.get().getDefiningOp<linalg::FillOp>();
  auto empty = (fill ? fill.getOutputs().front() : init.get())
                   .getDefiningOp<tensor::EmptyOp>();
  if (!empty ||
      llvm::none_of(empty.getDynamicSizes(), llvm::IsaPred<BlockArgument>))
    return;
  OpBuilder builder(op);
  SmallVector<OpFoldResult> sizes = empty.getMixedSizes();
  for (auto [size, loop] :
       llvm::zip(sizes, op.getMatchingIndexingMap(&init).getResults()))
    for (OpOperand *input : op.getDpsInputOperands()) {
      auto given = dyn_cast<Value>(size);
      std::optional<unsigned> dim =
          op.getMatchingIndexingMap(input).getResultPosition(loop);
      if (isa_and_present<BlockArgument>(given) && dim &&
          isa<AffineDimExpr>(loop))
        size = tensor::DimOp::create(builder, op.getLoc(), input->get(), *dim)
                   .getResult();
    }
  Value sized =
      tensor::EmptyOp::create(builder, empty.getLoc(), empty.getType(),
                              decomposeMixedValues(sizes).second);
  if (fill)
    sized =
        linalg::FillOp::create(builder, fill.getLoc(), fill.getInputs(), sized)
            .getResult(0);
  init.set(sized);
  for (Operation *old : {fill.getOperation(), empty.getOperation()})
    if (old && old->use_empty())
      old->erase();
}

void adapt(func::FuncOp function, FunctionType passed) {
  Block &body = function.front();
  for (auto op : body.getOps<linalg::LinalgOp>())
    for (OpOperand &init : op.getDpsInitsMutable())
      if (!isa<linalg::FillOp>(*op))
        sizeByInputs(op, init);

  auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body);
  for (auto [argument, type] :
       llvm::zip(function.getArguments(), passed.getInputs())) {
    Type written = argument.getType();
    if (written == type)
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    argument.setType(type);
    if (uses.empty())
      continue;
    Value value = buildArgument(builder, argument, written);
    for (OpOperand *use : uses)
      use->set(value);
  }
  Operation *end = body.getTerminator();
  builder.setInsertionPoint(end);
  for (auto [result, type] :
       llvm::zip(end->getOpOperands(), passed.getResults()))
    if (result.get().getType() != type)
      result.set(buildResult(builder, result.get(), type));
  function.setType(passed);
}

struct AdaptSignaturesPass
    : qgemm::impl::AdaptSignaturesPassBase<AdaptSignaturesPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (!isTensorFunction(function) || !function.getBody().hasOneBlock() ||
          !isa<func::ReturnOp>(function.front().back()))
        continue;
      auto passed = FunctionType::get(
          &getContext(),
          llvm::map_to_vector(function.getArgumentTypes(), getPassedType),
          llvm::map_to_vector(function.getResultTypes(), getPassedType));
      if (passed == function.getFunctionType())
        continue;
      // Calls are inlined, so they keep the function as it is written.
      if (!function.symbolKnownUseEmpty(module)) {
        if (function.isPrivate())
          continue;
        func::FuncOp copy = function.clone();
        copy.setPrivate();
        if (failed(function.replaceAllSymbolUses(symbols.insert(copy), module)))
          return signalPassFailure();
      }
      adapt(function, passed);
    }
  }
};

} // namespace
