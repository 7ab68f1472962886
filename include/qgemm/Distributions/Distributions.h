// The ways to deal tiles out to blocks.
#ifndef QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H
#define QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H

#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Dialect/Interfaces.h"

namespace mlir::qgemm {

void registerDistributions(DialectRegistry &registry);

/// The operand that the blocks of a cluster have in common, if there are
/// several. Without a band, neighbouring tiles have the same rows.
inline std::optional<unsigned> getMulticastSide(const Dealing &dealing) {
  return dealing.multicast > 1 ? std::optional(dealing.band > 1 ? 1U : 0U)
                               : std::nullopt;
}

/// What stream-K must save a block to cut tiles of so many steps. The sharers
/// have to meet, and blocks at different steps share less in the L2 cache.
inline int64_t getLeastSavedSteps(int64_t steps) {
  return std::max<int64_t>(8, steps / 4);
}

} // namespace mlir::qgemm

#define GET_ATTRDEF_CLASSES
#include "qgemm/Distributions/Distributions.h.inc"

#endif // QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_H
