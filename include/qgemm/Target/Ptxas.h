// Assembles PTX with NVIDIA's ptxas.
#ifndef QGEMM_TARGET_PTXAS_H
#define QGEMM_TARGET_PTXAS_H

#include "mlir/IR/Location.h"

#include <string>

namespace mlir::qgemm {

/// The ptxas that QGEMM_PTXAS names, or else the one on the PATH or in
/// CUDA_HOME. Empty if the driver is to assemble.
std::string findPtxas();

/// The cubin of `ptx`, or an empty string if the driver is to assemble it.
/// Unless a cubin `isRequired`, only a ptxas that QGEMM_PTXAS names must work:
/// one that was merely found may be too old or too new, which is a warning.
FailureOr<std::string> assemble(StringRef ptx, StringRef chip, Location loc,
                                bool isRequired = false);

} // namespace mlir::qgemm

#endif // QGEMM_TARGET_PTXAS_H
