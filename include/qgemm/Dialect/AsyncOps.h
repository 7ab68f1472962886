// Ops that say who works, and when.
#ifndef QGEMM_DIALECT_ASYNCOPS_H
#define QGEMM_DIALECT_ASYNCOPS_H

#include "qgemm/Dialect/TileOps.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/AsyncOps.h.inc"

namespace mlir::qgemm {

/// A ring of scales has this many slots, each for this many steps along K.
constexpr int64_t kScaleSlots = 2;
constexpr int64_t kScaleSteps = 8;

/// The warps that decode weights into shared memory, and the registers that
/// they leave to each thread of eight others.
constexpr int64_t kDecodingWarps = 4, kRegistersBesideDecoding = 184;

/// That of the `qgemm.ring.create` that defines `ring`.
Filler getFiller(Value ring);

/// On an op, until `qgemm-slice-roles`: the number of the role that is to run
/// it.
constexpr StringLiteral kRoleAttr = "qgemm.role";

/// The warps that run some code of a kernel together.
struct WarpRole {
  static constexpr size_t kMaxRoles = 6;

  /// Outside a `qgemm.roles`, it is the first role.
  static WarpRole of(Region *region);
  static WarpRole of(Operation *op) { return of(op->getParentRegion()); }

  unsigned number = 0;
  int64_t firstWarp = 0, warps = 1, teams = 1;
};

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_ASYNCOPS_H
