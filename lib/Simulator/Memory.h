// Address spaces, and the checks on every access to them.
#ifndef QGEMM_LIB_SIMULATOR_MEMORY_H
#define QGEMM_LIB_SIMULATOR_MEMORY_H

#include "Clock.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Alignment.h"

#include <string>
#include <vector>

namespace mlir::qgemm::sim {

struct Block;
struct Cluster;
struct Thread;

/// Numbered as in LLVM. Addresses outside shared memory are the host's.
enum class Space : uint8_t {
  Generic = 0,
  Global = 1,
  Shared = 3,
  Constant = 4,
  Local = 5,
  SharedCluster = 7,
  Parameter = 101,
};

inline bool isShared(Space space) {
  return space == Space::Shared || space == Space::SharedCluster;
}

/// As on the hardware, a shared address has the block's rank in its top byte,
/// and the first kilobyte is the system's.
constexpr unsigned kSharedRankShift = 24;
constexpr uint32_t kSharedStart = 1024;
/// Added to a shared address to make it generic. No host memory lies there.
constexpr uint64_t kSharedWindow = uint64_t(0x5A) << 56;

/// Host memory that is aligned for any access.
class AlignedBytes {
public:
  static constexpr size_t kAlignment = 128;

  explicit AlignedBytes(size_t size = 0) : storage(size + kAlignment) {}
  char *data() {
    return storage.data() +
           llvm::offsetToAlignedAddr(storage.data(), llvm::Align(kAlignment));
  }
  /// Sets every bit, which is a NaN in every format that has one.
  void poison() { storage.assign(storage.size(), char(-1)); }

private:
  std::vector<char> storage;
};

/// One use of shared memory.
struct Access {
  enum Kind : uint8_t {
    Load,
    MmaRead,
    TensorStore,
    /// A use of an mbarrier other than its initialization.
    BarrierUse,
    Store,
    /// Reads and writes, but is no race with others of its kind.
    Atomic,
    BarrierInit,
    ThreadCopy,
    TensorCopy,
  };

  bool isWrite() const { return kind >= Store; }

  Kind kind;
  /// When it is over.
  Event event;
  /// The thread that started it.
  uint16_t thread;
  /// The span in bytes of the swizzle that a tensor copy or an MMA applies.
  uint8_t swizzle = 0;
};

/// An access that `thread` makes itself, at once.
Access accessNow(const Thread &thread, Access::Kind kind);

/// "a store by block (0, 0, 0), thread (3, 0, 0)".
std::string describe(const Access &access, Cluster &cluster);

/// A block's shared memory, with the latest accesses to each byte.
class SharedMemory {
public:
  void allocate(size_t size);

  /// Fails `thread` unless the range is in bounds and `clock` orders the access
  /// after all that it conflicts with.
  const char *read(Thread &thread, uint32_t offset, uint32_t size,
                   const Access &access, const Clock &clock);
  void write(Thread &thread, uint32_t offset, uint32_t size, const void *source,
             const Access &access, const Clock &clock);
  /// The same for an atomic access, which the caller makes.
  char *change(Thread &thread, uint32_t offset, uint32_t size,
               const Access &access, const Clock &clock);
  /// Lets whole cells be read before they are written. They hold NaNs or huge
  /// numbers, which show in any result that depends on them.
  void fillWithJunk(Thread &thread, uint32_t offset, uint32_t size);

private:
  static constexpr uint32_t kCellBytes = 16;
  struct Record {
    Access access;
    /// The bytes of the cell that it still is the latest access to.
    uint16_t mask;
  };
  using Cell = llvm::SmallVector<Record, 3>;

  void checkBounds(Thread &thread, uint32_t offset, uint32_t size,
                   llvm::StringRef what) const;
  void track(Thread &thread, uint32_t offset, uint32_t size, const char *source,
             const Access &access, const Clock &clock);
  void trackInCell(Thread &thread, uint32_t offset, uint32_t size,
                   const char *source, const Access &access,
                   const Clock &clock);

  std::vector<char> bytes;
  std::vector<Cell> cells;
  llvm::BitVector junkCells;
};

struct SharedAddress {
  Block *block;
  uint32_t offset;
};

/// Finds the block that an aligned address belongs to.
SharedAddress locateShared(Thread &thread, Space space, uint64_t address,
                           uint32_t alignment);

/// Where the byte at `offset` lies under a swizzle of `span` bytes, or 0.
inline uint32_t applySwizzle(uint32_t offset, uint32_t span) {
  return span ? offset ^ (offset >> 3 & (span - 16)) : offset;
}

/// Checks an access outside shared memory.
char *locateGlobal(Thread &thread, Space space, uint64_t address, uint64_t size,
                   uint32_t alignment, bool isWrite);

bool pointsToShared(Space space, uint64_t address);

/// A thread's own accesses to any space.
const char *load(Thread &thread, Space space, uint64_t address, uint32_t size,
                 uint32_t alignment);
void store(Thread &thread, Space space, uint64_t address, uint32_t size,
           uint32_t alignment, const void *source);
char *locateAtomic(Thread &thread, Space space, uint64_t address,
                   uint32_t size);

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_MEMORY_H
