// A matmul with a short K, such as a low-rank branch, can run in the launch of
// another whose result it meets: its leader.
#ifndef QGEMM_LIB_SCHEDULING_FOLLOWERS_H
#define QGEMM_LIB_SCHEDULING_FOLLOWERS_H

#include "Placement.h"

namespace mlir::qgemm {

/// For each of a function's matmuls, the number of its leader, if it has one.
SmallVector<std::optional<size_t>> findLeaders(ArrayRef<MatmulOp> ops);

/// Fails unless the leader's atom can run `op` with one sum.
std::optional<Placement> placeFollower(MatmulOp op, Atom leader,
                                       const Chip &chip);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_FOLLOWERS_H
