// Keeps ptxas from spilling or miscompiling the loops around wgmma.
#ifndef QGEMM_LIB_ATOMS_WGMMAGUARDS_H
#define QGEMM_LIB_ATOMS_WGMMAGUARDS_H

#include "mlir/IR/Operation.h"

namespace mlir::qgemm {

/// Runs on distributed code, before the MMAs are lowered.
void guardWgmmaLoops(Operation *kernel);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_WGMMAGUARDS_H
