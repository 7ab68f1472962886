#include "TensorMemory.h"

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace mlir::qgemm::sim {

static StringRef getName(TensorAccess::Kind kind) {
  static constexpr StringLiteral kNames[] = {
      "a tcgen05.ld", "an MMA", "a tcgen05.st", "an MMA", "a tcgen05.cp"};
  return kNames[kind];
}

static std::string describeCell(uint32_t group, uint32_t column) {
  uint32_t lane = group * TensorMemory::kGroupLanes;
  return ("column " + Twine(column) + " of tensor memory in lanes " +
          Twine(lane) + " to " + Twine(lane + TensorMemory::kGroupLanes - 1))
      .str();
}

/// What the kernel lacks for the warp to start an asynchronous access after
/// `earlier`, if anything.
static StringRef findMissingStep(const Warp &warp, const Clock &fenced,
                                 const TensorAccess &earlier) {
  Event event = earlier.event;
  if (!warp.clock.covers(event))
    return "wait";
  if (event.agent == warp.tensorLoads.agent ||
      event.agent == warp.tensorStores.agent)
    return {};
  // The commit of an MMA is such a fence.
  if (!earlier.isByMma())
    ++event.epoch;
  if (!warp.clock.covers(event))
    return "tcgen05.fence::before_thread_sync";
  return fenced.covers(event) ? "" : "tcgen05.fence::after_thread_sync";
}

/// A thread's MMAs run in order if they have the same accumulator and shape,
/// and after its earlier copies.
static bool arePipelined(const TensorAccess &earlier,
                         const TensorAccess &access) {
  if (earlier.kind == TensorAccess::Copy)
    return access.thread == earlier.thread && access.isByMma() &&
           access.kind != TensorAccess::Copy;
  return earlier.kind == TensorAccess::Accumulation &&
         access.kind == earlier.kind && access.thread == earlier.thread &&
         access.firstColumn == earlier.firstColumn &&
         access.columnCount == earlier.columnCount;
}

[[noreturn]] static void failOnHazard(Thread &thread, StringRef missing,
                                      const Twine &action,
                                      const TensorAccess &earlier) {
  thread.fail("missing " + missing + ": " + action + ", which " +
              getName(earlier.kind) + " by " +
              thread.cluster->getThread(earlier.thread).describe() +
              " may still be " + (earlier.isWrite() ? "writing" : "reading"));
}

std::optional<uint32_t> TensorMemory::allocate(Thread &thread,
                                               uint32_t columnCount) {
  if (columnCount < 32 || columnCount > kColumns || !isPowerOf2_32(columnCount))
    thread.fail("expected a power of two from 32 to 512 columns, but got " +
                Twine(columnCount));
  if (!mayAllocate)
    thread.fail("allocates tensor memory after the block has relinquished its "
                "permit");
  if (columnCount > latestCount)
    thread.fail("expected at most the " + Twine(latestCount) +
                " columns of the block's previous allocation, but got " +
                Twine(columnCount));
  words.resize(size_t(kLanes) * kColumns);
  cells.resize(size_t(kGroups) * kColumns);

  // From the top, so that a kernel that counts on address 0 fails.
  for (uint32_t end = kColumns; end; end -= columnCount) {
    uint32_t first = end - columnCount;
    if (none_of(allocations, [&](const auto &other) {
          return other.first < end && first < other.first + other.second;
        })) {
      allocations[first] = latestCount = columnCount;
      return first;
    }
  }
  return std::nullopt;
}

void TensorMemory::deallocate(Thread &thread, uint32_t address,
                              uint32_t columnCount) {
  auto found = allocations.find(address);
  if (found == allocations.end() || found->second != columnCount)
    thread.fail("expected the address and size of an allocation of tensor "
                "memory, but got " +
                Twine(columnCount) + " columns at " + toHex(address));
  allocations.erase(found);
  // This instruction is synchronous, so it needs no fence.
  for (uint32_t group = 0; group < kGroups; ++group)
    for (uint32_t column = address; column < address + columnCount; ++column)
      for (const TensorAccess &earlier :
           std::exchange(cells[group * kColumns + column], {}))
        if (!thread.warp->clock.covers(earlier.event))
          failOnHazard(thread, "wait",
                       "a tcgen05.dealloc frees " + describeCell(group, column),
                       earlier);
}

void TensorMemory::verifyIdle(Thread &thread) const {
  for (auto [number, cell] : enumerate(cells))
    for (const TensorAccess &earlier : cell)
      if (!thread.warp->clock.covers(earlier.event))
        failOnHazard(thread, "wait",
                     "a tcgen05.dealloc frees the peer block's " +
                         describeCell(number / kColumns, number % kColumns),
                     earlier);
}

void TensorMemory::verifyFreed(Thread &thread) const {
  if (!allocations.empty())
    thread.fail("missing tcgen05.dealloc: the block exits with " +
                Twine(allocations.begin()->second) +
                " columns of tensor memory at " +
                toHex(allocations.begin()->first));
}

uint32_t *TensorMemory::track(Thread &thread, uint32_t group,
                              const TensorAccess &access, bool needsOldWords) {
  uint32_t first = access.firstColumn, end = first + access.columnCount;
  if (none_of(allocations, [&](const auto &each) {
        return each.first <= first && end <= each.first + each.second;
      }))
    thread.fail("out of bounds: " + getName(access.kind) + " uses columns " +
                Twine(first) + " to " + Twine(end - 1) +
                " of tensor memory, which no allocation holds");

  // All lanes take part in a load or a store, so each needs its own fence.
  Clock fenced = thread.tensorFenceClock;
  if (!access.isByMma())
    for (const Thread &lane : thread.warp->lanes)
      fenced.intersect(lane.tensorFenceClock);

  for (uint32_t column = first; column < end; ++column) {
    Cell &cell = cells[group * kColumns + column];
    if (needsOldWords && cell.empty())
      thread.fail(getName(access.kind) + " reads unwritten " +
                  describeCell(group, column));
    for (const TensorAccess &earlier : cell) {
      if ((!earlier.isWrite() && !access.isWrite()) ||
          arePipelined(earlier, access))
        continue;
      if (StringRef missing = findMissingStep(*thread.warp, fenced, earlier);
          !missing.empty())
        failOnHazard(thread, missing,
                     getName(access.kind) +
                         (access.isWrite() ? " writes " : " reads ") +
                         describeCell(group, column),
                     earlier);
    }
    erase_if(cell, [&](const TensorAccess &earlier) {
      return access.isWrite() ||
             (!earlier.isWrite() && earlier.event.agent == access.event.agent);
    });
    cell.push_back(access);
  }
  return &words[group * kGroupLanes * kColumns + first];
}

} // namespace mlir::qgemm::sim
