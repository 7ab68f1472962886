// Offsets of slices that follow from the values of arguments.
#ifndef QGEMM_ANALYSIS_DATAOFFSETS_H
#define QGEMM_ANALYSIS_DATAOFFSETS_H

#include "qgemm/Analysis/Shapes.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::qgemm {

/// The integers from which `offset` is computed, each after its operands. Fails
/// unless `arith` does that, from sizes and from elements of arguments.
std::optional<SetVector<Value>> findOffsetOps(Value offset,
                                              const Shapes &shapes);

/// An argument that holds such an integer, and its place there.
struct Scalar {
  BlockArgument argument;
  int64_t position;
};
std::optional<Scalar> findScalar(Value value);

/// A constant that divides `offset`, unless its arithmetic wraps.
int64_t findOffsetUnit(Value offset);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_DATAOFFSETS_H
