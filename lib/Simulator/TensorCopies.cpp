// Tensor maps, and the copies of their boxes to and from shared memory.
#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

static constexpr size_t kLargestRank = 5;
static constexpr int64_t kLargestBoxExtent = 256;
static constexpr int64_t kLargestElementBytes = 8;
static constexpr int64_t kChunkBytes = 16;

using ::qgemm::runtime::kPackedBoxCodes;
using Coordinates = std::array<int64_t, kLargestRank>;

Error verifyTensorMap(const TensorMap &map) {
  auto refuse = [](const Twine &expected, int64_t found) {
    return createStringError("expected " + expected + ", but got " +
                             Twine(found));
  };
  auto rank = int64_t(map.extents.size());
  if (rank < 1 || rank > int64_t(kLargestRank))
    return refuse("a rank from 1 to 5", rank);
  if (int64_t(map.box.size()) != rank)
    return refuse(Twine(rank) + " box extents", int64_t(map.box.size()));
  if (int64_t(map.strides.size()) != rank - 1)
    return refuse(Twine(rank - 1) + " strides", int64_t(map.strides.size()));
  if (!is_contained({1, 2, 4, 8}, map.elementBytes))
    return refuse("elements of 1, 2, 4 or 8 bytes", map.elementBytes);
  if (!is_contained({0, 32, 64, 128}, map.swizzleBytes))
    return refuse("a swizzle of 0, 32, 64 or 128 bytes", map.swizzleBytes);
  if (map.packedBits && map.box[0] * map.elementBytes != kPackedBoxCodes)
    return refuse("box rows of 128 packed codes", map.box[0]);
  if (map.packedBits && map.extents[0] % kPackedBoxCodes)
    return refuse("rows of a multiple of 128 packed codes", map.extents[0]);
  // The runtime passes such a map as zeros, and copying from it is the fault.
  if (is_contained(map.extents, 0))
    return Error::success();
  int64_t alignment = map.getAlignment();
  if (int64_t excess = reinterpret_cast<intptr_t>(map.base) % alignment)
    return refuse("an address that is 0 modulo " + Twine(alignment), excess);
  for (int64_t extent : map.extents)
    if (extent < 1 || extent > int64_t(1) << 32)
      return refuse("extents from 1 to 2^32", extent);
  for (int64_t stride : map.strides)
    if (stride < 0 || stride >= int64_t(1) << 40 || stride % alignment)
      return refuse("strides that are multiples of " + Twine(alignment) +
                        " below 2^40",
                    stride);
  for (int64_t extent : map.box)
    if (extent < 1 || extent > kLargestBoxExtent)
      return refuse("box extents from 1 to 256", extent);
  int64_t rowBytes = map.box[0] * map.elementBytes;
  if (rowBytes % kChunkBytes)
    return refuse("box rows of a multiple of 16 bytes", rowBytes);
  if (map.swizzleBytes && rowBytes > map.swizzleBytes)
    return refuse("box rows of at most the swizzle's " +
                      Twine(map.swizzleBytes) + " bytes",
                  rowBytes);
  return Error::success();
}

namespace {
/// The bytes of a box's row that lie inside the tensor.
struct RowPart {
  char *memory = nullptr;
  int64_t first = 0, bytes = 0;
};

/// How a box lies in shared memory.
struct BoxShape {
  explicit BoxShape(const TensorMap &map)
      : rowBytes(map.box[0] * map.elementBytes),
        rows(product_of(drop_begin(map.box))), swizzle(map.swizzleBytes) {}

  uint32_t locate(uint32_t start, int64_t row, int64_t byte) const {
    // A row that is shorter than the swizzle's span still takes all of it.
    return applySwizzle(start + row * std::max(rowBytes, swizzle) + byte,
                        swizzle);
  }

  int64_t rowBytes, rows, swizzle;
};
} // namespace

/// Finds row `index` of the box at `origin`.
static RowPart locateRow(Thread &thread, const TensorMap &map,
                         const Coordinates &origin, int64_t index,
                         bool isWrite) {
  auto address = reinterpret_cast<uint64_t>(map.base);
  for (size_t dim = 1; dim < map.box.size(); ++dim) {
    int64_t coordinate = origin[dim] + index % map.box[dim];
    if (coordinate < 0 || coordinate >= map.extents[dim])
      return {};
    address += uint64_t(coordinate) * map.strides[dim - 1];
    index /= map.box[dim];
  }
  int64_t first = std::max<int64_t>(origin[0], 0);
  int64_t end = std::min(origin[0] + map.box[0], map.extents[0]);
  if (first >= end)
    return {};
  int64_t bytes = map.countBytes(end - first);
  return {locateGlobal(thread, Space::Global, address + map.countBytes(first),
                       bytes, 1, isWrite),
          map.countBytes(first - origin[0]), bytes};
}

/// Copies at once. Whoever uses the data must still wait for the barrier.
static void copyBox(Thread &thread, const TensorMap &map,
                    const Coordinates &origin, Block &block, uint32_t offset,
                    uint32_t barrierOffset) {
  MBarrier &barrier = findMBarrier(thread, {&block, barrierOffset});
  Access access = {Access::TensorCopy,
                   {barrier.agent, barrier.phase + 1},
                   thread.id,
                   uint8_t(map.swizzleBytes)};
  block.addVisitor(thread, access, offset);

  BoxShape box(map);
  char row[kLargestBoxExtent * kLargestElementBytes];
  // What follows 16 packed codes is unspecified, and so not zero here.
  char chunk[kChunkBytes];
  std::memset(chunk, -1, kChunkBytes);
  int64_t filled = map.countBytes(kChunkBytes / map.elementBytes);
  for (int64_t index = 0; index < box.rows; ++index) {
    RowPart part = locateRow(thread, map, origin, index, /*isWrite=*/false);
    std::memset(row, 0, box.rowBytes);
    std::copy_n(part.memory, part.bytes, row + part.first);
    for (int64_t number = 0; number < box.rowBytes / kChunkBytes; ++number) {
      std::copy_n(row + number * filled, filled, chunk);
      block.shared.write(thread,
                         box.locate(offset, index, number * kChunkBytes),
                         kChunkBytes, chunk, access, thread.warp->clock);
    }
  }
  // The barrier does not count the padding.
  completeBytes(thread, barrier, box.rows * map.countBytes(map.box[0]));
}

/// Stores at once. The box still counts as being read until the thread waits.
static void storeBox(Thread &thread, const TensorMap &map,
                     const Coordinates &origin, uint32_t offset) {
  if (map.packedBits)
    thread.fail("the simulator models no stores of packed codes");
  if (int64_t least = *min_element(origin); least < 0)
    thread.fail("expected a store at coordinates of 0 or more, but got " +
                Twine(least));
  if (!thread.storeAgent)
    thread.storeAgent = thread.cluster->addAgent();
  Access access = {Access::TensorStore,
                   {thread.storeAgent, thread.storeGroups.open()},
                   thread.id,
                   uint8_t(map.swizzleBytes)};
  thread.block->addVisitor(thread, access, offset);

  BoxShape box(map);
  for (int64_t index = 0; index < box.rows; ++index) {
    RowPart part = locateRow(thread, map, origin, index, /*isWrite=*/true);
    for (int64_t byte = 0; byte < part.bytes; byte += kChunkBytes) {
      int64_t size = std::min(kChunkBytes, part.bytes - byte);
      std::memcpy(part.memory + byte,
                  thread.block->shared.read(thread,
                                            box.locate(offset, index, byte),
                                            size, access, thread.warp->clock),
                  size);
    }
  }
}

static const TensorMap &findTensorMap(Thread &thread, uint64_t address,
                                      size_t rank) {
  const auto &maps = thread.cluster->grid.tensorMaps;
  auto found = maps.find(address);
  if (found == maps.end())
    thread.fail("expected the address of a tensor map that is a grid constant, "
                "but got " +
                toHex(address));
  if (is_contained(found->second->extents, 0))
    thread.fail("expected a tensor map with elements, but got an extent of 0");
  if (found->second->box.size() != rank)
    thread.fail("expected a tensor map of rank " + Twine(rank) +
                ", but got rank " + Twine(found->second->box.size()));
  return *found->second;
}

static Coordinates readOrigin(Thread &thread, const TensorMap &map,
                              ArrayRef<Register> coordinates) {
  Coordinates origin = {};
  for (auto [dim, coordinate] : enumerate(coordinates))
    origin[dim] = int32_t(thread.registers[coordinate]);
  if (origin[0] * map.elementBytes % kChunkBytes)
    thread.fail("misaligned: expected a box that starts at a multiple of 16 "
                "bytes in its row, but got " +
                Twine(origin[0] * map.elementBytes));
  if (map.packedBits && origin[0] % kPackedBoxCodes)
    thread.fail("misaligned: expected a box that starts at a multiple of 128 "
                "packed codes, but got " +
                Twine(origin[0]));
  return origin;
}

/// A prefetch only warms the cache, so it needs no wait for any earlier launch.
Semantics decodeTensorPrefetch(Decoder &decoder) {
  size_t rank = 1 + decoder.takeOneOf({"1d", "2d", "3d", "4d", "5d"});
  decoder.ignore({"L2", "global", "tile"});
  auto source = decoder.takeRegisters();
  decoder.require(source.size() == 1 + rank, Twine(rank) + " coordinates");
  if (decoder.take("L2::cache_hint"))
    decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    readOrigin(thread, findTensorMap(thread, r[source[0]], rank),
               ArrayRef(source).drop_front());
  };
}

/// The compiler's note that boxes may leave rows of a tile unwritten.
Semantics decodeJunk(Decoder &decoder) {
  Address start = decoder.takeAddress();
  Register bytes = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    SharedAddress at =
        locateShared(thread, Space::Shared, start.get(r), kChunkBytes);
    at.block->shared.fillWithJunk(thread, at.offset, r[bytes]);
  };
}

static Semantics decodeTensorStore(Decoder &decoder, size_t rank) {
  decoder.takeOneOf({"shared::cta"});
  auto destination = decoder.takeRegisters();
  decoder.require(destination.size() == 1 + rank, Twine(rank) + " coordinates");
  Address source = decoder.takeAddress();
  if (decoder.take("L2::cache_hint"))
    decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    const TensorMap &map = findTensorMap(thread, r[destination[0]], rank);
    storeBox(thread, map,
             readOrigin(thread, map, ArrayRef(destination).drop_front()),
             locateShared(thread, Space::Shared, source.get(r), 128).offset);
  };
}

Semantics decodeTensorStoreCommit(Decoder &) {
  return [](Thread &thread, uint64_t *) { ++thread.storeGroups.committed; };
}

/// Hazards in global memory are not modelled, so `.read` changes nothing.
Semantics decodeTensorStoreWait(Decoder &decoder) {
  decoder.ignore({"read"});
  Register pending = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    thread.storeGroups.waitLeaving(Lo_32(r[pending]));
    if (thread.storeAgent)
      thread.warp->clock.add({thread.storeAgent, thread.storeGroups.completed});
  };
}

Semantics decodeTensorCopy(Decoder &decoder) {
  size_t rank = 1 + decoder.takeOneOf({"1d", "2d", "3d", "4d", "5d"});
  decoder.ignore({"tile", "global"});
  if (decoder.take("bulk_group"))
    return decodeTensorStore(decoder, rank);
  decoder.takeOneOf({"mbarrier::complete_tx::bytes"});
  Space space = decoder.takeSpace();
  Address destination = decoder.takeAddress();
  auto source = decoder.takeRegisters();
  decoder.require(source.size() == 1 + rank, Twine(rank) + " coordinates");
  Address barrier = decoder.takeAddress();
  std::optional<Register> multicast;
  if (decoder.take("multicast::cluster"))
    multicast = decoder.takeRegister();
  if (decoder.take("L2::cache_hint"))
    decoder.takeRegister();

  return [=](Thread &thread, uint64_t *r) {
    const TensorMap &map = findTensorMap(thread, r[source[0]], rank);
    Coordinates origin = readOrigin(thread, map, ArrayRef(source).drop_front());

    SharedAddress to = locateShared(thread, space, destination.get(r), 128);
    SharedAddress signal = locateShared(thread, space, barrier.get(r), 8);
    if (to.block != signal.block)
      thread.fail("the destination and the mbarrier are in different blocks");
    std::vector<Block> &blocks = thread.cluster->blocks;
    uint32_t ranks = multicast ? r[*multicast] & 0xFFFF : 1U << to.block->rank;
    if (!ranks || ranks >> blocks.size())
      thread.fail("expected a multicast mask within a cluster of " +
                  Twine(blocks.size()) + ", but got " + toHex(ranks));
    for (Block &block : blocks)
      if (ranks >> block.rank & 1)
        copyBox(thread, map, origin, block, to.offset, signal.offset);
  };
}

} // namespace mlir::qgemm::sim
