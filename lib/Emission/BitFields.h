// Finds where the bits of a vector's elements come from, and moves them.
#ifndef QGEMM_LIB_EMISSION_BITFIELDS_H
#define QGEMM_LIB_EMISSION_BITFIELDS_H

#include "qgemm/Emission/Expr.h"

namespace mlir::qgemm {

/// One element of a vector of rank 1.
struct Element {
  Value vector;
  int64_t index;
};

/// The same element, in the first vector that is not a shuffle.
Element skipShuffles(Element element);

/// A bit of an i32. Without a word, it is zero.
struct Bit {
  Value word = {};
  int position = 0;
};

/// The lowest bit first.
using Bits = SmallVector<Bit, 16>;

class BitTracer {
public:
  explicit BitTracer(ImplicitLocOpBuilder &b) : b(b) {}

  /// Looks through casts, shifts and masks. The element has at most 32 bits.
  Bits trace(Element element, unsigned depth = 0);

  /// A word whose lane `i` has `lanes[i]` from its bit `place` on, and is then
  /// xor-ed with that lane of `pattern`.
  Expr gather(ArrayRef<Bits> lanes, int laneWidth, int place = 0,
              uint32_t pattern = 0);

  Expr constant(uint32_t value);

private:
  std::optional<Bits> traceOp(Operation *op, int64_t index, unsigned depth);
  Bits traceScalar(Value scalar);
  Expr shiftLeft(Value word, int count);
  std::optional<Expr> alignPair(Bit low, Bit high, int width, int place);

  ImplicitLocOpBuilder &b;
  DenseMap<Value, Value> words;
  DenseMap<std::pair<Value, int64_t>, Bits> traced;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_EMISSION_BITFIELDS_H
