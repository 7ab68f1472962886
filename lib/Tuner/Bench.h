// Checks and times builds of one variant on the GPU.
#ifndef QGEMM_LIB_TUNER_BENCH_H
#define QGEMM_LIB_TUNER_BENCH_H

#include "qgemm/Compiler/Program.h"
#include "qgemm/Harness/Array.h"
#include "qgemm/Scheduling/ApplyTuning.h"
#include "qgemm/Scheduling/Variant.h"

namespace mlir::qgemm {

/// The variant, compiled with one schedule for each matmul.
struct Build {
  Owned<QGemmProgram, qgemmProgramDestroy> program;
  const QGemmFunction *function = nullptr;
  QGemmModule *module = nullptr;
  /// Why it cannot be used, if it cannot.
  std::string problem;
};

/// Compiles the variant once for each list of schedules, in parallel.
std::vector<Build> compileAll(func::FuncOp variant,
                              ArrayRef<SmallVector<ScheduleAttr>> schedules,
                              const Card &card);

/// Loads a build that compiled. If portable kernels would run in place of its
/// schedules, this says why; otherwise it returns nothing.
llvm::Expected<std::string> findSubstitution(const Build &build);

/// Random arguments, and the results that every build must give for them.
class Bench {
public:
  /// Takes those results from `reference`. `sizes` are the dynamic extents.
  static llvm::Expected<Bench>
  create(func::FuncOp variant, ArrayRef<int64_t> sizes, const Build &reference);

  llvm::Error check(const Build &build);
  /// Microseconds for one call.
  llvm::Expected<double> time(const Build &build);

private:
  Bench(func::FuncOp variant, Card card)
      : variant(variant), card(std::move(card)) {}
  Type getElementType(const Array &array) const;
  llvm::Error runPerturbed(uint32_t seed, ArrayRef<Array> results);

  func::FuncOp variant;
  Card card;
  /// Compiled when a result first differs. It runs on the GPU, since the
  /// evaluator would take minutes at the sizes that are tuned.
  std::optional<Build> perturbed;
  std::vector<Array> arguments, expected, found;
};

/// Takes over an error of the C API, if there is one.
llvm::Error toError(QGemmError *error);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TUNER_BENCH_H
