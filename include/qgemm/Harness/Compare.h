// Compares results with the expected ones; `qgemm-run --check` documents how.
#ifndef QGEMM_HARNESS_COMPARE_H
#define QGEMM_HARNESS_COMPARE_H

#include "qgemm/Harness/Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm {

struct Comparison {
  bool agrees;
  std::string summary;
};

/// Fills `results` with those of the function that `perturb` makes.
using PerturbedRun =
    function_ref<llvm::Error(uint32_t seed, ArrayRef<Array> results)>;

/// Compares each result of `function`. A number that is off must lie between
/// the expected one and that of some perturbed run. Only such numbers cost
/// runs.
llvm::Expected<std::vector<Comparison>> compare(ArrayRef<Array> found,
                                                ArrayRef<Array> expected,
                                                func::FuncOp function,
                                                PerturbedRun runPerturbed);

/// Whether it has a finite element and, unless that is all, one that differs.
bool hasDistinctValues(const Array &array, Type type);

/// Such as "from -3.5 to 4.25".
std::string describeValues(const Array &array, Type type);

} // namespace mlir::qgemm

#endif // QGEMM_HARNESS_COMPARE_H
