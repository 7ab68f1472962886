#include "TileBuilder.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Atoms.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

Value convertSum(OpBuilder &builder, Value sum, Type element) {
  auto type = cast<ShapedType>(sum.getType());
  if (type.getElementType() == element)
    return sum;
  return arith::SIToFPOp::create(builder, sum.getLoc(), type.clone(element),
                                 sum);
}

bool isStrict(Read product) {
  return product.first.getDefiningOp<ProductOp>().getStrict();
}

/// An infinite sum has an error of NaN, and stays as it is.
Value addError(OpBuilder &builder, Value sum, Value error) {
  Location loc = sum.getLoc();
  Value isNumber = arith::CmpFOp::create(
      builder, loc, arith::CmpFPredicate::ORD, error, error);
  return arith::SelectOp::create(
      builder, loc, isNumber, arith::AddFOp::create(builder, loc, sum, error),
      sum);
}

/// Builds one step along K for one part of the tile.
class Step {
public:
  Step(OpBuilder &builder, const KernelContext &kernel,
       ArrayRef<KernelContext> operands, const TileBuilder &part, Value counter,
       Value k, bool isAlone)
      : builder(builder), kernel(kernel), rules(kernel.rules),
        tiles(part.inLoops(counter)), k(k), isAlone(isAlone) {
    for (const KernelContext &operand : operands)
      sides.push_back(part.forOperand(operand, k));
  }

  /// Reads the weights before any MMA, so that no later one waits for them.
  void readWeights(Read product) {
    read = product;
    op = product.first.getDefiningOp<ProductOp>();
    if (!sides.empty() && findTensorAtom(op.getAtom())->decodes())
      decode(op.getRhs(), 1, 1);
  }

  /// Adds the `length` elements of the step from `first` on.
  Value add(Read product, Value sum, int64_t first, int64_t length) {
    read = product;
    op = product.first.getDefiningOp<ProductOp>();
    atom = findTensorAtom(op.getAtom());
    if (!atom)
      return addPlain(sum);
    return atom->decodes() ? addDecoded(sum, first, length) : addStaged(sum);
  }

  /// Returns the new sum, and `error` plus all that this step rounds away.
  std::array<Value, 2> addCompensated(Read product, Value sum, Value error) {
    read = product;
    op = product.first.getDefiningOp<ProductOp>();
    Location loc = op.getLoc();
    auto plus = [&](Value a, Value b) -> Value {
      return arith::AddFOp::create(builder, loc, a, b);
    };
    auto minus = [&](Value a, Value b) -> Value {
      return arith::SubFOp::create(builder, loc, a, b);
    };
    Value lhs = tiles.refine(readStep(op.getLhs(), 0));
    Value rhs = tiles.refine(readStep(op.getRhs(), 1));
    Value term = arith::MulFOp::create(builder, loc, lhs, rhs);
    Value ofProduct = math::FmaOp::create(
        builder, loc, lhs, rhs, arith::NegFOp::create(builder, loc, term));
    Value next = plus(sum, term), added = minus(next, sum);
    Value lostOfSum = minus(sum, minus(next, added));
    Value ofAddition = plus(lostOfSum, minus(term, added));
    return {next, plus(error, plus(ofProduct, ofAddition))};
  }

private:
  Value readStep(Value operand, unsigned side) {
    return operand ? tiles.build(rules.getStepRead(read, operand, side))
                   : Value();
  }

  Value addPlain(Value sum) {
    SmallVector<Value> terms =
        tiles.unify({readStep(op.getLhs(), 0), readStep(op.getRhs(), 1), sum});
    Location loc = op.getLoc();
    if (getElementTypeOrSelf(sum).isF32())
      return math::FmaOp::create(builder, loc, terms);
    return arith::AddIOp::create(
        builder, loc, arith::MulIOp::create(builder, loc, terms[0], terms[1]),
        terms[2]);
  }

  Value addStaged(Value sum) {
    Value lhs = tiles.stage(read, 0, k, op.getDepth(), SharedType::kPlainRun);
    Value rhs =
        tiles.stage(read, 1, k, op.getDepth(), kernel.schedule.getRun());
    if (atom->takesScales())
      return addScaled(lhs, rhs, sum);
    return addMma(
        lhs, rhs, 0,
        {readStep(op.getLhsScales(), 0), readStep(op.getRhsScales(), 1)}, sum);
  }

  Value addScaled(Value lhs, Value rhs, Value sum) {
    SmallVector<Value> scales;
    for (auto [side, operand] : llvm::enumerate(sides)) {
      int64_t block = op.getFactorDepth();
      Value tile = operand.build(
          rules.getOperandRead(read, op.getFactors(side).front(), side, block));
      scales.push_back(operand.clearPastK(operand.refine(tile, {1, block})));
    }
    return MmaOp::create(builder, op.getLoc(), sum.getType(), op.getAtom(), lhs,
                         rhs, sum, /*from=*/0, scales);
  }

  /// The elements of K in one MMA. A step's only MMA is cut in two, so that one
  /// half runs while the other is decoded.
  int64_t chooseGroup(int64_t depth) {
    constexpr int64_t kLeastToCut = 128;
    if (op.promotesEachStep())
      return int64_t(op.getDepth());
    return atom->isAsync() && isAlone && depth >= kLeastToCut ? depth / 2
                                                              : depth;
  }

  Value addDecoded(Value sum, int64_t first, int64_t length) {
    int64_t depth = kernel.schedule.getDepth();
    int64_t group = chooseGroup(length);
    // The weights come from furthest away, so their copies start first.
    Value rhs = decode(op.getRhs(), 1, 1);
    if (atom->takesScales())
      return addScaled(decode(op.getLhs(), 0, 1), rhs, sum);
    Value rhsScales = decode(op.getRhsScales(), 1, group);
    Value offsets = decode(op.getRhsOffsets(), 1, group);
    Value lhs = atom->inRegisters[0]
                    ? decode(op.getLhs(), 0, 1)
                    : tiles.stage(read, 0, k, depth, SharedType::kPlainRun);
    // A scale for each of many rows and the whole step goes the way that it
    // does when both operands are staged.
    bool isStepScale = atom->isAsync() && group == depth;
    Value lhsScales = isStepScale ? readStep(op.getLhsScales(), 0)
                                  : decode(op.getLhsScales(), 0, group);
    for (int64_t from = first; from < first + length; from += group) {
      Value left = atom->inRegisters[0] ? slice(lhs, from, group) : lhs;
      int64_t start = atom->inRegisters[0] ? 0 : from;
      Value rowScales =
          isStepScale ? lhsScales : takeColumn(lhsScales, 0, from);
      sum = addMma(left, slice(rhs, from, group), start,
                   {rowScales, takeColumn(rhsScales, 1, from)}, sum);
      // An offset multiplies the sum of a row, which is its product with ones.
      if (offsets)
        sum = addMma(
            left,
            tiles.buildSplat(op.getLoc(),
                             builder.getOneAttr(getElementTypeOrSelf(rhs)),
                             {kernel.shape[1], group}),
            start, {rowScales, takeColumn(offsets, 1, from)}, sum);
    }
    return sum;
  }

  /// The step's tile of `value`, one element of which covers `step` of K.
  Value decode(Value value, unsigned side, int64_t step) {
    if (!value)
      return {};
    TileBuilder &operand = sides[side];
    Value tile = operand.build(rules.getOperandRead(read, value, side, step));
    return operand.clearPastK(step == 1 ? operand.refine(tile) : tile);
  }

  Value slice(Value tile, int64_t from, int64_t columns) {
    auto type = cast<RankedTensorType>(tile.getType());
    if (type.getDimSize(1) == columns)
      return tile;
    auto indices = [&](ArrayRef<int64_t> values) {
      return getAsIndexOpFoldResult(builder.getContext(), values);
    };
    return tensor::ExtractSliceOp::create(
        builder, op.getLoc(), tile, indices({0, from}),
        indices({type.getDimSize(0), columns}), indices({1, 1}));
  }

  Value takeColumn(Value factors, unsigned side, int64_t from) {
    if (!factors)
      return {};
    auto type = cast<RankedTensorType>(factors.getType());
    Extents shape = {1, 1};
    shape[side] = type.getDimSize(0);
    return ColumnOp::create(builder, op.getLoc(), type.clone(shape), factors,
                            from * type.getDimSize(1) /
                                kernel.schedule.getDepth());
  }

  /// Null scales are 1.
  Value addMma(Value lhs, Value rhs, int64_t from, SmallVector<Value, 2> scales,
               Value sum) {
    Location loc = op.getLoc();
    if (!op.promotesEachStep())
      return MmaOp::create(builder, loc, sum.getType(), op.getAtom(), lhs, rhs,
                           sum, from, ValueRange());
    Type type = cast<ShapedType>(sum.getType()).clone(op.getSumType());
    Value partial =
        convertSum(builder,
                   MmaOp::create(builder, loc, type, op.getAtom(), lhs, rhs,
                                 Value(), from, ValueRange()),
                   builder.getF32Type());
    llvm::erase(scales, Value());
    if (scales.empty())
      return arith::AddFOp::create(builder, loc, sum, partial);
    Value scale =
        scales.size() == 1
            ? scales.front()
            : arith::MulFOp::create(builder, loc, tiles.unify(scales));
    return math::FmaOp::create(builder, loc, partial, tiles.refine(scale), sum);
  }

  OpBuilder &builder;
  const KernelContext &kernel;
  ReadRules rules;
  TileBuilder tiles;
  SmallVector<TileBuilder, 2> sides;
  Value k;
  /// Whether the tile has one part and one product.
  bool isAlone;
  /// The product at hand.
  Read read;
  ProductOp op;
  const TensorAtom *atom = nullptr;
};

/// The elements of K after which the next product takes its turn. What products
/// share in registers is then not kept for a whole step.
int64_t chooseTurn(ProductOp first, ScheduleAttr schedule, size_t products,
                   int64_t depth) {
  const TensorAtom *atom = findTensorAtom(first.getAtom());
  if (products == 1 || !atom || atom->isAsync() || !atom->usesRing() ||
      atom->takesScales())
    return depth;
  if (first.promotesEachStep())
    return int64_t(first.getDepth());
  return std::min(depth, std::max<int64_t>(4 * schedule.getDepthRun(), 32));
}

/// The steps that this block takes: all of them, or its share in a cluster.
std::array<Value, 2> buildBounds(OpBuilder &builder, Location loc, Value steps,
                                 int64_t splits) {
  if (splits == 1)
    return {buildI32(builder, loc, 0), steps};
  AffineExpr rank, count;
  bindDims(builder.getContext(), rank, count);
  SmallVector<Value> values = {
      NVVM::ClusterId::create(builder, loc, builder.getI32Type()), steps};
  return {
      buildAffineI32(builder, loc, (rank * count).floorDiv(splits), values, {}),
      buildAffineI32(builder, loc, ((rank + 1) * count).floorDiv(splits),
                     values, {})};
}

} // namespace

void qgemm::buildProductLoop(OpBuilder &builder, const KernelContext &kernel,
                             ArrayRef<Read> products,
                             MutableArrayRef<TileBuilder> parts) {
  auto first = products.front().first.getDefiningOp<ProductOp>();
  Location loc = first.getLoc();
  AffineExpr total = kernel.shapes.getShape(first.getLhs())[1];
  const TensorAtom *atom = findTensorAtom(first.getAtom());
  auto depth = int64_t(first.getDepth());
  SmallVector<KernelContext, 2> operands;
  if (atom && atom->decodes())
    depth = kernel.schedule.getDepth();
  if (atom && (atom->decodes() || atom->takesScales())) {
    for (unsigned side : {0, 1})
      operands.push_back({kernel.shapes,
                          kernel.rules,
                          {kernel.domain[side], total},
                          kernel.buffers,
                          {kernel.shape[side], depth},
                          kernel.schedule,
                          kernel.status,
                          side});
  }

  Type element =
      first.promotesEachStep() ? builder.getF32Type() : first.getSumType();
  SmallVector<Value> zeros(
      parts.size() * (products.size() + llvm::count_if(products, isStrict)),
      parts.front().buildSplat(loc, builder.getZeroAttr(element),
                               kernel.shape));
  int64_t turn = chooseTurn(first, kernel.schedule, products.size(), depth);
  auto buildBody = [&](OpBuilder &, Location, Value counter, ValueRange sums) {
    Value k = arith::MulIOp::create(builder, loc, counter,
                                    buildI32(builder, loc, depth));
    SmallVector<Value> next(sums);
    Value *own = next.begin();
    for (TileBuilder &part : parts) {
      Step step(builder, kernel, operands, part, counter, k, sums.size() == 1);
      for (Read product : products)
        step.readWeights(product);
      Value *start = own;
      for (int64_t from = 0; from < depth; from += turn) {
        own = start;
        for (Read product : products) {
          if (isStrict(product)) {
            own = llvm::copy(step.addCompensated(product, own[0], own[1]), own);
          } else {
            *own = step.add(product, *own, from, turn);
            ++own;
          }
        }
      }
    }
    scf::YieldOp::create(builder, loc, next);
  };
  int64_t splits = kernel.schedule.countSplits();
  auto [lower, upper] =
      buildBounds(builder, loc,
                  parts.front().buildExtent(total.ceilDiv(depth), loc), splits);
  Value stride = buildI32(builder, loc, 1);
  if (kernel.schedule.countTeams() > 1) {
    auto team =
        TeamOp::create(builder, loc, stride.getType(), stride.getType());
    lower = arith::AddIOp::create(builder, loc, lower, team.getNumber());
    stride = team.getCount();
  }
  ValueRange sums =
      scf::ForOp::create(builder, loc, lower, upper, stride, zeros, buildBody)
          .getResults();
  if (splits * kernel.schedule.countTeams() > 1)
    sums =
        SumSplitsOp::create(builder, loc, sums.getTypes(), sums).getResults();

  auto next = sums.begin();
  for (TileBuilder &part : parts) {
    for (Read product : products) {
      Value sum = *next++;
      if (isStrict(product))
        sum = addError(builder, sum, *next++);
      part.define(product, convertSum(builder, sum,
                                      getElementTypeOrSelf(product.first)));
    }
  }
}
