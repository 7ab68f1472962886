// Lowers `qgemm.roles` to branches on the number of the warp.
#ifndef QGEMM_LIB_CONVERSION_ASYNCTONVVM_ROLES_H
#define QGEMM_LIB_CONVERSION_ASYNCTONVVM_ROLES_H

#include "qgemm/Dialect/AsyncOps.h"

namespace mlir::qgemm {

void lowerRoles(RolesOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_ASYNCTONVVM_ROLES_H
