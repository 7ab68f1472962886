// The ways to deal tiles out to blocks.
#ifndef QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H
#define QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H

#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Dialect/Interfaces.h"

namespace mlir::qgemm {

void registerDistributions(DialectRegistry &registry);

} // namespace mlir::qgemm

#define GET_ATTRDEF_CLASSES
#include "qgemm/Distributions/Distributions.h.inc"

#endif // QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H
