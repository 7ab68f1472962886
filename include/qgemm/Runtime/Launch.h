// One call of a function, with every size and address filled in. The driver
// and the simulator both start from it.
#ifndef QGEMM_RUNTIME_LAUNCH_H
#define QGEMM_RUNTIME_LAUNCH_H

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace qgemm::runtime {

/// A box has this many packed codes in a row, and a tensor a multiple of it.
constexpr int64_t kPackedBoxCodes = 128;

/// The arguments of `cuTensorMapEncodeTiled`, innermost dimension first.
/// Elements out of range read as zero.
struct TensorMap {
  void *base;
  int64_t elementBytes;
  std::vector<int64_t> extents;
  /// In bytes, for every dimension but the first.
  std::vector<int64_t> strides;
  std::vector<int64_t> box;
  /// 0, 32, 64 or 128.
  int64_t swizzleBytes;
  /// What the L2 cache takes from memory at a time: 128 or 256.
  int64_t fetchBytes;
  /// If 4 or 6, the first dimension counts codes of that many bits, and each 16
  /// of them start 16 bytes of a box. Otherwise 0.
  int64_t packedBits;

  /// What so many elements of the first dimension take in global memory.
  int64_t countBytes(int64_t elements) const {
    return packedBits ? elements * packedBits / 8 : elements * elementBytes;
  }
  /// Of the address and the strides.
  int64_t getAlignment() const { return packedBits ? 32 : 16; }
};

using Parameter = std::variant<void *, int32_t, TensorMap>;

struct Launch {
  std::string symbol;
  std::array<int64_t, 3> grid;
  std::array<int64_t, 3> block;
  std::array<int64_t, 3> cluster;
  /// Dynamic shared memory.
  int64_t sharedBytes;
  /// Whether the kernel may start before its predecessor has ended.
  bool dependent;
  std::vector<Parameter> parameters;
};

/// Memory that the launches may touch.
struct Extent {
  std::string name;
  void *base;
  int64_t bytes;
  bool writable;
};

struct Copy {
  void *to;
  void *from;
  int64_t bytes;
};

struct Call {
  std::vector<Extent> buffers;
  /// In order. Launches with an empty grid are left out.
  std::vector<Launch> launches;
  /// They come first: arguments that a result keeps, in memory of its own.
  std::vector<Copy> copies = {};
};

} // namespace qgemm::runtime

#endif // QGEMM_RUNTIME_LAUNCH_H
