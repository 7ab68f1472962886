// Formulas in C++ syntax that build `arith` and `math` ops.
#ifndef QGEMM_EMISSION_EXPR_H
#define QGEMM_EMISSION_EXPR_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

#include <variant>

namespace mlir::qgemm {

/// A scalar or vector value, with the builder that continues from it. Floats
/// get no fast-math flags, so every written rounding stays. Integers wrap, and
/// shift and compare as unsigned.
class Expr {
public:
  Expr(ImplicitLocOpBuilder &builder, Value value)
      : owner(&builder), value(value) {}

  operator Value() const { return value; }
  ImplicitLocOpBuilder &builder() const { return *owner; }
  Type type() const { return value.getType(); }
  Type elementType() const { return getElementTypeOrSelf(type()); }
  unsigned width() const { return elementType().getIntOrFloatBitWidth(); }
  bool isFloat() const { return isa<FloatType>(elementType()); }

  /// This type's shape with another element type.
  Type typeWith(Type element) const;

  /// A constant of this type, or of this shape and another element type.
  Expr constant(double number, Type element = {}) const;

  /// Builds `OpT` from `arguments`.
  template <typename OpT, typename... Args>
  Expr create(Args &&...arguments) const {
    return {*owner, OpT::create(*owner, std::forward<Args>(arguments)...)};
  }

  template <typename OpT>
  Expr apply() const {
    return create<OpT>(value);
  }

  /// Casts with `OpT`, unless the element type is `element` already.
  template <typename OpT>
  Expr cast(Type element) const {
    return element == elementType() ? *this
                                    : create<OpT>(typeWith(element), value);
  }

  /// The same bits as an integer, or as an f32.
  Expr bits() const;
  Expr asF32() const;

  /// Truncates or zero-extends an integer.
  Expr resize(unsigned newWidth) const;

  /// The scalars of this value, in row-major order.
  SmallVector<Expr, 3> elements() const;
  static Expr fromElements(Type type, ArrayRef<Expr> elements);

  /// Applies a function of scalars to each element.
  Expr map(function_ref<Expr(Expr)> function) const;

private:
  ImplicitLocOpBuilder *owner;
  Value value;
};

/// An expression, or a number that takes the type of the other operand.
class Operand {
public:
  Operand(Expr expr) : content(expr) {}
  Operand(double number) : content(number) {}

  Expr like(Expr other) const {
    const Expr *expr = std::get_if<Expr>(&content);
    return expr ? *expr : other.constant(std::get<double>(content));
  }

private:
  std::variant<Expr, double> content;
};

Expr operator-(Expr x);
Expr operator+(Expr x, Operand y);
Expr operator-(Expr x, Operand y);
Expr operator*(Expr x, Operand y);
Expr operator/(Expr x, Operand y);
Expr operator&(Expr x, Operand y);
Expr operator|(Expr x, Operand y);
Expr operator^(Expr x, Operand y);
Expr operator<<(Expr x, unsigned count);
Expr operator>>(Expr x, unsigned count);

/// Comparisons are false for NaN.
Expr operator<(Expr x, Operand y);
Expr operator>(Expr x, Operand y);
Expr operator>=(Expr x, Operand y);
Expr equal(Expr x, Operand y);
Expr isNan(Expr x);

/// Of a NaN and a number, these give the number.
Expr min(Expr x, Operand y);
Expr max(Expr x, Operand y);

Expr abs(Expr x);
Expr fma(Expr x, Operand y, Operand z);
Expr copySign(Expr magnitude, Expr sign);

/// `replacement` where `condition` holds, and `x` elsewhere.
Expr replaceIf(Expr condition, Operand replacement, Expr x);

/// Converts an integer or an f64 to f32, and sets the last kept bit if any were
/// lost. Rounding that to 16 bits or fewer equals rounding `x` itself.
Expr roundToOddF32(Expr x, bool isUnsigned = false);

} // namespace mlir::qgemm

#endif // QGEMM_EMISSION_EXPR_H
