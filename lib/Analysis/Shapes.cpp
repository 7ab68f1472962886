#include "qgemm/Analysis/Shapes.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Blocks.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

AffineExpr
qgemm::evaluateIndexArithmetic(Operation *op,
                               function_ref<AffineExpr(Value)> lookup) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIndex())
    return {};
  SmallVector<AffineExpr> in = llvm::map_to_vector(op->getOperands(), lookup);
  if (llvm::is_contained(in, AffineExpr()))
    return {};
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
    unsigned dims = apply.getMap().getNumDims();
    return apply.getMap().getResult(0).replaceDimsAndSymbols(
        ArrayRef(in).take_front(dims), ArrayRef(in).drop_front(dims));
  }
  if (isa<arith::AddIOp>(op))
    return in[0] + in[1];
  if (isa<arith::SubIOp>(op))
    return in[0] - in[1];
  if (isa<arith::MulIOp>(op))
    return in[0] * in[1];
  if (in.size() != 2 || !(getConstant(in[1]) > 0))
    return {};
  if (isa<arith::CeilDivUIOp, arith::CeilDivSIOp>(op))
    return in[0].ceilDiv(in[1]);
  // Truncation only equals the floor for what is never negative.
  if (isa<arith::RemUIOp, arith::RemSIOp>(op) && !mayBeNegative(in[0]))
    return in[0] % in[1];
  if (isa<arith::FloorDivSIOp>(op) ||
      (isa<arith::DivUIOp, arith::DivSIOp>(op) && !mayBeNegative(in[0])))
    return in[0].floorDiv(in[1]);
  return {};
}

/// Keeps every later computation on extents clear of overflow.
static LogicalResult checkType(Type type, Location loc) {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  Type element = getElementTypeOrSelf(type);
  if (isa<UnrankedTensorType>(type) ||
      (isa<ShapedType>(type) && !isa<TensorType>(type)) ||
      !(element.isSignlessIntOrIndexOrFloat() && getStorageBytes(element) <= 8))
    return emitError(loc) << "expected a scalar or ranked tensor of floats or "
                             "signless integers of at most 64 bits, but got "
                          << type;
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return success();
  if (tensor.getEncoding())
    return emitError(loc) << "expected no tensor encoding, but got " << type;
  int64_t rows = 1;
  for (auto [dim, extent] : llvm::enumerate(tensor.getShape())) {
    bool isLast = dim + 1 == tensor.getShape().size();
    if (extent > kMaxExtent || (rows *= std::max<int64_t>(extent, 1)) >
                                   (isLast ? kMaxElements : kMaxExtent))
      return emitError(loc)
             << "expected at most " << kMaxExtent
             << " rows and columns and 2^48 elements, but got " << type;
  }
  return success();
}

FailureOr<Shapes> Shapes::infer(func::FuncOp function, bool assumesMultiples) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError() << "expected one block, but got "
                                  << function.getBody().getBlocks().size();
  for (BlockArgument argument : function.getArguments())
    if (failed(checkType(argument.getType(), argument.getLoc())))
      return failure();
  WalkResult walk = function.walk([](Operation *op) {
    for (Type type : op->getResultTypes())
      if (failed(checkType(type, op->getLoc())))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  if (walk.wasInterrupted() || failed(verifyReshapes(function)))
    return failure();
  auto multiples = function->getAttrOfType<DenseI64ArrayAttr>(kMultiplesAttr);
  return solve(function, multiples && assumesMultiples ? multiples.asArrayRef()
                                                       : ArrayRef<int64_t>());
}

Shape Shapes::getMatrixShape(Value value) const {
  Shape matrix(2, getAffineConstantExpr(1, value.getContext()));
  for (AffineExpr extent : getShape(value))
    matrix = {matrix[0] * matrix[1], extent};
  return matrix;
}

int64_t Shapes::getAlignment(Value value) const {
  Shape matrix = getMatrixShape(value);
  return getPowerOfTwoDivisor(matrix[0] * matrix[1] *
                                  getStorageBytes(getElementTypeOrSelf(value)),
                              kVectorBytes);
}

AffineExpr Shapes::getOffset(Operation *view, unsigned dim,
                             OpFoldResult offset) const {
  if (std::optional<int64_t> value = getConstantIntValue(offset))
    return getAffineConstantExpr(*value, view->getContext());
  auto found = offsetNumbers.find({view, dim});
  if (found == offsetNumbers.end())
    return getIndexValue(cast<Value>(offset));
  return getAffineSymbolExpr(sizes.size() + found->second, view->getContext()) *
         offsets[found->second].unit;
}

SmallVector<unsigned, 1> Shapes::getDataOffsets(Operation *view) const {
  SmallVector<unsigned, 1> numbers;
  for (auto it = offsetNumbers.lower_bound({view, 0});
       it != offsetNumbers.end() && it->first.first == view; ++it)
    numbers.push_back(it->second);
  return numbers;
}
