#include "qgemm/Emission/Expr.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qgemm;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

Type Expr::typeWith(Type element) const {
  auto shaped = dyn_cast<ShapedType>(type());
  return shaped ? shaped.clone(element) : element;
}

Expr Expr::constant(double number, Type element) const {
  if (!element)
    element = elementType();
  TypedAttr attr;
  if (isa<FloatType>(element))
    attr = FloatAttr::get(element, number);
  else
    attr = IntegerAttr::get(element,
                            APInt(element.getIntOrFloatBitWidth(),
                                  static_cast<int64_t>(number),
                                  /*isSigned=*/true, /*implicitTrunc=*/true));
  if (auto shaped = dyn_cast<ShapedType>(typeWith(element)))
    attr = DenseElementsAttr::get(shaped, Attribute(attr));
  return create<arith::ConstantOp>(attr);
}

Expr Expr::bits() const {
  return cast<arith::BitcastOp>(owner->getIntegerType(width()));
}

Expr Expr::asF32() const { return cast<arith::BitcastOp>(owner->getF32Type()); }

Expr Expr::resize(unsigned newWidth) const {
  Type element = owner->getIntegerType(newWidth);
  return newWidth < width() ? cast<arith::TruncIOp>(element)
                            : cast<arith::ExtUIOp>(element);
}

SmallVector<Expr, 3> Expr::elements() const {
  auto vectorType = dyn_cast<VectorType>(type());
  if (!vectorType)
    return {*this};
  Value flat = owner->createOrFold<vector::ShapeCastOp>(
      VectorType::get(vectorType.getNumElements(), elementType()), value);
  SmallVector<Expr> result;
  for (Value element : vector::ToElementsOp::create(*owner, flat).getResults())
    result.emplace_back(*owner, element);
  return result;
}

Expr Expr::fromElements(Type type, ArrayRef<Expr> elements) {
  Expr first = elements.front();
  if (!isa<VectorType>(type))
    return first;
  Expr flat = first.create<vector::FromElementsOp>(
      VectorType::get(elements.size(), first.type()),
      llvm::to_vector_of<Value>(elements));
  return flat.type() == type ? flat
                             : flat.create<vector::ShapeCastOp>(type, flat);
}

Expr Expr::map(function_ref<Expr(Expr)> function) const {
  SmallVector<Expr> results = elements();
  for (Expr &element : results)
    element = function(element);
  return fromElements(typeWith(results.front().type()), results);
}

template <typename OpT>
static Expr binary(Expr x, Operand y) {
  return x.create<OpT>(Value(x), Value(y.like(x)));
}

template <typename FloatOp, typename IntegerOp>
static Expr arithmetic(Expr x, Operand y) {
  return x.isFloat() ? binary<FloatOp>(x, y) : binary<IntegerOp>(x, y);
}

static Expr compare(CmpFPredicate onFloats, CmpIPredicate onIntegers, Expr x,
                    Operand y) {
  return x.isFloat() ? x.create<arith::CmpFOp>(onFloats, x, y.like(x))
                     : x.create<arith::CmpIOp>(onIntegers, x, y.like(x));
}

Expr qgemm::operator-(Expr x) { return x.apply<arith::NegFOp>(); }

Expr qgemm::operator+(Expr x, Operand y) {
  return arithmetic<arith::AddFOp, arith::AddIOp>(x, y);
}

Expr qgemm::operator-(Expr x, Operand y) {
  return arithmetic<arith::SubFOp, arith::SubIOp>(x, y);
}

Expr qgemm::operator*(Expr x, Operand y) {
  return arithmetic<arith::MulFOp, arith::MulIOp>(x, y);
}

Expr qgemm::operator/(Expr x, Operand y) { return binary<arith::DivFOp>(x, y); }
Expr qgemm::operator&(Expr x, Operand y) { return binary<arith::AndIOp>(x, y); }
Expr qgemm::operator|(Expr x, Operand y) { return binary<arith::OrIOp>(x, y); }
Expr qgemm::operator^(Expr x, Operand y) { return binary<arith::XOrIOp>(x, y); }

Expr qgemm::operator<<(Expr x, unsigned count) {
  return count == 0 ? x : binary<arith::ShLIOp>(x, count);
}

Expr qgemm::operator>>(Expr x, unsigned count) {
  return count == 0 ? x : binary<arith::ShRUIOp>(x, count);
}

Expr qgemm::operator<(Expr x, Operand y) {
  return compare(CmpFPredicate::OLT, CmpIPredicate::ult, x, y);
}

Expr qgemm::operator>(Expr x, Operand y) {
  return compare(CmpFPredicate::OGT, CmpIPredicate::ugt, x, y);
}

Expr qgemm::operator>=(Expr x, Operand y) {
  return compare(CmpFPredicate::OGE, CmpIPredicate::uge, x, y);
}

Expr qgemm::equal(Expr x, Operand y) {
  return compare(CmpFPredicate::OEQ, CmpIPredicate::eq, x, y);
}

Expr qgemm::isNan(Expr x) {
  return x.create<arith::CmpFOp>(CmpFPredicate::UNO, x, x);
}

Expr qgemm::min(Expr x, Operand y) {
  return arithmetic<arith::MinNumFOp, arith::MinUIOp>(x, y);
}

Expr qgemm::max(Expr x, Operand y) {
  return arithmetic<arith::MaxNumFOp, arith::MaxUIOp>(x, y);
}

Expr qgemm::abs(Expr x) { return x.apply<math::AbsFOp>(); }

Expr qgemm::fma(Expr x, Operand y, Operand z) {
  Value factor = y.like(x);
  return x.create<math::FmaOp>(Value(x), factor, Value(z.like(x)));
}

Expr qgemm::copySign(Expr magnitude, Expr sign) {
  return binary<math::CopySignOp>(magnitude, sign);
}

Expr qgemm::replaceIf(Expr condition, Operand replacement, Expr x) {
  return x.create<arith::SelectOp>(Value(condition), Value(replacement.like(x)),
                                   Value(x));
}

Expr qgemm::roundToOddF32(Expr x, bool isUnsigned) {
  Type f32 = x.builder().getF32Type();
  if (x.isFloat()) {
    Expr nearest = x.cast<arith::TruncFOp>(f32);
    Expr magnitude = abs(x);
    Expr rounded = abs(nearest).cast<arith::ExtFOp>(x.elementType());
    Expr tooLarge = (rounded > magnitude).resize(32);
    Expr tooSmall = (rounded < magnitude).resize(32);
    return ((nearest.bits() - tooLarge) | tooLarge | tooSmall).asF32();
  }

  FloatType wide =
      x.width() <= 32 ? x.builder().getF32Type() : x.builder().getF64Type();
  auto toFloat = [&](Expr integer) {
    return isUnsigned ? integer.cast<arith::UIToFPOp>(wide)
                      : integer.cast<arith::SIToFPOp>(wide);
  };
  Expr result = toFloat(x);
  unsigned precision = wide.getFPMantissaWidth();
  if (x.width() > precision) {
    double lost = std::ldexp(1.0, x.width() - precision) - 1;
    Expr sticky = (x | ((x & lost) + lost)) & (-lost - 1);
    result = replaceIf(abs(result) >= std::ldexp(1.0, precision),
                       toFloat(sticky), result);
  }
  return wide == f32 ? result : roundToOddF32(result);
}
