// The numbers in an array, several of which may share a word.
#ifndef QGEMM_LIB_HARNESS_FIELDS_H
#define QGEMM_LIB_HARNESS_FIELDS_H

#include "qgemm/Harness/Array.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace mlir::qgemm {

class Fields {
public:
  /// Each element is one number of `type`.
  explicit Fields(Type type, bool isPacked = false);
  /// Looks through the packing and the bitcasts that lead to `result`.
  static Fields of(Value result);

  FloatType getFloatType() const { return real; }
  size_t countPerElement(const Array &array) const {
    return isPacked ? 8 * array.getElementBytes() / width : 1;
  }
  size_t count(const Array &array) const {
    return array.size() * countPerElement(array);
  }
  uint64_t read(const Array &array, size_t index) const;
  double decode(uint64_t bits) const;

  /// Whether `bits` is `from`, `to`, or a number between them.
  bool isBetween(uint64_t bits, uint64_t from, uint64_t to) const;

private:
  FloatType real;
  unsigned width;
  bool isPacked, isUnsigned;
  /// The value of every bit pattern of a short float, since APFloat is slow.
  std::vector<double> table;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_HARNESS_FIELDS_H
