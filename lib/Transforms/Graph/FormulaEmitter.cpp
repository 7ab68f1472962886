#include "FormulaEmitter.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

using Kind = Formula::Kind;
using Limits = std::numeric_limits<float>;

Value qgemm::buildWiden(ImplicitLocOpBuilder &builder, Value value,
                        bool isUnsigned) {
  if (value.getType().isF32())
    return value;
  return ConvertOp::create(
      builder, builder.getF32Type(), value, Rounding::NearestEven,
      /*saturate=*/false, isUnsigned && value.getType().isInteger());
}

Value qgemm::buildNarrow(ImplicitLocOpBuilder &builder, Value value, Type type,
                         bool saturate, bool isUnsigned) {
  if (type.isF32())
    return value;
  return ConvertOp::create(builder, type, value, Rounding::NearestEven,
                           saturate, isUnsigned && type.isInteger());
}

FormulaEmitter::FormulaEmitter(StagedBuilder &builder, QuantizeOp op)
    : builder(builder), format(op.getFormat()),
      sourceType(getElementTypeOrSelf(op.getSource())) {
  auto approximate = arith::FastMathFlags::arcp | arith::FastMathFlags::afn;
  if (arith::bitEnumContainsAll(op.getFastmath(), approximate))
    divisionFlags = approximate;
}

void FormulaEmitter::bind(Kind variable, Value value, bool isPowerOfTwo) {
  variables[variable] = value;
  if (isPowerOfTwo)
    powersOfTwo.insert(variable);
}

bool FormulaEmitter::isPowerOfTwo(const Formula &formula) const {
  auto isPower = [&](const Formula &operand) { return isPowerOfTwo(operand); };
  ArrayRef<Formula> operands = formula.operands;
  switch (formula.kind) {
  case Kind::Constant:
    return APFloat(formula.constant).getExactLog2() >= -127;
  case Kind::Floor2:
  case Kind::Ceil2:
    return true;
  case Kind::IfZero:
    return isPower(operands[0]);
  case Kind::Min:
  case Kind::Max:
  case Kind::IfLess:
  case Kind::IfEqual:
    return llvm::all_of(operands.take_back(2), isPower);
  default:
    return powersOfTwo.contains(formula.kind);
  }
}

/// The value of a product of constants, or 0.
static float foldProduct(const Formula &formula) {
  ArrayRef<Formula> operands = formula.operands;
  if (formula.kind == Kind::Mul)
    return foldProduct(operands[0]) * foldProduct(operands[1]);
  if (formula.kind == Kind::IfZero)
    return foldProduct(operands[0]);
  return formula.kind == Kind::Constant ? formula.constant : 0;
}

FormulaEmitter::Bound FormulaEmitter::findBound(const Formula &formula) const {
  ArrayRef<Formula> operands = formula.operands;
  double number = operands.empty() ? 0 : foldProduct(operands.back());
  Bound first = operands.empty() ? Bound() : findBound(operands.front());
  auto scale = [&](double factor) -> Bound {
    // Rounding to a subnormal may lose half, or all.
    double least = first.least * factor / 2;
    return {least < Limits::denorm_min() ? 0 : least,
            std::min(first.share * factor, first.share) / 2};
  };
  switch (formula.kind) {
  case Kind::Constant:
    return {std::max<double>(formula.constant, 0), 0};
  case Kind::BlockMax:
    return {0, 1};
  case Kind::Scale:
    return scaleBound;
  case Kind::Mul:
    return number > 0 && std::isfinite(number) ? scale(number) : Bound();
  case Kind::Div:
    return number > 0 && std::isfinite(number) ? scale(1 / number) : Bound();
  case Kind::Max: {
    Bound second = findBound(operands.back());
    return {std::max(first.least, second.least),
            std::max(first.share, second.share)};
  }
  case Kind::IfZero:
    return number > 0 && first.share > 0
               ? Bound{Limits::denorm_min(), first.share}
               : Bound();
  default:
    return {};
  }
}

Value FormulaEmitter::constant(float value) {
  return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
}

Value FormulaEmitter::integer(int32_t value) {
  return arith::ConstantOp::create(builder, builder.getI32IntegerAttr(value));
}

Value FormulaEmitter::isLess(Value lhs, Value rhs) {
  return builder.createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OLT, lhs,
                                             rhs);
}

Value FormulaEmitter::emit(const Formula &formula, Type storedType) {
  bool isNarrow = storedType.isInteger() ||
                  isa<Float4E2M1FNType, Float6E2M3FNType, Float6E3M2FNType,
                      Float8E4M3FNType, Float8E5M2Type>(storedType);
  return emit(formula, isNarrow ? Need::MiddleRange : Need::Exact);
}

Value FormulaEmitter::emit(const Formula &formula, Need need) {
  // Operations that keep the order of magnitudes pass their need on.
  auto operand = [&](size_t index) {
    return emit(formula.operands[index], need);
  };
  auto exact = [&](size_t index) {
    return emit(formula.operands[index], Need::Exact);
  };
  auto isEqual = [&](Value lhs, Value rhs) {
    return builder.createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OEQ, lhs,
                                               rhs);
  };
  auto toPowerOfTwo = [&](Rounding rounding) {
    return buildWiden(builder,
                      ConvertOp::create(builder,
                                        builder.getType<Float8E8M0FNUType>(),
                                        exact(0), rounding, /*saturate=*/true));
  };

  switch (formula.kind) {
  case Kind::Constant:
    return constant(formula.constant);
  case Kind::Neg:
    return builder.createOrFold<arith::NegFOp>(operand(0));
  case Kind::Abs:
    return builder.createOrFold<math::AbsFOp>(operand(0));
  case Kind::Rint:
    return math::RoundEvenOp::create(builder, operand(0));
  case Kind::Round:
    return math::RoundOp::create(builder, operand(0));
  case Kind::Floor2:
    return toPowerOfTwo(Rounding::Down);
  case Kind::Ceil2:
    return toPowerOfTwo(Rounding::Up);
  case Kind::AsSource:
    return buildWiden(builder, buildNarrow(builder, operand(0), sourceType,
                                           /*saturate=*/false));
  case Kind::AsScale:
    return buildWiden(
        builder,
        buildNarrow(builder, emit(formula.operands[0], format.getScaleType()),
                    format.getScaleType(), /*saturate=*/true));
  case Kind::Shrink:
    return emitShrink(operand(0));
  case Kind::Add:
    return emitSum(formula, need);
  case Kind::Sub:
    return builder.createOrFold<arith::SubFOp>(exact(0), exact(1));
  case Kind::Mul:
    return builder.createOrFold<arith::MulFOp>(exact(0), exact(1));
  case Kind::Div:
    return emitDivision(formula, need);
  case Kind::Min:
    return builder.createOrFold<arith::MinimumFOp>(operand(0), operand(1));
  case Kind::Max:
    return builder.createOrFold<arith::MaximumFOp>(operand(0), operand(1));
  case Kind::IfZero: {
    Value value = exact(0);
    if (isPowerOfTwo(formula.operands[0]))
      return value;
    return builder.createOrFold<arith::SelectOp>(isEqual(value, constant(0)),
                                                 operand(1), value);
  }
  case Kind::IfLess:
    return builder.createOrFold<arith::SelectOp>(isLess(exact(0), exact(1)),
                                                 operand(2), operand(3));
  case Kind::IfEqual:
    return builder.createOrFold<arith::SelectOp>(isEqual(exact(0), exact(1)),
                                                 operand(2), operand(3));
  default:
    return variables.lookup(formula.kind);
  }
}

Value FormulaEmitter::emitSum(const Formula &formula, Need need) {
  // A small integer cannot bring an extreme magnitude into the middle range.
  const Formula &rhs = formula.operands[1];
  bool addsSmallInteger =
      (rhs.kind == Kind::ZeroPoint && format.getZeroType().isInteger()) ||
      (rhs.kind == Kind::Constant && rhs.constant == 0);
  Value lhs = emit(formula.operands[0], addsSmallInteger ? need : Need::Exact);
  return builder.createOrFold<arith::AddFOp>(lhs, emit(rhs, Need::Exact));
}

Value FormulaEmitter::emitReciprocal(Value value) {
  return builder.createOrFold<arith::DivFOp>(constant(1), value, divisionFlags);
}

Value FormulaEmitter::emitDivision(const Formula &formula, Need need) {
  Value dividend = emit(formula.operands[0], Need::Exact);
  const Formula &rhs = formula.operands[1];
  if (isPowerOfTwo(rhs))
    return builder.createOrFold<arith::MulFOp>(
        dividend, emitPowerOfTwoReciprocal(emit(rhs, Need::Exact)));
  if (divisionFlags != arith::FastMathFlags::none)
    return emitApproximateDivision(dividend, rhs);
  Value divisor = emit(rhs, Need::Exact);
  Bound bound = findBound(rhs);
  bool isModerate = formula.operands[0].kind == Kind::Element &&
                    bound.least > 0 && bound.share >= 0x1p-30;
  if (need == Need::MiddleRange &&
      builder.getStage(divisor) < builder.getStage(dividend))
    return emitCorrectedDivision(dividend, divisor, !isModerate);
  return builder.createOrFold<arith::DivFOp>(dividend, divisor);
}

Value FormulaEmitter::emitApproximateDivision(Value dividend,
                                              const Formula &divisor) {
  bool isGuarded = divisor.kind == Kind::IfZero;
  Value value = emit(isGuarded ? divisor.operands[0] : divisor, Need::Exact);
  if (isGuarded) {
    // The approximate reciprocal takes a subnormal for zero; so must the guard.
    Value isTiny = isLess(builder.createOrFold<math::AbsFOp>(value),
                          constant(Limits::min()));
    value = builder.createOrFold<arith::SelectOp>(
        isTiny, emit(divisor.operands[1], Need::Exact), value);
  }
  return builder.createOrFold<arith::MulFOp>(dividend, emitReciprocal(value));
}

// With r the correctly rounded 1 / d and q = x * r, the residual q * d - x is
// exact and q - residual * r is the correctly rounded x / d (Markstein), as
// long as nothing overflows or underflows.
Value FormulaEmitter::emitCorrectedDivision(Value dividend, Value divisor,
                                            bool mayOverflow) {
  // Scale both sides so that the divisor is from 2^-85 to 2^126. Making it
  // positive too lets the correction keep the sign of a zero.
  Value isSmall =
      isLess(builder.createOrFold<math::AbsFOp>(divisor), constant(8));
  Value factor = builder.createOrFold<math::CopySignOp>(
      builder.createOrFold<arith::SelectOp>(isSmall, constant(0x1p64F),
                                            constant(0x1p-2F)),
      divisor);
  Value d = builder.createOrFold<arith::MulFOp>(divisor, factor);
  Value reciprocal = emitReciprocal(d);
  // An infinite divisor gives q = 0, which must not make the residual NaN.
  Value finite =
      builder.createOrFold<arith::MinNumFOp>(d, constant(Limits::max()));

  auto negate = [&](Value value) {
    return arith::NegFOp::create(builder, value);
  };
  Value x = arith::MulFOp::create(builder, dividend, factor);
  Value q = arith::MulFOp::create(builder, x, reciprocal);
  Value residual = math::FmaOp::create(builder, q, finite, negate(x));
  Value corrected =
      math::FmaOp::create(builder, negate(residual), reciprocal, q);
  if (!mayOverflow)
    return corrected;
  Value isModerate =
      isLess(math::AbsFOp::create(builder, q), constant(0x1p40F));
  return arith::SelectOp::create(builder, isModerate, corrected, q);
}

Value FormulaEmitter::emitPowerOfTwoReciprocal(Value power) {
  if (builder.getStage(power) == Stage::Constant)
    return builder.createOrFold<arith::DivFOp>(constant(1), power);
  // Negate the exponent field. 2^-127 is a subnormal, so it needs the mask on
  // the way in and the maximum on the way out; adding 0 * power keeps a NaN.
  Value bits = arith::BitcastOp::create(builder, builder.getI32Type(), power);
  Value exponent = arith::AndIOp::create(builder, bits, integer(0x7F800000));
  Value negated = arith::SubIOp::create(builder, integer(0x7F000000), exponent);
  Value raised = arith::MaxSIOp::create(builder, negated, integer(0x00400000));
  return math::FmaOp::create(
      builder, power, constant(0),
      arith::BitcastOp::create(builder, builder.getF32Type(), raised));
}

Value FormulaEmitter::emitShrink(Value value) {
  Value bits = arith::BitcastOp::create(builder, builder.getI32Type(), value);
  Value odd = arith::OrIOp::create(
      builder, arith::SubIOp::create(builder, bits, integer(1)), integer(1));
  Value magnitude = math::AbsFOp::create(builder, value);
  Value isOrdinary =
      arith::AndIOp::create(builder, isLess(constant(0), magnitude),
                            isLess(magnitude, constant(Limits::infinity())));
  return arith::SelectOp::create(
      builder, isOrdinary,
      arith::BitcastOp::create(builder, builder.getF32Type(), odd), value);
}
