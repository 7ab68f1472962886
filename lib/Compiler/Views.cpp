// Lets a function take a matrix that is a view of another, without a copy.
#include "qgemm/Compiler/Program.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Each row is a run-time number of vectors, so all of them are aligned.
static Value sliceRows(ImplicitLocOpBuilder &b, BlockArgument argument,
                       RankedTensorType type) {
  int64_t vector = kVectorBytes / getStorageBytes(type.getElementType());
  int64_t used = llvm::divideCeilSigned(type.getDimSize(1), vector);
  argument.setType(
      type.clone({type.getDimSize(0), ShapedType::kDynamic, vector}));
  OpFoldResult rows = tensor::getMixedSize(b, b.getLoc(), argument, 0);
  auto slice = [&](Value source, ArrayRef<int64_t> others) -> Value {
    SmallVector<OpFoldResult> sizes =
        getAsIndexOpFoldResult(b.getContext(), others);
    sizes.insert(sizes.begin(), rows);
    auto repeat = [&](int64_t value) {
      return SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(value));
    };
    return tensor::ExtractSliceOp::create(b, source, repeat(0), sizes,
                                          repeat(1));
  };
  return slice(tensor::CollapseShapeOp::create(
                   b, slice(argument, {used, vector}),
                   ArrayRef<ReassociationIndices>{{0}, {1, 2}}),
               type.getDimSize(1));
}

static Value transpose(ImplicitLocOpBuilder &b, BlockArgument argument,
                       RankedTensorType type) {
  argument.setType(type.clone({type.getDimSize(1), type.getDimSize(0)}));
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, b.getLoc(), argument);
  std::swap(sizes[0], sizes[1]);
  return linalg::TransposeOp::create(
             b, argument,
             tensor::EmptyOp::create(b, sizes, type.getElementType()),
             ArrayRef<int64_t>{1, 0})
      ->getResult(0);
}

/// Empty if there is none.
static StringRef findObstacle(func::FuncOp function, BlockArgument argument,
                              QGemmView view) {
  auto type = dyn_cast<RankedTensorType>(argument.getType());
  if (!type || type.getRank() != 2 || type.getEncoding() ||
      !type.getElementType().isIntOrFloat() ||
      getStorageType(type.getElementType()) != type.getElementType())
    return "a matrix of whole bytes";
  auto isUpdated = [&](unsigned result) {
    return getInPlaceArgument(function, result) == argument;
  };
  if (llvm::any_of(llvm::seq(function.getNumResults()), isUpdated) ||
      llvm::any_of(argument.getUsers(), llvm::IsaPred<tensor::ScatterOp>))
    return "one that no result overwrites";
  if (view == QGemmViewRows)
    return type.getDimSize(1) > 0 ? "" : "rows of a static length";
  // Other ops would read it element by element.
  bool isMultiplied = llvm::all_of(argument.getUsers(), [](Operation *user) {
    return isa<MatmulOp, tensor::DimOp>(user);
  });
  return view == QGemmViewTransposed && isMultiplied &&
                 type.getElementTypeBitWidth() == 16
             ? ""
             : "a 16-bit operand of qgemm.matmul alone";
}

static LogicalResult setView(ModuleOp module, StringRef name, size_t number,
                             QGemmView view) {
  auto function = module.lookupSymbol<func::FuncOp>(name);
  if (!function || !isTensorFunction(function) ||
      !function.symbolKnownUseEmpty(module) ||
      number >= function.getNumArguments())
    return emitError(module.getLoc())
           << "expected a function '" << name
           << "' that nothing calls, with an argument " << number;
  BlockArgument argument = function.getArgument(number);
  if (StringRef obstacle = findObstacle(function, argument, view);
      !obstacle.empty())
    return emitError(argument.getLoc())
           << "expected argument " << number << " to be " << obstacle
           << " for this view, but got " << argument.getType();

  module.getContext()
      ->loadDialect<arith::ArithDialect, linalg::LinalgDialect,
                    tensor::TensorDialect>();
  auto type = cast<RankedTensorType>(argument.getType());
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(), &function.front());
  Value matrix =
      (view == QGemmViewRows ? sliceRows : transpose)(b, argument, type);
  for (OpOperand *use : uses)
    use->set(matrix);
  if (view == QGemmViewRows)
    function.setArgAttr(number, kLastRowAttr,
                        b.getI64IntegerAttr(type.getDimSize(1)));
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  return success();
}

QGemmError *qgemmProgramSetView(QGemmProgram *program, const char *function,
                                size_t argument, QGemmView view) {
  return program->attempt([&] {
    if (program->raised || program->lowered ||
        llvm::any_of(program->texts,
                     [](const auto &text) { return bool(text); }))
      return LogicalResult(
          emitError(program->source->getLoc(),
                    "expected views before anything is compiled"));
    return setView(*program->source, function ? function : "", argument, view);
  });
}
