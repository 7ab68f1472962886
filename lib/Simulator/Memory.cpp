#include "Memory.h"

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"

#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

Access accessNow(const Thread &thread, Access::Kind kind) {
  return {kind, thread.warp->now(), thread.id};
}

static const char *getName(Access::Kind kind) {
  switch (kind) {
  case Access::Load:
    return "a load";
  case Access::MmaRead:
    return "an MMA";
  case Access::TensorStore:
    return "a tensor store";
  case Access::BarrierUse:
    return "an mbarrier operation";
  case Access::Store:
    return "a store";
  case Access::Atomic:
    return "an atomic operation";
  case Access::BarrierInit:
    return "an mbarrier.init";
  case Access::ThreadCopy:
    return "a cp.async";
  case Access::TensorCopy:
    return "a tensor copy";
  }
  llvm_unreachable("unknown kind of access");
}

std::string describe(const Access &access, Cluster &cluster) {
  return std::string(getName(access.kind)) + " by " +
         cluster.getThread(access.thread).describe();
}

/// Whether `access` is sure to come after `earlier`. Lanes share a clock, so
/// two of them are ordered only if their warp has begun a new epoch between.
static bool isOrdered(const Access &earlier, const Access &access,
                      const Clock &clock) {
  if (earlier.event.agent == access.event.agent &&
      earlier.event.epoch == access.event.epoch &&
      earlier.thread != access.thread)
    return false;
  return clock.covers(earlier.event);
}

[[noreturn]] static void failOnHazard(Thread &thread, uint32_t offset,
                                      const Access &earlier,
                                      const Access &access) {
  bool isAsynchronous =
      earlier.kind == Access::MmaRead || earlier.kind == Access::TensorStore ||
      earlier.kind == Access::ThreadCopy || earlier.kind == Access::TensorCopy;
  thread.fail(Twine(isAsynchronous ? "missing wait: " : "data race: ") +
              getName(access.kind) + (access.isWrite() ? " writes" : " reads") +
              " shared address " + toHex(offset) + ", which " +
              describe(earlier, *thread.cluster) + " may still be " +
              (earlier.isWrite() ? "writing" : "reading"));
}

static void checkAsyncRead(Thread &thread, uint32_t offset, const Access &write,
                           const Access &read, const Clock &clock) {
  if (write.kind != Access::TensorCopy &&
      !clock.coversWithProxyFence(write.event))
    thread.fail(Twine("missing fence.proxy.async: ") + getName(read.kind) +
                " reads shared address " + toHex(offset) + " after " +
                describe(write, *thread.cluster));
  // An unswizzled copy may carry data that was swizzled beforehand.
  if (write.swizzle && write.swizzle != read.swizzle)
    thread.fail(Twine("wrong swizzle: ") + getName(read.kind) +
                " reads shared address " + toHex(offset) + " with swizzle " +
                Twine(unsigned(read.swizzle)) + ", but " +
                describe(write, *thread.cluster) + " wrote it with swizzle " +
                Twine(unsigned(write.swizzle)));
}

/// An arrival does not wait for earlier loads as far as the copy engine can
/// tell, and only the reader's own fence does.
static void checkCopyAfterLoad(Thread &thread, uint32_t offset,
                               const Access &load, const Clock &clock) {
  if (!clock.coversWithOwnProxyFence(load.event))
    thread.fail(
        "missing fence.proxy.async: a tensor copy overwrites shared address " +
        toHex(offset) + " after " + describe(load, *thread.cluster) +
        ", whose warp has run no such fence since");
}

void SharedMemory::allocate(size_t size) {
  bytes.resize(size);
  cells.resize(divideCeil(size, kCellBytes));
  junkCells.resize(cells.size());
}

void SharedMemory::checkBounds(Thread &thread, uint32_t offset, uint32_t size,
                               StringRef what) const {
  uint64_t end = uint64_t(offset) + size;
  if (offset < kSharedStart || end > kSharedStart + bytes.size())
    thread.fail("out of bounds: " + what + " of " + Twine(size) +
                " bytes at shared address " + toHex(offset) +
                ", but the block has " + Twine(bytes.size()) + " bytes from " +
                toHex(kSharedStart));
}

void SharedMemory::fillWithJunk(Thread &thread, uint32_t offset,
                                uint32_t size) {
  checkBounds(thread, offset, size, "junk");
  uint32_t first = offset - kSharedStart;
  std::memset(bytes.data() + first, 0x7F, size);
  junkCells.set(first / kCellBytes, (first + size) / kCellBytes);
}

void SharedMemory::trackInCell(Thread &thread, uint32_t offset, uint32_t size,
                               const char *source, const Access &access,
                               const Clock &clock) {
  size_t number = (offset - kSharedStart) / kCellBytes;
  Cell &cell = cells[number];
  uint32_t mask = ((1U << size) - 1) << offset % kCellBytes;
  auto getOffset = [&](uint32_t bytesOfCell) {
    return offset / kCellBytes * kCellBytes + countr_zero(bytesOfCell);
  };
  // Threads that hold copies of a value may all store it.
  auto repeatsStore = [&](const Access &earlier) {
    return earlier.kind == Access::Store && access.kind == Access::Store &&
           !std::memcmp(&bytes[offset - kSharedStart], source, size);
  };

  bool usesBarrier = access.kind == Access::BarrierUse;
  bool isAtomic = access.kind == Access::Atomic;
  uint32_t written = junkCells[number] && !usesBarrier ? mask : 0;
  Record *vacant = nullptr;
  for (Record &record : cell) {
    const Access &earlier = record.access;
    if (uint32_t overlap = record.mask & mask) {
      bool areAtomic = isAtomic && earlier.kind == Access::Atomic;
      if ((earlier.isWrite() || access.isWrite()) && !areAtomic &&
          !isOrdered(earlier, access, clock) && !repeatsStore(earlier))
        failOnHazard(thread, getOffset(overlap), earlier, access);
      if (earlier.isWrite() &&
          usesBarrier == (earlier.kind == Access::BarrierInit))
        written |= overlap;
      if (earlier.isWrite() && (access.kind == Access::MmaRead ||
                                access.kind == Access::TensorStore))
        checkAsyncRead(thread, getOffset(overlap), earlier, access, clock);
      if (earlier.kind == Access::Load && access.kind == Access::TensorCopy)
        checkCopyAfterLoad(thread, getOffset(overlap), earlier, clock);
      // Later atomics need not follow this one, so it hides only its like.
      if (isAtomic
              ? areAtomic && isOrdered(earlier, access, clock)
              : access.isWrite() || (!earlier.isWrite() &&
                                     earlier.event.agent == access.event.agent))
        record.mask &= ~mask;
    }
    if (!record.mask)
      vacant = &record;
  }

  if ((isAtomic || !access.isWrite()) && written != mask)
    thread.fail(Twine(getName(access.kind)) +
                (usesBarrier
                     ? " finds no initialized mbarrier at shared address "
                     : " reads unwritten shared memory at address ") +
                toHex(getOffset(mask & ~written)));
  if (usesBarrier)
    return;
  Record record = {access, uint16_t(mask)};
  if (vacant)
    *vacant = record;
  else
    cell.push_back(record);
}

void SharedMemory::track(Thread &thread, uint32_t offset, uint32_t size,
                         const char *source, const Access &access,
                         const Clock &clock) {
  checkBounds(thread, offset, size, getName(access.kind));
  for (uint32_t done = 0; done < size;) {
    uint32_t part =
        std::min(size - done, kCellBytes - (offset + done) % kCellBytes);
    trackInCell(thread, offset + done, part, source ? source + done : nullptr,
                access, clock);
    done += part;
  }
}

const char *SharedMemory::read(Thread &thread, uint32_t offset, uint32_t size,
                               const Access &access, const Clock &clock) {
  track(thread, offset, size, nullptr, access, clock);
  return bytes.data() + (offset - kSharedStart);
}

void SharedMemory::write(Thread &thread, uint32_t offset, uint32_t size,
                         const void *source, const Access &access,
                         const Clock &clock) {
  track(thread, offset, size, static_cast<const char *>(source), access, clock);
  std::memmove(bytes.data() + (offset - kSharedStart), source, size);
}

char *SharedMemory::change(Thread &thread, uint32_t offset, uint32_t size,
                           const Access &access, const Clock &clock) {
  track(thread, offset, size, nullptr, access, clock);
  return bytes.data() + (offset - kSharedStart);
}

static bool isInSharedWindow(uint64_t address) {
  return address >> 32 == kSharedWindow >> 32;
}

SharedAddress locateShared(Thread &thread, Space space, uint64_t address,
                           uint32_t alignment) {
  if (!isShared(space) && !isInSharedWindow(address))
    thread.fail("expected an address in shared memory, but got " +
                toHex(address));
  uint32_t rank = uint32_t(address) >> kSharedRankShift;
  uint32_t offset = address & maskTrailingOnes<uint32_t>(kSharedRankShift);
  std::vector<Block> &blocks = thread.cluster->blocks;
  if (space == Space::Shared ? rank != thread.block->rank
                             : rank >= blocks.size())
    thread.fail("out of bounds: shared address " + toHex(uint32_t(address)) +
                " is outside the " +
                (space == Space::Shared ? "block" : "cluster"));
  if (offset % alignment)
    thread.fail("misaligned: shared address " + toHex(offset) +
                " is not a multiple of " + Twine(alignment));
  return {&blocks[rank], offset};
}

static int64_t getOffsetIn(const Extent &extent, uint64_t address) {
  return int64_t(address - reinterpret_cast<uint64_t>(extent.base));
}

/// Names an address by the extent that is nearest to it.
static std::string describeAddress(ArrayRef<Extent> memory, uint64_t address) {
  auto getDistance = [&](const Extent &extent) -> uint64_t {
    int64_t offset = getOffsetIn(extent, address);
    return offset < 0 ? -uint64_t(offset)
                      : std::max<int64_t>(offset - extent.bytes, 0);
  };
  const Extent *nearest =
      llvm::min_element(memory, [&](const Extent &a, const Extent &b) {
        return getDistance(a) < getDistance(b);
      });
  // A heap may lie low enough for a null pointer to seem near it.
  if (nearest == memory.end() || getDistance(*nearest) >> 36 ||
      getDistance(*nearest) > address)
    return "address " + toHex(address);
  return ("offset " + Twine(getOffsetIn(*nearest, address)) + " of " +
          nearest->name + ", which has " + Twine(nearest->bytes) + " bytes")
      .str();
}

char *locateGlobal(Thread &thread, Space space, uint64_t address, uint64_t size,
                   uint32_t alignment, bool isWrite) {
  const Grid &grid = thread.cluster->grid;
  auto fail = [&](const Twine &problem) {
    thread.fail(problem + ": " + (isWrite ? "a write" : "a read") + " of " +
                Twine(size) + " bytes at " +
                describeAddress(grid.memory, address));
  };
  auto isInside = [&](const void *base, uint64_t bytes) {
    uint64_t offset = address - reinterpret_cast<uint64_t>(base);
    return offset <= bytes && size <= bytes - offset;
  };
  if (address & (alignment - 1))
    fail("misaligned, expected a multiple of " + Twine(alignment));

  if (space != Space::Global && isInside(thread.local, grid.kernel.localBytes))
    return thread.local + (address - reinterpret_cast<uint64_t>(thread.local));
  if (space == Space::Local)
    fail("out of bounds of local memory");
  auto extent = find_if(grid.memory, [&](const Extent &candidate) {
    return isInside(candidate.base, candidate.bytes);
  });
  if (extent == grid.memory.end())
    fail("out of bounds");
  if (isWrite && !extent->writable)
    fail("read-only memory");
  if (size_t(extent - grid.memory.begin()) < grid.bufferCount &&
      !thread.warp->clock.covers(kPredecessorEnd))
    fail("missing griddepcontrol.wait in a dependent launch");
  return static_cast<char *>(extent->base) + getOffsetIn(*extent, address);
}

bool pointsToShared(Space space, uint64_t address) {
  return isShared(space) ||
         (space == Space::Generic && isInSharedWindow(address));
}

const char *load(Thread &thread, Space space, uint64_t address, uint32_t size,
                 uint32_t alignment) {
  if (!pointsToShared(space, address))
    return locateGlobal(thread, space, address, size, alignment, false);
  auto [block, offset] = locateShared(thread, space, address, alignment);
  Access access = accessNow(thread, Access::Load);
  if (block != thread.block)
    block->addVisitor(thread, access, offset);
  return block->shared.read(thread, offset, size, access, thread.warp->clock);
}

void store(Thread &thread, Space space, uint64_t address, uint32_t size,
           uint32_t alignment, const void *source) {
  if (!pointsToShared(space, address)) {
    std::memmove(locateGlobal(thread, space, address, size, alignment, true),
                 source, size);
    return;
  }
  auto [block, offset] = locateShared(thread, space, address, alignment);
  Access access = accessNow(thread, Access::Store);
  if (block != thread.block)
    block->addVisitor(thread, access, offset);
  block->shared.write(thread, offset, size, source, access, thread.warp->clock);
}

char *locateAtomic(Thread &thread, Space space, uint64_t address,
                   uint32_t size) {
  if (!pointsToShared(space, address))
    return locateGlobal(thread, space, address, size, size, true);
  auto [block, offset] = locateShared(thread, space, address, size);
  Access access = accessNow(thread, Access::Atomic);
  if (block != thread.block)
    block->addVisitor(thread, access, offset);
  return block->shared.change(thread, offset, size, access, thread.warp->clock);
}

} // namespace mlir::qgemm::sim
