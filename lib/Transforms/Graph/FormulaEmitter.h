// Turns the formulas of a recipe into scalar ops.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_FORMULAEMITTER_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_FORMULAEMITTER_H

#include "StagedBuilder.h"

#include "qgemm/Dialect/QuantOps.h"

namespace mlir::qgemm {

/// `value` as an f32, which is exact.
Value buildWiden(ImplicitLocOpBuilder &builder, Value value,
                 bool isUnsigned = false);

/// The f32 `value` rounded to nearest even in `type`.
Value buildNarrow(ImplicitLocOpBuilder &builder, Value value, Type type,
                  bool saturate, bool isUnsigned = false);

class FormulaEmitter {
public:
  FormulaEmitter(StagedBuilder &builder, QuantizeOp op);

  /// Gives a variable its f32 value. `isPowerOfTwo` promises that it is NaN or
  /// a power of two from 2^-127 to 2^127.
  void bind(Formula::Kind variable, Value value, bool isPowerOfTwo = false);

  /// Whether `formula` is sure to keep that promise.
  bool isPowerOfTwo(const Formula &formula) const;

  /// Says that the scale is the f32 value of `formula`.
  void defineScale(const Formula &formula) { scaleBound = findBound(formula); }

  /// The f32 value of `formula`. Unless `storedType` is wide, the value may
  /// differ from it in ways that saturating to that type cannot show.
  Value emit(const Formula &formula, Type storedType);

  Value emitReciprocal(Value value);

private:
  /// How much of a value its user can tell.
  enum class Need : uint8_t {
    Exact,
    /// Of a magnitude outside 2^-30 to 2^30, only the sign and the side.
    MiddleRange,
  };

  /// Unless it is NaN, a value is at least `least`, and at least `share` of the
  /// block's largest magnitude where that product is no tiny number.
  struct Bound {
    double least = 0, share = 0;
  };

  Bound findBound(const Formula &formula) const;
  Value emit(const Formula &formula, Need need);
  Value emitSum(const Formula &formula, Need need);
  Value emitDivision(const Formula &formula, Need need);
  Value emitApproximateDivision(Value dividend, const Formula &divisor);
  Value emitCorrectedDivision(Value dividend, Value divisor, bool mayOverflow);
  Value emitPowerOfTwoReciprocal(Value power);
  Value emitShrink(Value value);

  Value constant(float value);
  Value integer(int32_t value);
  Value isLess(Value lhs, Value rhs);

  StagedBuilder &builder;
  FormatAttr format;
  Type sourceType;
  arith::FastMathFlags divisionFlags = arith::FastMathFlags::none;
  DenseMap<Formula::Kind, Value> variables;
  DenseSet<Formula::Kind> powersOfTwo;
  Bound scaleBound;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_FORMULAEMITTER_H
