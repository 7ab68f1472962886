// The bytes that a schedule reads, and its shared memory and registers.
#ifndef QGEMM_LIB_SCHEDULING_RESOURCES_H
#define QGEMM_LIB_SCHEDULING_RESOURCES_H

#include "Problem.h"

namespace mlir::qgemm {

constexpr int64_t kRegistersPerSm = 65536;
/// The most neighbouring columns that a tensor map gives one thread by default.
constexpr int64_t kMaxRun = 32;
/// Those of a thread, where no one knows which it holds.
constexpr int64_t kMaxOpaqueSums = 128;
/// The weights that an SM's rings should hold when memory is the limit. Deeper
/// rings are measurably slower.
constexpr int64_t kRingBytes = 100 << 10;

class Resources : public Problem {
public:
  explicit Resources(const Problem &problem) : Problem(problem) {}

  /// What one step reads for each row of a side.
  int64_t countRowBytes(unsigned side, int64_t depth) const;
  /// The reads of a step that threads load from global memory into the weights.
  int64_t countLoadedReads(int64_t depth) const;

  /// Whether the ring holds just the one row that there is.
  bool isShort(const StepRead &read) const;
  int64_t getStageBytes(const Choice &choice) const;
  /// The shared memory that is left beside the table of groups.
  int64_t getSharedRoom() const;
  /// All that a block takes, and what it takes beside the ring and partial
  /// sums.
  int64_t countSharedBytes(const Choice &choice) const;
  int64_t countBytesBesideRing(const Choice &choice) const;
  /// The shared memory through which teams and splits add their sums.
  int64_t countPartialBytes(const Choice &choice) const;
  /// The buffers through which results leave by TMA.
  int64_t countStoreBytes(const Choice &choice) const;
  /// Whether the next kernel could start early, but finds no room beside this
  /// one.
  bool isCrowded(const Choice &choice) const;

  /// Those of one thread.
  int64_t countAccumulators(const Choice &choice) const;
  /// With the partial sums of one step.
  int64_t countSums(const Choice &choice) const;
  int64_t countLoopRegisters(const Choice &choice) const;
  /// The most elements of a tile of the prologue that a thread holds.
  int64_t countPrologueElements(const Choice &choice) const;
  /// The most that the K loop may keep.
  int64_t getLoopRegisterRoom(const Choice &choice) const;

  /// A team that copies for itself fills one slot while it reads another.
  int64_t getLeastStages(const Choice &choice) const {
    return choice.countTeams() * (filler == Filler::Engine ? 1 : 2);
  }
  /// Those of the smallest tile whose weights go through registers.
  int64_t getLeastRows() const {
    return std::max(atom->unit[0], launch.minTile[0]);
  }
  int64_t getLeastDepth() const;
  /// Whether the rows' scales pass through a ring of their own.
  bool batchesScales(const Choice &choice) const;

private:
  int64_t countOperandRegisters(const Choice &choice) const;
  int64_t countCopyRegisters(const Choice &choice) const;
  int64_t countSpareRegisters(const Choice &choice) const;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_RESOURCES_H
