// The branches that `packWithBranch` leaves in a K loop.
#ifndef QGEMM_LIB_ATOMS_DECODINGBRANCHES_H
#define QGEMM_LIB_ATOMS_DECODINGBRANCHES_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::qgemm {

bool isDecodingBranch(Operation *op);

/// Whether `op` only computes, although MLIR assumes the worst of intrinsics
/// and of assembly.
bool movesBits(Operation *op);

/// Replaces the branches of a step by one, around two versions of all that lies
/// between them. ptxas neither moves an instruction across a branch nor takes
/// the rare side out of line.
void joinDecodingBranches(scf::ForOp loop);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_DECODINGBRANCHES_H
