#include "Origin.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

Bounds Bounds::ofInteger(Type type, bool isUnsigned) {
  double count = std::ldexp(1, static_cast<int>(type.getIntOrFloatBitWidth()));
  return isUnsigned ? Bounds{0, count - 1} : Bounds{-count / 2, count / 2 - 1};
}

bool Bounds::isExactIn(Type type) const {
  double limit = std::ldexp(
      1, static_cast<int>(cast<FloatType>(type).getFPMantissaWidth()));
  return (isRealType(type) || type.isF64()) &&
         Bounds{-limit, limit}.contains(*this);
}

bool recognition::isRealType(Type type) {
  return isa<Float32Type, Float16Type, BFloat16Type>(type);
}

bool recognition::isCodeType(Type type) {
  if (type.isSignlessInteger())
    return type.getIntOrFloatBitWidth() >= 2 &&
           type.getIntOrFloatBitWidth() <= 16;
  return isa<Float4E2M1FNType, Float6E2M3FNType, Float6E3M2FNType,
             Float8E4M3FNType, Float8E5M2Type>(type);
}

static bool widensExactly(Type from, Type to) {
  // Its least value is a subnormal of the types that have its range.
  if (isa<Float8E8M0FNUType>(from))
    return isa<Float32Type, BFloat16Type, Float64Type>(to);
  return (isRealType(to) || to.isF64()) &&
         APFloat::isRepresentableBy(cast<FloatType>(from).getFloatSemantics(),
                                    cast<FloatType>(to).getFloatSemantics());
}

Origin Origin::of(const Element &element, bool isUnsigned) {
  Origin origin{element, isUnsigned};
  while (true) {
    Operation *op = origin.element.getOp();
    Type to = origin.element.getType();
    auto convert = dyn_cast_if_present<ConvertOp>(op);
    if (!origin.element.is<arith::ExtFOp, arith::ExtUIOp, arith::SIToFPOp,
                           arith::UIToFPOp>() &&
        !(origin.element.is<arith::ExtSIOp>() && !origin.isUnsigned) &&
        !(convert && isRealType(to) && !convert.getSaturate()))
      return origin;
    origin.element = origin.element.getOperand(0);
    origin.isUnsigned = isa<arith::ExtUIOp, arith::UIToFPOp>(op) ||
                        (convert && convert.getIsUnsigned());
    Type from = origin.element.getType();
    if (to.isInteger())
      continue;
    if (from.isInteger()
            ? !of(origin.element, origin.isUnsigned).getBounds().isExactIn(to)
            : !widensExactly(from, to))
      origin.rounding = op;
  }
}

Origin Origin::ofExact(const Element &element) {
  Origin origin = of(element);
  return origin.rounding ? Origin{element} : origin;
}

static Bounds getOwnBounds(const Origin &origin) {
  if (std::optional<double> number =
          origin.element.getNumber(origin.isUnsigned))
    return {*number, *number};
  return Bounds::ofInteger(origin.element.getType(), origin.isUnsigned);
}

Bounds Origin::getDifferenceBounds() const {
  Bounds lhs = getOwnBounds(of(element.getOperand(0)));
  Bounds rhs = getOwnBounds(of(element.getOperand(1)));
  return {lhs.low - rhs.high, lhs.high - rhs.low};
}

Bounds Origin::getBounds() const {
  Bounds own = getOwnBounds(*this);
  return element.is<arith::SubIOp>() && own.contains(getDifferenceBounds())
             ? getDifferenceBounds()
             : own;
}

Element recognition::findStoredScale(const Element &scale) {
  Element stored = Origin::ofExact(scale).element;
  return isRealType(stored.getType()) ||
                 isa<Float8E4M3FNType, Float8E5M2Type, Float8E8M0FNUType>(
                     stored.getType())
             ? stored
             : scale;
}

Value recognition::buildZeroPoints(ImplicitLocOpBuilder &builder,
                                   const Domain &domain, const Origin &zero,
                                   ArrayRef<int64_t> block, Type codeType,
                                   bool isUnsigned) {
  if (std::optional<double> number = zero.element.getNumber(zero.isUnsigned)) {
    TypedAttr attr = builder.getF32FloatAttr(static_cast<float>(*number));
    if (*number == std::rint(*number) &&
        Bounds::ofInteger(codeType, isUnsigned).contains({*number, *number}))
      attr = builder.getIntegerAttr(
          codeType, APInt(codeType.getIntOrFloatBitWidth(),
                          static_cast<int64_t>(*number), !isUnsigned));
    Element constant(arith::ConstantOp::create(builder, attr),
                     zero.element.getComputed().index);
    return domain.buildPerBlock(builder, constant, block);
  }
  Value points = domain.buildPerBlock(builder, zero.element, block);
  Type type = zero.element.getType();
  if (isRealType(type) ||
      (type.isInteger() && isCodeType(type) && zero.isUnsigned == isUnsigned))
    return points;
  Type wide = cast<ShapedType>(points.getType()).clone(builder.getF32Type());
  if (!type.isInteger())
    return arith::ExtFOp::create(builder, wide, points);
  if (zero.isUnsigned)
    return arith::UIToFPOp::create(builder, wide, points);
  return arith::SIToFPOp::create(builder, wide, points);
}

FormatAttr recognition::getFormat(Type codeType, bool isUnsigned,
                                  ArrayRef<int64_t> block, Value scales,
                                  Value zeroPoints, Value global,
                                  Value offsets) {
  auto typeOf = [](Value tensor) {
    return tensor ? getElementTypeOrSelf(tensor) : Type();
  };
  return FormatAttr::get(codeType.getContext(), codeType, isUnsigned, block,
                         typeOf(scales), typeOf(zeroPoints), typeOf(global),
                         typeOf(offsets));
}
