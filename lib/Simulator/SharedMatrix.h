// An MMA operand that lies in shared memory.
#ifndef QGEMM_LIB_SIMULATOR_SHAREDMATRIX_H
#define QGEMM_LIB_SIMULATOR_SHAREDMATRIX_H

#include "Machine.h"

namespace mlir::qgemm::sim {

struct SharedMatrix {
  /// Takes the fields that the descriptors of wgmma and tcgen05 have in common.
  /// An address has 14 bits there, and so no rank.
  explicit SharedMatrix(uint64_t descriptor);

  /// Gathers `count` rows of `kMmaRowBytes` bytes into their places in `rows`,
  /// for an MMA that is over at `end`.
  void readRows(Thread &thread, Block &block, size_t first, size_t count,
                Event end, const Clock &clock, char *rows) const;

  /// The same for 16-bit elements that have K first, with a swizzle.
  void readTransposed(Thread &thread, size_t first, size_t count, Event end,
                      const Clock &clock, char *rows) const;

  /// All in bytes.
  uint32_t start, leading, stride;
  uint8_t swizzle;
};

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_SHAREDMATRIX_H
