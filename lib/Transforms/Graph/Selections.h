// Decides whether a combiner that only compares and selects may be regrouped.
#ifndef QGEMM_LIB_TRANSFORMS_GRAPH_SELECTIONS_H
#define QGEMM_LIB_TRANSFORMS_GRAPH_SELECTIONS_H

#include "mlir/IR/Operation.h"

namespace mlir::qgemm {

/// The scalar ops that make `results` of those `soFar` and of the next `terms`.
struct Recurrence {
  SmallVector<Value> soFar, terms, results;
  SmallVector<Operation *> ops = {};
};

struct Algebra {
  bool commutes = false;
  /// If it is set, terms in which this one is NaN change nothing, and it is
  /// associative without them.
  std::optional<unsigned> skipsNaN = std::nullopt;
};

/// Whether `op` gives one of its operands.
bool picks(Operation *op);

/// Such ops only see how their operands are ordered, so trying every order of
/// three is a proof. Nothing if there are other ops, or if it fails.
std::optional<Algebra> proveAssociative(const Recurrence &recurrence);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_GRAPH_SELECTIONS_H
