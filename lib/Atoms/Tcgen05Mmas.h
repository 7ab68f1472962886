// Lowers a kernel's MMAs into tensor memory, and all ops on that memory.
#ifndef QGEMM_LIB_ATOMS_TCGEN05MMAS_H
#define QGEMM_LIB_ATOMS_TCGEN05MMAS_H

#include "mlir/IR/Operation.h"

namespace mlir::qgemm {

/// The bytes of K in one instruction.
constexpr int64_t kTcgen05DepthBytes = 32;

LogicalResult lowerTcgen05Mmas(Operation *kernel);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_TCGEN05MMAS_H
