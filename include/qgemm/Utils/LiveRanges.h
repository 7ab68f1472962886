// Places areas of on-chip memory so that those that live together do not
// overlap.
#ifndef QGEMM_UTILS_LIVERANGES_H
#define QGEMM_UTILS_LIVERANGES_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseMap.h"

namespace mlir::qgemm {

struct Area {
  /// The op that defines it, and those up to which it lives. Without any, it
  /// lives to the end of the kernel.
  Operation *start;
  SmallVector<Operation *> ends;
  int64_t size, alignment;
  /// Whether it may take the place of an area that has ended.
  bool mayReuse = true;

  int64_t offset = 0;
  /// Whether it does.
  bool reuses = false;
};

/// Gives each area of `kernel`, in order, the lowest offset that is free.
/// Returns the size of them all.
int64_t placeAreas(Operation *kernel, MutableArrayRef<Area> areas);

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_LIVERANGES_H
