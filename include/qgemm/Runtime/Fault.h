// What kernels store in a module's status word.
#ifndef QGEMM_RUNTIME_FAULT_H
#define QGEMM_RUNTIME_FAULT_H

#include <cstdint>

struct QGemmError;

namespace qgemm::runtime {

enum class Fault : uint8_t {
  None = 0,
  /// A group's offset or count is out of range.
  GroupExtent = 1,
  /// An index names no group.
  GroupIndex = 2,
  /// An index of a `take` or a `scatter` is out of range.
  RowIndex = 3,
  /// An offset that is data puts a slice outside its tensor.
  SliceOffset = 4,
};

/// The error that a status word stands for, or null.
QGemmError *describeFault(int32_t status);

} // namespace qgemm::runtime

#endif // QGEMM_RUNTIME_FAULT_H
