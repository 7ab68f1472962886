// The loop over K in its one canonical form.
#include "TileBuilder.h"
#include "qgemm/Dialect/MemoryOps.h"

#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Follows the two sides among the operands, where each block of a pair decodes
/// half of the weights.
constexpr unsigned kHalf = 2;

/// Builds one step along K for one part of the tile.
class Step {
public:
  Step(OpBuilder &builder, const KernelContext &kernel,
       ArrayRef<KernelContext> operands, const TileBuilder &part, Value counter,
       Value k, StepShape shape, Value otherHalf)
      : builder(builder), rules(kernel.rules), tiles(part.inLoops(counter)),
        k(k), shape(shape), isPaired(otherHalf) {
    for (auto [number, operand] : llvm::enumerate(operands))
      sides.push_back(
          part.forOperand(operand, k, number == kHalf ? otherHalf : Value()));
  }

  /// Weights come from furthest away, so those in registers are read before any
  /// MMA, and no later one waits for them.
  void readWeights(Read product) {
    select(product);
    if (decodesWeights())
      buildOperand(1);
  }

  Value accumulate(Read product, Value sum) {
    select(product);
    if (decodesWeights() && !atom.takesScales())
      for (Value factor : op.getFactors(1))
        buildFactor(factor, 1);
    Value lhs = buildOperand(0), rhs = buildOperand(1);
    Value lhsScales = buildFactor(op.getLhsScales(), 0);
    Value rhsScales = buildFactor(op.getRhsScales(), 1);
    return AccumulateOp::create(
        builder, op.getLoc(), sum.getType(), atom, lhs, rhs, sum, lhsScales,
        rhsScales, buildFactor(op.getRhsOffsets(), 1),
        /*from=*/0, shape.depth, op.promotesEachStep() ? op.getDepth() : 0,
        op.getStrict());
  }

private:
  void select(Read product) {
    read = product;
    op = product.first.getDefiningOp<ProductOp>();
    atom = op.getMmaAtom();
  }

  bool decodesWeights() const {
    return !atom.isElementwise() && !atom.readsShared(1);
  }

  /// The step's one column of `value`, as a column or a row of the sums.
  Value readAcrossSums(Value value, unsigned side) {
    return tiles.build(rules.getStepRead(read, value, side));
  }

  /// The step's tile of `value`, one element of which covers `step` of K.
  Value readAlongK(Value value, unsigned side, int64_t step, bool refines) {
    TileBuilder &operand = sides[side];
    Value tile = operand.build(
        rules.getOperandRead(read, value, side == kHalf ? 1 : side, step));
    return operand.clearPastK(refines ? operand.refine(tile, {1, step}) : tile);
  }

  Value buildOperand(unsigned side) {
    if (atom.isElementwise())
      return readAcrossSums(op->getOperand(side), side);
    if (side == 1 && op.getDecodes()) {
      Value tile = readAlongK(op.getRhs(), isPaired ? kHalf : side, /*step=*/1,
                              /*refines=*/true);
      auto type = cast<ShapedType>(tile.getType());
      return ShareOp::create(
          builder, op.getLoc(),
          SharedType::get(op.getContext(), type.getDimSize(0), shape.depth,
                          type.getElementType(), SharedType::kPlainRun,
                          /*dense=*/false, /*transposed=*/false, isPaired),
          tile);
    }
    if (atom.readsShared(side))
      return tiles.stage(read, side, k, shape.depth,
                         side == 1 ? shape.run : SharedType::kPlainRun,
                         side == shape.multicast);
    return readAlongK(op->getOperand(side), side, /*step=*/1, /*refines=*/true);
  }

  Value buildFactor(Value factor, unsigned side) {
    if (!factor)
      return {};
    if (atom.readsShared(side) && op.getFactorDepth() == shape.depth)
      return readAcrossSums(factor, side);
    return readAlongK(factor, side, op.getFactorDepth(), atom.takesScales());
  }

  OpBuilder &builder;
  ReadRules rules;
  TileBuilder tiles;
  SmallVector<TileBuilder, 2> sides;
  Value k;
  StepShape shape;
  bool isPaired;
  /// The product at hand.
  Read read;
  ProductOp op;
  MmaAtom atom;
};

scf::ForOp buildKLoop(OpBuilder &builder, const KernelContext &kernel,
                      ArrayRef<Follower> terms,
                      MutableArrayRef<TileBuilder> parts, StepShape shape) {
  SmallVector<Read> products = llvm::map_to_vector(
      terms, [](const Follower &term) { return term.product; });
  auto first = products.front().first.getDefiningOp<ProductOp>();
  Location loc = first.getLoc();
  AffineExpr total =
      first.countCodes(0, kernel.shapes.getShape(first.getLhs())[1]);
  SmallVector<KernelContext, 2> operands;
  if (first.getMmaAtom().computesOperands() || first.getDecodes())
    for (unsigned side : {0, 1})
      operands.push_back({kernel.shapes,
                          kernel.rules,
                          {kernel.domain[side], total},
                          kernel.buffers,
                          {kernel.shape[side], shape.depth},
                          kernel.status,
                          side});
  // The odd block's half follows the even one's.
  Value otherHalf;
  if (first.getDecodes() && shape.multicast == 1 &&
      first.getMmaAtom().pairsBlocks() &&
      SharedType::canHaveHeight(kernel.shape[1] / 2)) {
    KernelContext half = operands.back();
    half.shape[0] /= 2;
    otherHalf = buildOwnHalf(builder, loc, half.shape[0]);
    operands.push_back(half);
  }

  Type element =
      first.promotesEachStep() ? builder.getF32Type() : first.getSumType();
  Value zeros =
      buildSplatTile(builder, loc, builder.getZeroAttr(element), kernel.shape);
  SmallVector<Value> starts;
  for (TileBuilder &part : parts)
    for (const Follower &term : terms)
      starts.push_back(term.start.first ? part.refine(part.build(term.start))
                                        : zeros);
  auto buildBody = [&](OpBuilder &, Location, Value counter, ValueRange sums) {
    Value k = arith::MulIOp::create(builder, loc, counter,
                                    buildI32(builder, loc, shape.depth));
    SmallVector<Value> next;
    for (TileBuilder &part : parts) {
      Step step(builder, kernel, operands, part, counter, k, shape, otherHalf);
      for (Read product : products)
        step.readWeights(product);
      for (Read product : products)
        next.push_back(step.accumulate(product, sums[next.size()]));
    }
    scf::YieldOp::create(builder, loc, next);
  };
  Value steps = parts.front().buildExtent(total.ceilDiv(shape.depth), loc);
  auto loop = scf::ForOp::create(builder, loc, buildI32(builder, loc, 0), steps,
                                 buildI32(builder, loc, 1), starts, buildBody);

  auto next = loop.result_begin();
  for (TileBuilder &part : parts)
    for (const Follower &term : terms)
      part.define(term.total.first ? term.total : term.product,
                  convertSum(builder, *next++,
                             getElementTypeOrSelf(term.product.first)));
  return loop;
}

} // namespace

void qgemm::buildKLoops(OpBuilder &builder, const KernelContext &kernel,
                        MutableArrayRef<TileBuilder> parts, StepShape shape) {
  const Launch &launch = *kernel.launch;
  buildKLoop(
      builder, kernel,
      llvm::map_to_vector(launch.products,
                          [](Read product) { return Follower{product}; }),
      parts, shape);
  if (launch.followers.empty())
    return;
  // Four lanes share a row of an operand in registers.
  shape.depth = std::max<int64_t>(launch.followers.front()
                                      .product.first.getDefiningOp<ProductOp>()
                                      .getDepth(),
                                  4 * shape.depthRun);
  shape.multicast.reset();
  buildKLoop(builder, kernel, launch.followers, parts, shape)
      ->setAttr(kFollowsAttr, builder.getUnitAttr());
}
