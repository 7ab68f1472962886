#include "OffsetCodes.h"
#include "Placement.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/IR/Matchers.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_FACTORZEROPOINTSPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// What flipping the top bit of an unsigned byte takes from its value.
constexpr int64_t kSignShift = 128;
/// The longest row of signed bytes whose every partial sum is exact in f32.
constexpr int64_t kMaxDepth = (1 << 24) / kSignShift;

bool needsShift(const OffsetCodes &side) {
  return side.codes.isUnsigned && side.codes.getWidth() == 8;
}

/// What is left to subtract from a side's signed bytes, if that is a constant.
std::optional<int64_t> getConstantZero(const OffsetCodes &side) {
  APInt zero(1, 0);
  if (side.zero && !matchPattern(side.zero.source, m_ConstantInt(&zero)))
    return std::nullopt;
  zero = side.zero.isUnsigned ? zero.zext(64) : zero.sext(64);
  return zero.getSExtValue() - (needsShift(side) ? kSignShift : 0);
}

/// With signed codes `a` and `b` and zero points `p` and `q`, the sum of
/// `(a - p) * (b - q)` is `sum(a * b) - q * sum(a) - p * (sum(b) - K * q)`.
class Factoring {
public:
  Factoring(MatmulOp op, ArrayRef<OffsetCodes> sides, int64_t depth)
      : op(op), sides(sides), depth(depth), builder(op.getLoc(), op) {}

  /// With `sumsInLoop`, rows are summed by the product's own K loop.
  void rewrite(bool sumsInLoop) {
    std::array<Value, 2> codes = {buildSignedCodes(0), buildSignedCodes(1)};
    Value product = multiply(codes);
    std::array<Element, 2> rowSums;
    for (unsigned side : {0, 1})
      if (getConstantZero(sides[1 - side]) != 0)
        rowSums[side] = sumsInLoop ? multiplyByOnes(codes, 1 - side)
                                   : onSide(reduceRows(codes[side]), side);

    Type type = op.getType().getElementType();
    op.replaceAllUsesWith(buildMatrix(product, type, [&] {
      Value sum = read({product, builder.getMultiDimIdentityMap(2)});
      return applyScales(correct(sum, rowSums), type);
    }));
    op.erase();
  }

private:
  Value buildSignedCodes(unsigned side) {
    Element codes = sides[side].codes;
    Value operand = op->getOperand(side);
    Type i8 = builder.getI8Type();
    if (!codes.isUnsigned && codes.map.isIdentity() &&
        codes.source.getType() == cast<ShapedType>(operand.getType()).clone(i8))
      return codes.source;
    return buildMatrix(operand, i8, [&]() -> Value {
      Value code = readAs(codes, i8);
      if (!needsShift(sides[side]))
        return code;
      return arith::XOrIOp::create(builder, code, constant(-kSignShift, i8));
    });
  }

  Value multiply(std::array<Value, 2> codes) {
    auto product = MatmulOp::create(
        builder, op.getType().clone(builder.getI32Type()), codes[0], codes[1]);
    product->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return product;
  }

  Element multiplyByOnes(std::array<Value, 2> codes, unsigned side) {
    codes[side] = tensor::SplatOp::create(
        builder, constant(1, builder.getI8Type()), codes[side].getType(),
        buildDynamicSizes(builder, op.getLoc(), codes[side]));
    return {multiply(codes), builder.getMultiDimIdentityMap(2)};
  }

  Element reduceRows(Value codes) {
    auto type = cast<ShapedType>(codes.getType());
    Value floats = arith::SIToFPOp::create(
        builder, type.clone(builder.getF32Type()), codes);
    Value sums = BlockReduceOp::create(builder, Combiner::Add, floats,
                                       ArrayRef<int64_t>{1, kWholeDimension});
    sums = arith::FPToSIOp::create(
        builder, cast<ShapedType>(sums.getType()).clone(builder.getI32Type()),
        sums);
    return {sums, AffineMap::get(2, 0,
                                 {builder.getAffineDimExpr(0),
                                  builder.getAffineConstantExpr(0)},
                                 op.getContext())};
  }

  Value correct(Value sum, ArrayRef<Element> rowSums) {
    auto subtractProduct = [&](Value from, Value a, Value b) -> Value {
      return arith::SubIOp::create(builder, from,
                                   arith::MulIOp::create(builder, a, b));
    };
    Value q = rowSums[0] ? readZero(1) : Value();
    if (q)
      sum = subtractProduct(sum, q, read(rowSums[0]));
    if (!rowSums[1])
      return sum;
    Value centred = read(rowSums[1]);
    if (q)
      centred = subtractProduct(centred, constant(depth, q.getType()), q);
    return subtractProduct(sum, readZero(0), centred);
  }

  Value readZero(unsigned side) {
    Type i32 = builder.getI32Type();
    if (std::optional<int64_t> zero = getConstantZero(sides[side]))
      return constant(*zero, i32);
    Value zero = readAs(onSide(sides[side].zero, side), i32);
    if (!needsShift(sides[side]))
      return zero;
    return arith::SubIOp::create(builder, zero, constant(kSignShift, i32));
  }

  Value applyScales(Value sum, Type type) {
    if (type.isInteger())
      return sum;
    Type f32 = builder.getF32Type();
    Value value = arith::SIToFPOp::create(builder, f32, sum);
    for (auto [number, side] : llvm::enumerate(sides))
      for (Element scale : side.scales)
        value = arith::MulFOp::create(
            builder, value, convert(read(onSide(scale, number)), f32));
    return convert(value, type);
  }

  /// Makes what follows an operand's rows follow that side of the result.
  Element onSide(Element element, unsigned side) {
    if (element.map)
      element.map = element.map.replace(builder.getAffineDimExpr(0),
                                        builder.getAffineDimExpr(side), 2, 0);
    return element;
  }

  /// A matrix of the shape of `like`, whose elements `body` computes from what
  /// it takes with `read`.
  Value buildMatrix(Value like, Type element, function_ref<Value()> body) {
    auto type = cast<RankedTensorType>(like.getType()).clone(element);
    Value empty = tensor::EmptyOp::create(
        builder, type, buildDynamicSizes(builder, op.getLoc(), like));
    Region region;
    {
      OpBuilder::InsertionGuard guard(builder);
      builder.createBlock(&region);
      linalg::YieldOp::create(builder, body());
    }
    region.addArgument(element, op.getLoc());
    maps.push_back(builder.getMultiDimIdentityMap(2));
    auto generic = linalg::GenericOp::create(
        builder, type, std::exchange(inputs, {}), empty,
        std::exchange(maps, {}),
        ArrayRef{utils::IteratorType::parallel, utils::IteratorType::parallel});
    generic.getRegion().takeBody(region);
    return generic.getResult(0);
  }

  Value read(Element element) {
    Type type = getElementTypeOrSelf(element.source);
    if (SplatElementsAttr splat;
        matchPattern(element.source, m_Constant(&splat)))
      return arith::ConstantOp::create(builder,
                                       splat.getSplatValue<TypedAttr>());
    if (IntegerAttr number; matchPattern(element.source, m_Constant(&number)))
      return arith::ConstantOp::create(builder, number);
    if (element.source.getType() == type)
      return element.source;
    inputs.push_back(element.source);
    maps.push_back(element.map);
    return builder.getBlock()->addArgument(type, op.getLoc());
  }

  Value readAs(Element element, Type wider) {
    Value value = read(element);
    if (value.getType() == wider)
      return value;
    if (element.isUnsigned)
      return arith::ExtUIOp::create(builder, wider, value);
    return arith::ExtSIOp::create(builder, wider, value);
  }

  Value convert(Value value, Type type) {
    if (value.getType() == type)
      return value;
    return ConvertOp::create(builder, type, value);
  }

  Value constant(int64_t value, Type type) {
    APInt bits(type.getIntOrFloatBitWidth(), value, /*isSigned=*/true,
               /*implicitTrunc=*/true);
    return arith::ConstantOp::create(builder, IntegerAttr::get(type, bits));
  }

  MatmulOp op;
  ArrayRef<OffsetCodes> sides;
  int64_t depth;
  ImplicitLocOpBuilder builder;
  /// What the matrix that is being built reads.
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
};

/// The atom that was asked for, or for a small product the best one that takes
/// both operands in registers and so needs no other launch.
std::optional<Atom> chooseAtom(MatmulOp op, const Chip &chip) {
  if (ScheduleAttr schedule = findSchedule(op))
    return schedule.getAtom();
  if (isSmall(op, guessRows(op)))
    for (const TensorAtom &atom : getTensorAtoms())
      if (chip.has(atom.feature) && !atom.isAsync() && !atom.takesScales())
        return atom.atom;
  return std::nullopt;
}

/// Whether the atoms take this operand as it is.
bool isPlain(const OffsetCodes &side, Value operand) {
  if (side.scales.empty())
    return side.codes.source == operand;
  return !side.zero && !side.codes.isUnsigned && side.codes.map.isIdentity();
}

void factorZeroPoints(MatmulOp op, const Chip &chip) {
  if (op.getGroups())
    return;
  std::optional<Atom> atom = chooseAtom(op, chip);
  int64_t depth = std::max(op.getLhs().getType().getDimSize(1),
                           op.getRhs().getType().getDimSize(1));
  std::optional<OffsetCodes> lhs = matchOffsetCodes(op.getLhs());
  std::optional<OffsetCodes> rhs = matchOffsetCodes(op.getRhs());
  if (!lhs || !rhs || depth < 1 || depth > kMaxDepth || op.getStrict() ||
      atom == Atom::Fma ||
      (isPlain(*lhs, op.getLhs()) && isPlain(*rhs, op.getRhs())))
    return;
  // Integers wrap by definition, but a sum of floats must not.
  if (!lhs->scales.empty() &&
      depth * lhs->getMaxMagnitude() * rhs->getMaxMagnitude() >
          llvm::maxIntN(32))
    return;
  if (atom && !findSchedule(op))
    op->setAttr(ScheduleAttr::kAttrName,
                ScheduleAttr::get(op.getContext(), atom));
  // Giving the schedule that the compiler would choose must change nothing.
  bool sumsInLoop = atom && findTensorAtom(*atom)->inRegisters[0] &&
                    isSmall(op, guessRows(op));
  Factoring(op, {*lhs, *rhs}, depth).rewrite(sumsInLoop);
}

struct FactorZeroPoints
    : qgemm::impl::FactorZeroPointsPassBase<FactorZeroPoints> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto rewrite = [&](func::FuncOp function) {
      for (MatmulOp op : llvm::to_vector(function.getOps<MatmulOp>()))
        factorZeroPoints(op, *target);
      removeRedundantOps(function);
      return success();
    };
    if (!target || failed(forEachTensorFunction(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace
