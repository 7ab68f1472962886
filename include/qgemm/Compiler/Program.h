// The state behind the compiler's C API.
#ifndef QGEMM_COMPILER_PROGRAM_H
#define QGEMM_COMPILER_PROGRAM_H

#include "qgemm-c/Compiler.h"
#include "qgemm/Runtime/Plan.h"
#include "qgemm/Simulator/Simulator.h"
#include "qgemm/Target/Chip.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/StringSet.h"

#include <array>
#include <deque>
#include <mutex>
#include <optional>

namespace mlir::qgemm {

/// Owns an object of the C API.
template <typename T, void (*Destroy)(T *)>
struct Destroyer {
  void operator()(T *object) const { Destroy(object); }
};
template <typename T, void (*Destroy)(T *)>
using Owned = std::unique_ptr<T, Destroyer<T, Destroy>>;

} // namespace mlir::qgemm

/// Each step reports its errors as diagnostics, and keeps what it makes.
struct QGemmProgram {
  explicit QGemmProgram(llvm::StringRef fileName);

  llvm::LogicalResult parse(llvm::StringRef bytes, const char *chipName);
  /// The source after recognition, which shows what its arguments are for.
  mlir::ModuleOp getRaised();
  llvm::LogicalResult lower();
  const std::string *getText(QGemmText kind);
  const QGemmPlan *getPlan(QGemmBackend backend);
  const std::string *getCubin(const QGemmDeviceInfo &gpu);
  const std::string *getArtifact(bool withCubin);
  QGemmModule *getModule(const QGemmDeviceInfo &gpu);
  /// Does with a probe of `plan` what loading the kernels on a GPU does.
  QGemmError *simulateProbe(const ::qgemm::runtime::ProbePlan &probe,
                            std::string &difference);

  /// Runs steps under the lock, and returns their diagnostics if they fail.
  QGemmError *attempt(llvm::function_ref<llvm::LogicalResult()> steps);
  /// Turns an error of the runtime, if there is one, into a diagnostic.
  llvm::LogicalResult report(QGemmError *error);

  std::mutex mutex;
  std::string fileName;
  std::string errors;
  /// A deque, so that the strings stay where they are.
  std::deque<std::string> remarks;
  std::deque<std::string> reports;
  llvm::StringSet<> knownRemarks;
  /// What qgemmProgramSetTuning was given.
  std::optional<std::string> tuningFile, tuningText;
  mlir::MLIRContext context;
  const mlir::qgemm::Chip *chip = nullptr;
  /// Zero for those of the chip's largest card.
  int64_t smCount = 0;
  /// The name of the GPU that schedules are chosen for, if one is known.
  std::string card;
  mlir::OwningOpRef<mlir::ModuleOp> source, raised, lowered;
  std::array<std::optional<std::string>, QGemmTextSchedules + 1> texts;
  std::optional<std::string> cubin;
  /// Without and with a cubin.
  std::array<std::optional<std::string>, 2> artifacts;
  mlir::qgemm::Owned<QGemmPlan, qgemmPlanDestroy> signatures, plan;
  mlir::qgemm::Owned<QGemmModule, qgemmModuleDestroy> module;
  std::unique_ptr<mlir::qgemm::Simulator> simulator, probeSimulator;
};

#endif // QGEMM_COMPILER_PROGRAM_H
