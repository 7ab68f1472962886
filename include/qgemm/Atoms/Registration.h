// Adds the atoms to the dialect.
#ifndef QGEMM_ATOMS_REGISTRATION_H
#define QGEMM_ATOMS_REGISTRATION_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::qgemm {

void registerAtoms(DialectRegistry &registry);

} // namespace mlir::qgemm

#endif // QGEMM_ATOMS_REGISTRATION_H
