// Compares a result with the expected one; docs/reference/tools.md states the
// tolerance.
#ifndef QGEMM_HARNESS_COMPARE_H
#define QGEMM_HARNESS_COMPARE_H

#include "qgemm/Harness/Array.h"

#include "mlir/IR/Types.h"

namespace mlir::qgemm {

struct Comparison {
  bool agrees;
  std::string summary;
};

/// `hasMatmul` widens the tolerance, since a matmul may reorder its sums.
Comparison compare(const Array &found, const Array &expected, Type type,
                   bool hasMatmul);

/// Whether it has a finite element and, unless that is all, one that differs.
bool hasDistinctValues(const Array &array, Type type);

/// Such as "from -3.5 to 4.25".
std::string describeValues(const Array &array, Type type);

} // namespace mlir::qgemm

#endif // QGEMM_HARNESS_COMPARE_H
