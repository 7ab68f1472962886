// Finds where the bits of a vector's elements come from, and moves them.
#ifndef QGEMM_LIB_EMISSION_BITFIELDS_H
#define QGEMM_LIB_EMISSION_BITFIELDS_H

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Emission/Expr.h"

namespace mlir::qgemm {

/// One element of a vector of rank 1.
struct Element {
  bool operator==(const Element &other) const {
    return vector == other.vector && index == other.index;
  }

  Value vector;
  int64_t index;
};

/// The same element, in the first vector that is not a shuffle.
Element skipShuffles(Element element);

/// The element of type `NarrowTy` that `element` is widened from.
template <typename NarrowTy>
std::optional<Element> findNarrow(Element element) {
  element = skipShuffles(element);
  Operation *op = element.vector.getDefiningOp();
  if (!isa_and_present<ConvertOp, arith::ExtFOp>(op) ||
      !isa<NarrowTy>(getElementTypeOrSelf(op->getOperand(0))))
    return std::nullopt;
  return skipShuffles({op->getOperand(0), element.index});
}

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

  /// A word that starts with `lanes`, if they follow each other in one.
  std::optional<Expr> findField(ArrayRef<Bits> lanes);

  Expr constant(uint32_t value);
  /// To the right if `count` is negative.
  Expr shiftLeft(Value word, int count);

private:
  std::optional<Bits> traceOp(Operation *op, int64_t index, unsigned depth);
  Bits traceScalar(Value scalar);
  std::optional<Bits> traceShift(Bits bits, Element amount);
  std::optional<Expr> alignPair(Bit low, Bit high, int width, int place);
  std::optional<Expr> alignBytes(ArrayRef<Bit> starts, int width, int place);

  ImplicitLocOpBuilder &b;
  DenseMap<Value, Value> words;
  /// For a word and a count: the word with each byte shifted right by it.
  DenseMap<std::pair<Value, Value>, Value> shifted;
  DenseMap<std::pair<Value, int64_t>, Bits> traced;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_EMISSION_BITFIELDS_H
