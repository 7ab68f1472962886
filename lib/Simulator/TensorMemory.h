// A block's tensor memory, and the checks on every access to it.
#ifndef QGEMM_LIB_SIMULATOR_TENSORMEMORY_H
#define QGEMM_LIB_SIMULATOR_TENSORMEMORY_H

#include "Clock.h"

#include <map>
#include <optional>
#include <vector>

namespace mlir::qgemm::sim {

struct Thread;

/// A warp's loads from tensor memory, or its stores. Those between two waits
/// share an odd epoch. A wait ends it, and a fence::before_thread_sync after
/// that ends the even one that follows.
struct TensorMoves {
  Agent agent = 0;
  uint32_t waits = 0;
};

struct TensorAccess {
  enum Kind : uint8_t { Load, ScaleRead, Store, Accumulation, Copy };

  bool isWrite() const { return kind >= Store; }
  /// Whether one thread starts it, and a commit tells its end.
  bool isByMma() const { return kind != Load && kind != Store; }

  Kind kind;
  /// When it is over.
  Event event;
  /// The thread that started it.
  uint16_t thread;
  uint32_t firstColumn, columnCount;
};

class TensorMemory {
public:
  static constexpr uint32_t kColumns = 512, kLanes = 128;
  /// The lanes that one warp can reach.
  static constexpr uint32_t kGroupLanes = 32, kGroups = kLanes / kGroupLanes;
  /// An address is a lane and a column.
  static constexpr unsigned kLaneShift = 16;

  /// Returns the first column, or nothing while there is no room.
  std::optional<uint32_t> allocate(Thread &thread, uint32_t columnCount);
  void deallocate(Thread &thread, uint32_t address, uint32_t columnCount);
  /// Fails the thread, which frees the peer block's columns with its own,
  /// unless it knows that all accesses are over.
  void verifyIdle(Thread &thread) const;
  void forbidAllocation() { mayAllocate = false; }
  /// Fails the thread, which is the block's last, if anything is allocated.
  void verifyFreed(Thread &thread) const;

  /// Fails the thread unless the access is ordered after all that it conflicts
  /// with in this group of lanes. Returns the word of its first lane and
  /// column; lanes are `kColumns` words apart.
  uint32_t *track(Thread &thread, uint32_t group, const TensorAccess &access,
                  bool needsOldWords);

private:
  /// The latest write to one column of a group, if any, and the reads since.
  using Cell = llvm::SmallVector<TensorAccess, 2>;

  std::vector<uint32_t> words;
  std::vector<Cell> cells;
  /// The number of columns, by the first.
  std::map<uint32_t, uint32_t> allocations;
  uint32_t latestCount = kColumns;
  bool mayAllocate = true;
};

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_TENSORMEMORY_H
