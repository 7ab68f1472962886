// Runs lowered kernels on the CPU.
#ifndef QGEMM_SIMULATOR_SIMULATOR_H
#define QGEMM_SIMULATOR_SIMULATOR_H

#include "qgemm/Runtime/Launch.h"
#include "qgemm/Utils/StopFlag.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace mlir::qgemm {

class Simulator {
public:
  /// The SM count to size grids for. It is small, so that persistent blocks
  /// take several tiles each even on small problems.
  static constexpr int64_t kSmCount = 4;

  /// Compiles the kernels of a lowered module for the host. Returns null after
  /// reporting an error.
  static std::unique_ptr<Simulator> create(ModuleOp module);

  virtual ~Simulator() = default;

  /// Runs the launches on host memory. Faults of a kernel come back as errors.
  virtual llvm::Error run(const ::qgemm::runtime::Call &call,
                          StopFlag stop) = 0;
};

} // namespace mlir::qgemm

#endif // QGEMM_SIMULATOR_SIMULATOR_H
