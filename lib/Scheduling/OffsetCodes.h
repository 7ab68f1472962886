// Recognizes matrices that are narrow integers minus a number for each row.
#ifndef QGEMM_LIB_SCHEDULING_OFFSETCODES_H
#define QGEMM_LIB_SCHEDULING_OFFSETCODES_H

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Value.h"

namespace mlir::qgemm {

/// A scalar, or the element of a tensor that `map` gives for each row and
/// column of a matrix.
struct Element {
  Value source = {};
  AffineMap map = {};
  bool isUnsigned = false;

  explicit operator bool() const { return !!source; }
  unsigned getWidth() const;
};

/// Stands for `(codes - zero)` times each of `scales`. Codes have at most 8
/// bits; only they vary along a row.
struct OffsetCodes {
  Element codes;
  Element zero = {};
  SmallVector<Element, 2> scales = {};

  /// A bound on the magnitude of `codes - zero`.
  int64_t getMaxMagnitude() const;
};

/// Looks at integer arithmetic, on tensors or in linalg bodies, and at
/// `qgemm.dequantize` to f32, also through transposes.
std::optional<OffsetCodes> matchOffsetCodes(Value matrix);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_OFFSETCODES_H
