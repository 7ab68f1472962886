// Says which types hold an operand's codes and scales exactly.
#ifndef QGEMM_LIB_SCHEDULING_EXACTNESS_H
#define QGEMM_LIB_SCHEDULING_EXACTNESS_H

#include "Placement.h"

namespace mlir::qgemm {

/// Bounds on a set of numbers: multiples of `2^quantum` with `precision`
/// significant bits and a magnitude of at most `2^top`.
struct Numbers {
  int64_t precision, quantum, top;

  static Numbers of(FloatType type) {
    const llvm::fltSemantics &semantics = type.getFloatSemantics();
    int64_t precision = APFloat::semanticsPrecision(semantics);
    return {precision, APFloat::semanticsMinExponent(semantics) - precision + 1,
            APFloat::semanticsMaxExponent(semantics) + 1};
  }

  Numbers times(const Numbers &other) const {
    bool onlyShifts = precision == 1 || other.precision == 1;
    // What is too large for f32 is infinite however it is computed.
    constexpr int64_t kTopOfF32 = 128;
    return {precision + other.precision - (onlyShifts ? 1 : 0),
            quantum + other.quantum, std::min(top + other.top, kTopOfF32)};
  }

  bool fit(Type type) const {
    Numbers room = of(cast<FloatType>(type));
    return precision <= room.precision && quantum >= room.quantum &&
           top <= room.top;
  }
};

/// Of the codes less their zero points, and of the scales.
Numbers getNumbers(const Factored &side);
Numbers getScales(const Factored &side);
/// Of the one times the other.
Numbers getProducts(const Factored &side);

bool codesFit(const Factored &side, Type type);
bool widensExactly(Type from, Type to);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_EXACTNESS_H
