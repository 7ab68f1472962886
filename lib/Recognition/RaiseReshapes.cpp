// Rewrites `tensor.reshape`, and the arithmetic that front ends size it with.
#include "qgemm/Recognition/Passes.h"

#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/CheckedArithmetic.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_RAISERESHAPESPASS
#include "qgemm/Recognition/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using Groups = SmallVector<ReassociationIndices>;

bool isIntegerArithmetic(Operation &op) {
  return isa_and_present<arith::ArithDialect>(op.getDialect()) &&
         op.getNumResults() == 1 && op.getResult(0).getType().isIntOrIndex();
}

/// Sees the ops in order, and computes the sizes among their i64 results as
/// indices, which have as many bits.
class Sizes {
public:
  /// Null unless `value` is an index, or such a size.
  Value getIndex(Value value) const {
    return value.getType().isIndex() ? value : indices.lookup(value);
  }

  void visit(Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    SmallVector<Value> folded;
    if (Value simple = simplify(b, op))
      folded.push_back(simple);
    else if (!isa<arith::ConstantOp>(op))
      std::ignore = b.tryFold(op, folded);
    if (folded.empty())
      return record(op);
    op->replaceAllUsesWith(folded);
    if (auto constant = folded.front().getDefiningOp<arith::ConstantOp>())
      record(constant);
  }

private:
  Value simplify(ImplicitLocOpBuilder &b, Operation *op) const {
    if (isa<arith::IndexCastOp>(op) && op->getResult(0).getType().isIndex())
      return getIndex(op->getOperand(0));
    // A size of -1 would ask to be inferred, but an extent is never negative.
    auto compare = dyn_cast<arith::CmpIOp>(op);
    if (!compare || compare.getPredicate() != arith::CmpIPredicate::slt ||
        !matchPattern(compare.getRhs(), m_Zero()))
      return {};
    Value index = getIndex(compare.getLhs());
    if (!index || !index.getDefiningOp<tensor::DimOp>())
      return {};
    return arith::ConstantOp::create(b, b.getBoolAttr(false));
  }

  void record(Operation *op) {
    Value result = op->getResult(0);
    if (!result.getType().isInteger(64))
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    SmallVector<Value> operands = llvm::map_to_vector(
        op->getOperands(), [&](Value each) { return getIndex(each); });
    if (llvm::is_contained(operands, Value()))
      return;
    if (std::optional<int64_t> number = getConstantIntValue(result))
      indices[result] = arith::ConstantIndexOp::create(b, *number);
    else if (isa<arith::IndexCastOp>(op))
      indices[result] = operands.front();
    else if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp,
                 arith::DivUIOp, arith::FloorDivSIOp>(op))
      indices[result] =
          clone(b, op, TypeRange(b.getIndexType()), operands)->getResult(0);
  }

  DenseMap<Value, Value> indices;
};

/// The products of the extents before and after the dynamic one, if `shape` has
/// at most one.
std::optional<std::array<int64_t, 2>> multiplyAround(ArrayRef<int64_t> shape) {
  std::array<int64_t, 2> products = {1, 1};
  size_t side = 0;
  for (int64_t extent : shape) {
    std::optional<int64_t> product =
        ShapedType::isStatic(extent) ? llvm::checkedMul(products[side], extent)
        : side++ == 0                ? std::optional<int64_t>(1)
                                     : std::nullopt;
    if (product.value_or(0) == 0)
      return std::nullopt;
    products[side] = *product;
  }
  return products;
}

/// Null unless one shape provably only divides the dimensions of the other.
std::optional<Groups> findGroups(RankedTensorType from, RankedTensorType to) {
  auto products = multiplyAround(from.getShape());
  if (!products || products != multiplyAround(to.getShape()) ||
      from.getNumDynamicDims() != to.getNumDynamicDims())
    return std::nullopt;
  // So the dynamic extents are equal, and any number can stand for them.
  auto fix = [](RankedTensorType type) {
    SmallVector<int64_t> shape(type.getShape());
    llvm::replace(shape, ShapedType::kDynamic, int64_t{2});
    return type.clone(shape);
  };
  return getReassociationIndicesForReshape(fix(from), fix(to));
}

Value expand(ImplicitLocOpBuilder &b, Value source, RankedTensorType type,
             const Groups &groups, ValueRange dynamicSizes) {
  return tensor::ExpandShapeOp::create(
      b, type, source, groups,
      getMixedValues(type.getShape(), dynamicSizes, b.getContext()));
}

/// Null if `op` stays.
Value raise(tensor::ReshapeOp op, const Sizes &sizes) {
  Value source = op.getSource();
  auto from = dyn_cast<RankedTensorType>(source.getType());
  auto to = dyn_cast<RankedTensorType>(op.getType());
  if (!from || !to || from.getEncoding() || to.getEncoding())
    return {};
  if (from == to && to.getNumDynamicDims() < 2)
    return source;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (std::optional<Groups> groups = findGroups(from, to)) {
    if (to.getRank() < from.getRank())
      return tensor::CollapseShapeOp::create(b, to, source, *groups);
    return expand(b, source, to, *groups,
                  buildDynamicSizes(b, op.getLoc(), source));
  }

  auto shape = op.getShape().getDefiningOp<tensor::FromElementsOp>();
  SmallVector<Value> dynamicSizes;
  for (int64_t dim : llvm::seq(to.getRank()))
    if (to.isDynamicDim(dim))
      dynamicSizes.push_back(shape ? sizes.getIndex(shape.getElements()[dim])
                                   : nullptr);
  if (llvm::is_contained(dynamicSizes, Value()) || from.getRank() == 0 ||
      to.getRank() == 0 || from.hasStaticShape() != to.hasStaticShape())
    return {};
  auto groupAll = [](RankedTensorType type) {
    return Groups{llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  if (from.getRank() > 1)
    source = tensor::CollapseShapeOp::create(b, source, groupAll(from));
  return to.getRank() > 1 ? expand(b, source, to, groupAll(to), dynamicSizes)
                          : source;
}

void raiseReshapes(Block &body) {
  Sizes sizes;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    if (isIntegerArithmetic(op))
      sizes.visit(&op);
    auto reshape = dyn_cast<tensor::ReshapeOp>(op);
    if (Value raised = reshape ? raise(reshape, sizes) : nullptr) {
      reshape.replaceAllUsesWith(raised);
      reshape.erase();
    }
  }
  // An unused size may divide by an extent of 0.
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.use_empty() &&
        (isIntegerArithmetic(op) || isa<tensor::FromElementsOp>(op)))
      op.erase();
}

struct RaiseReshapesPass
    : qgemm::impl::RaiseReshapesPassBase<RaiseReshapesPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isTensorFunction(function) && function.getBody().hasOneBlock() &&
          !function.getOps<tensor::ReshapeOp>().empty())
        raiseReshapes(function.front());
  }
};

} // namespace
