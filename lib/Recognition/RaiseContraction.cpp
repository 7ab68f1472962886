// Finds sums of products, and arranges their loops as M, N and K.
#include "Origin.h"
#include "Raise.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

namespace {

using Axes = SmallVector<Axis>;

/// The op that multiplies, if the body adds its result to the accumulator.
Operation *findProduct(linalg::LinalgOp op, unsigned result) {
  Value accumulator = op.getRegionOutputArgs()[result];
  Operation *sum = op.getBlock()->back().getOperand(result).getDefiningOp();
  if (!sum || !accumulator.hasOneUse() || *accumulator.user_begin() != sum)
    return nullptr;
  SetVector<Operation *> readingOthers;
  for (Value other : op.getRegionOutputArgs())
    if (other != accumulator)
      getForwardSlice(other, &readingOthers);
  if (readingOthers.contains(sum))
    return nullptr;
  if (auto fma = dyn_cast<math::FmaOp>(sum))
    return fma.getC() == accumulator ? sum : nullptr;
  if (!isa<arith::AddFOp, arith::AddIOp>(sum))
    return nullptr;
  Operation *term =
      sum->getOperand(sum->getOperand(0) == accumulator).getDefiningOp();
  while (isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(term))
    term = term->getOperand(0).getDefiningOp();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(term) ? term : nullptr;
}

struct Loops {
  /// Those that only lhs and only rhs vary with, in the result's order.
  std::array<Axes, 2> sides;
  Axes batch, depth;
  /// Whether there is a loop of each of M, N and K that is read as one.
  bool isMatrixProduct = false;
  /// Whether the batch is the groups of a matmul. An empty one is the diagonal
  /// blocks of the product of all its matrices.
  bool isGrouped = false;
};

Loops classifyLoops(const Domain &domain, AffineMap result,
                    ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs) {
  Loops loops;
  std::array<bool, 3> found = {};
  for (unsigned dim = 0; dim < result.getNumResults(); ++dim) {
    unsigned loop = result.getDimPosition(dim);
    bool inLhs = lhs[loop] != kWholeDimension;
    bool inRhs = rhs[loop] != kWholeDimension;
    if (inLhs != inRhs)
      found[inRhs] = true;
    if (inLhs && inRhs && domain.getShape()[loop] != 1)
      loops.batch.push_back({loop});
    else
      loops.sides[inRhs && !inLhs].push_back({loop});
  }
  for (unsigned loop = 0; loop < result.getNumDims(); ++loop) {
    if (result.isFunctionOfDim(loop))
      continue;
    loops.depth.push_back({loop});
    found[2] |= lhs[loop] != kWholeDimension && rhs[loop] != kWholeDimension;
  }
  loops.isMatrixProduct = !llvm::is_contained(found, false);
  loops.isGrouped =
      !loops.batch.empty() && llvm::none_of(loops.batch, [&](Axis axis) {
        return domain.getShape()[axis.dim] == 0;
      });
  return loops;
}

SmallVector<ReassociationIndices> groupDims(ArrayRef<size_t> counts) {
  SmallVector<ReassociationIndices> groups;
  int64_t next = 0;
  for (size_t count : counts) {
    if (count == 0)
      continue;
    groups.push_back(
        llvm::to_vector<2>(llvm::seq<int64_t>(next, next + count)));
    next += count;
  }
  return groups;
}

class ProductBuilder {
public:
  ProductBuilder(ImplicitLocOpBuilder &builder, OpResult sums,
                 const Domain &domain, Loops loops)
      : builder(builder), op(cast<linalg::LinalgOp>(sums.getOwner())),
        result(op.getIndexingMapMatchingResult(sums)),
        init(op.getTiedOpOperand(sums)->get()), domain(domain),
        loops(std::move(loops)) {
    // A vector is a matrix of one row.
    for (Axes &side : this->loops.sides)
      if (side.empty())
        side.push_back({0, kWholeDimension});
  }

  Value build(std::array<Element, 2> factors) {
    auto &[rows, columns] = loops.sides;
    if (result.getNumResults() > 1 &&
        result.getDimPosition(result.getNumResults() - 1) == rows.back().dim &&
        rows.back().block == 1 && columns.back().block == 1) {
      std::swap(rows, columns);
      std::swap(factors[0], factors[1]);
    }
    if (!loops.isGrouped)
      for (Axes &side : loops.sides)
        side.insert(side.begin(), loops.batch.begin(), loops.batch.end());
    Value lhs = buildOperand(factors[0], 0);
    Value rhs = buildOperand(factors[1], 1);
    // Both have the batch's static extent, if either has.
    if (loops.isGrouped) {
      auto getType = [](Value value) {
        return cast<ShapedType>(value.getType());
      };
      int64_t count =
          std::max(getType(lhs).getDimSize(0), getType(rhs).getDimSize(0));
      for (Value *operand : {&lhs, &rhs})
        *operand = castShape(builder, *operand,
                             {count, getType(*operand).getDimSize(1),
                              getType(*operand).getDimSize(2)});
    }
    MatmulOp matmul = buildMatmul(lhs, rhs);
    // The general path computes only the elements that are read.
    if (Attribute schedule =
            loops.batch.empty() || loops.isGrouped
                ? ScheduleAttr::of(op)
                : ScheduleAttr::get(builder.getContext(), Atom::Fma))
      matmul->setAttr(ScheduleAttr::kAttrName, schedule);
    return accumulate(arrangeResult(matmul));
  }

private:
  ArrayRef<Axis> getGroups() const {
    return loops.isGrouped ? ArrayRef(loops.batch) : ArrayRef<Axis>();
  }

  MatmulOp buildMatmul(Value lhs, Value rhs) {
    SmallVector<int64_t> shape(cast<ShapedType>(lhs.getType()).getShape());
    shape.back() = cast<ShapedType>(rhs.getType()).getDimSize(shape.size() - 2);
    auto type =
        RankedTensorType::get(shape, getElementTypeOrSelf(lhs).isInteger()
                                         ? Type(builder.getI32Type())
                                         : builder.getF32Type());
    if (!loops.isGrouped)
      return MatmulOp::create(builder, type, lhs, rhs);

    // Every group is full.
    Value rows = builder.createOrFold<arith::IndexCastOp>(
        builder.getI32Type(), builder.createOrFold<tensor::DimOp>(lhs, 1));
    Value counts = builder.createOrFold<tensor::SplatOp>(
        rows,
        ArrayRef(tensor::getMixedSize(builder, builder.getLoc(), rhs, 0)));
    return MatmulOp::create(
        builder, type, lhs, rhs, counts,
        builder.getAttr<GroupingAttr>(GroupKind::Masked, /*align=*/1));
  }

  Value buildMatrix(const Element &element, unsigned side) {
    ArrayRef<Axis> rows = loops.sides[side];
    ArrayRef<Axis> groups = getGroups();
    Axes axes =
        llvm::to_vector(llvm::concat<const Axis>(groups, rows, loops.depth));
    size_t outer = groups.size() + rows.size();
    SmallVector<ReassociationIndices> dims =
        groupDims({groups.size(), rows.size(), loops.depth.size()});
    Value tensor = domain.build(builder, element, axes);
    if (!shapes[side])
      shapes[side] = tensor;
    if (axes.size() == dims.size())
      return tensor;

    // Equal products do not show that their factors are equal, but a copy does.
    auto type = cast<RankedTensorType>(tensor.getType());
    if (loops.depth.size() > 1 && tensor != shapes[0] &&
        ShapedType::isDynamicShape(type.getShape().drop_front(outer))) {
      SmallVector<OpFoldResult> extents = getExtents(tensor);
      llvm::copy(ArrayRef(getExtents(shapes[0])).take_back(loops.depth.size()),
                 extents.begin() + outer);
      Value empty =
          tensor::EmptyOp::create(builder, extents, type.getElementType());
      tensor = linalg::CopyOp::create(builder, tensor, empty).getResult(0);
    }
    return builder.createOrFold<tensor::CollapseShapeOp>(tensor, dims);
  }

  SmallVector<OpFoldResult> getExtents(Value tensor) {
    return tensor::getMixedSizes(builder, builder.getLoc(), tensor);
  }

  /// The operand in its narrowest type: the matmul widens it again.
  Value buildOperand(const Element &element, unsigned side) {
    if (element.getType().isInteger())
      return buildIntegers(element, side, /*mayStayNarrow=*/true);
    Element narrow = Origin::ofExact(element).element;
    Type type = narrow.getType();
    bool isAccepted =
        isRealType(type) || (isCodeType(type) && !type.isInteger());
    return buildMatrix(isAccepted ? narrow : element, side);
  }

  /// Writes zero points and signedness in the way that `qgemm.matmul` asks for.
  Value buildIntegers(const Element &element, unsigned side,
                      bool mayStayNarrow) {
    if (mayStayNarrow && element.is<arith::SubIOp>() &&
        domain.getBlock(element.getOperand(0)) &&
        domain.getBlock(element.getOperand(1))) {
      if (element.getOperand(1).getNumber() == 0)
        return buildOperand(element.getOperand(0), side);
      Value codes = buildIntegers(element.getOperand(0), side, false);
      Value zeros = buildIntegers(element.getOperand(1), side, false);
      return arith::SubIOp::create(builder, codes, zeros);
    }
    Origin origin = Origin::of(element);
    if (origin.element.getType().isInteger(1) ||
        !domain.getBlock(origin.element))
      origin = {element};
    Value codes = buildMatrix(origin.element, side);
    Type wide = cast<ShapedType>(codes.getType()).clone(element.getType());
    if (origin.isUnsigned)
      return arith::ExtUIOp::create(builder, wide, codes);
    if (mayStayNarrow || codes.getType() == wide)
      return codes;
    return arith::ExtSIOp::create(builder, wide, codes);
  }

  /// Gives each loop its own dimension again, in the order of the result.
  Value arrangeResult(Value matrix) {
    auto &[rows, columns] = loops.sides;
    ArrayRef<Axis> groups = getGroups();
    Axes axes =
        llvm::to_vector(llvm::concat<const Axis>(groups, rows, columns));
    SmallVector<ReassociationIndices> dims =
        groupDims({groups.size(), rows.size(), columns.size()});
    if (axes.size() > dims.size()) {
      SmallVector<OpFoldResult> extents = getExtents(shapes[0]);
      extents.pop_back_n(loops.depth.size());
      llvm::append_range(
          extents,
          ArrayRef(getExtents(shapes[1])).slice(groups.size(), columns.size()));
      auto type = cast<RankedTensorType>(matrix.getType())
                      .clone(decomposeMixedValues(extents).first);
      matrix =
          tensor::ExpandShapeOp::create(builder, type, matrix, dims, extents);
    }
    SmallVector<AffineExpr> index = llvm::map_to_vector(axes, [&](Axis axis) {
      return builder.getAffineDimExpr(axis.dim) * axis.block;
    });
    Axes order;
    for (unsigned dim = 0; dim < result.getNumResults(); ++dim)
      order.push_back({result.getDimPosition(dim)});
    Element each(matrix, AffineMap::get(op.getNumLoops(), 0, index,
                                        builder.getContext()));
    return domain.build(builder, each, order);
  }

  Value accumulate(Value product) {
    auto type = cast<RankedTensorType>(init.getType());
    product = castShape(builder, product, type.getShape());
    // A narrower integer sum wraps, and so has the low bits of the wider one.
    if (product.getType() != type)
      product = arith::TruncIOp::create(builder, type, product);
    Element start = Origin::ofExact(Element(init)).element;
    std::optional<double> number = start.getNumber();
    if (start.is<tensor::EmptyOp>() || (number == 0 && !std::signbit(*number)))
      return product;
    if (type.getElementType().isInteger())
      return arith::AddIOp::create(builder, init, product);
    return arith::AddFOp::create(builder, init, product);
  }

  ImplicitLocOpBuilder &builder;
  linalg::LinalgOp op;
  AffineMap result;
  Value init;
  const Domain &domain;
  Loops loops;
  /// For each side, a tensor that has a dimension for each of its loops.
  std::array<Value, 2> shapes;
};

} // namespace

Value recognition::raiseContraction(ImplicitLocOpBuilder &builder,
                                    OpResult result,
                                    const NearMissHandler &handler) {
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  AffineMap kept = op.getIndexingMapMatchingResult(result);
  if (!kept.isProjectedPermutation())
    return nullptr;
  Operation *product = findProduct(op, result.getResultNumber());
  if (!product)
    return nullptr;
  AffineMap points = builder.getMultiDimIdentityMap(op.getNumLoops());
  std::array factors = {Element(product->getOperand(0), points),
                        Element(product->getOperand(1), points)};
  Domain domain(op);
  std::optional<BlockShape> lhs = domain.getBlock(factors[0]);
  std::optional<BlockShape> rhs = domain.getBlock(factors[1]);
  if (!lhs || !rhs)
    return nullptr;

  // Other sums of float products, such as a norm, fuse better as reductions.
  Loops loops = classifyLoops(domain, kept, *lhs, *rhs);
  bool isNamed = isa<linalg::ContractionOpInterface, linalg::QuantizedMatmulOp,
                     linalg::QuantizedBatchMatmulOp>(*op);
  Type sum = getElementTypeOrSelf(result);
  bool decodesMatrix =
      loops.batch.empty() &&
      loops.sides[0].size() + loops.sides[1].size() > 0 &&
      llvm::any_of(factors, [&](const Element &factor) {
        return decodesCodes(domain, Origin::ofExact(factor).element);
      });
  if (loops.depth.empty() ||
      !(isNamed || loops.isMatrixProduct || decodesMatrix || sum.isInteger()))
    return nullptr;

  NearMiss miss{handler, MatmulOp::getOperationName()};
  if (!sum.isF32() && !(sum.isSignlessInteger() && !sum.isInteger(1) &&
                        sum.getIntOrFloatBitWidth() <= 32))
    return miss(op, "expected a sum in f32 or i32, but got one in ", sum);
  if (factors[0].getType() != sum)
    return miss(op, "expected products in ", sum, ", but got products in ",
                factors[0].getType());
  return ProductBuilder(builder, result, domain, std::move(loops))
      .build(factors);
}
