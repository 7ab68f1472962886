// tcgen05 but for its MMAs: allocation, loads, stores, waits and fences.
#include "Fragments.h"
#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mlir::qgemm::sim {

unsigned takeBlockGroup(Decoder &decoder) {
  return 1 + decoder.takeOneOf({"cta_group::1", "cta_group::2"});
}

void verifyBlockGroup(Thread &thread, unsigned size) {
  Block &block = *thread.block;
  if (unsigned earlier = block.groupSize.value_or(size); earlier != size)
    thread.fail("expected cta_group::" + Twine(earlier) +
                " as in the kernel's other instructions, but got cta_group::" +
                Twine(size));
  block.groupSize = size;
  if (size_t count = thread.cluster->blocks.size(); count % size)
    thread.fail("expected a cluster of whole pairs of blocks, but got one of " +
                Twine(count));
}

MutableArrayRef<Block> findBlockGroup(Thread &thread, unsigned size) {
  verifyBlockGroup(thread, size);
  size_t rank = thread.block->rank;
  return MutableArrayRef(thread.cluster->blocks)
      .slice(rank - rank % size, size);
}

static unsigned takeAllocationModifiers(Decoder &decoder) {
  decoder.ignore({"sync", "aligned", "b32"});
  return takeBlockGroup(decoder);
}

/// Each block of a pair allocates and frees its own columns. The manual
/// promises no order between the two, so none is modelled.
Semantics decodeTensorAllocate(Decoder &decoder) {
  unsigned size = takeAllocationModifiers(decoder);
  Space space = decoder.takeSpace();
  Address destination = decoder.takeAddress();
  Register count = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    thread.meet(kAllLanes, [&] {
      requireWholeWarp(thread);
      verifyBlockGroup(thread, size);
      Block &block = *thread.block;
      Warp &warp = *thread.warp;
      uint32_t columnCount = getUniform(warp, count, 32, "number of columns");
      SharedAddress to = locateShared(thread, space, destination.get(r), 4);
      if (to.block != &block)
        thread.fail("expected an address in the block's own shared memory");
      std::optional<uint32_t> address;
      while (!(address = block.tensorMemory.allocate(thread, columnCount)))
        thread.sleep(block.waitingForColumns, [&] {
          return "for " + utostr(columnCount) + " columns of tensor memory";
        });
      block.shared.write(thread, to.offset, 4, &*address,
                         accessNow(thread, Access::Store), warp.clock);
      // Every lane may read the address when the instruction ends.
      warp.advance();
    });
  };
}

Semantics decodeTensorDeallocate(Decoder &decoder) {
  unsigned size = takeAllocationModifiers(decoder);
  Register address = decoder.takeRegister(), count = decoder.takeRegister();
  return meetWarp([=](Warp &warp) {
    Thread &thread = warp.lanes.front();
    for (Block &block : findBlockGroup(thread, size))
      if (&block != thread.block)
        block.tensorMemory.verifyIdle(thread);
    thread.block->tensorMemory.deallocate(
        thread, getUniform(warp, address, 32, "address"),
        getUniform(warp, count, 32, "number of columns"));
    thread.block->waitingForColumns.wakeAll();
  });
}

Semantics decodeTensorRelinquish(Decoder &decoder) {
  unsigned size = takeAllocationModifiers(decoder);
  return meetWarp([=](Warp &warp) {
    verifyBlockGroup(warp.lanes.front(), size);
    warp.lanes.front().block->tensorMemory.forbidAllocation();
  });
}

static TensorMoves &getMoves(Warp &warp, bool areStores) {
  TensorMoves &moves = areStores ? warp.tensorStores : warp.tensorLoads;
  if (!moves.agent)
    moves.agent = warp.lanes.front().cluster->addAgent();
  return moves;
}

/// Fails unless all lanes name the first of the lanes that their warp may use.
static uint32_t getOwnColumn(Warp &warp, Address operand) {
  Thread &first = warp.lanes.front();
  uint32_t address = operand.get(first.registers);
  for (Thread &thread : warp.lanes)
    if (uint32_t other = operand.get(thread.registers); other != address)
      thread.fail("expected the same address in the whole warp, but got " +
                  toHex(other) + " here and " + toHex(address) + " in lane 0");
  uint32_t lane = address >> TensorMemory::kLaneShift;
  uint32_t own = warp.index % kWarpsPerGroup * TensorMemory::kGroupLanes;
  if (lane != own)
    first.fail("expected warp " + Twine(warp.index) +
               " to use its own lanes of tensor memory, from " + Twine(own) +
               ", but got those from " + Twine(lane));
  return address & maskTrailingOnes<uint32_t>(TensorMemory::kLaneShift);
}

Semantics decodeTensorMove(Decoder &decoder) {
  bool isStore = decoder.getName() == "tcgen05.st";
  decoder.ignore({"sync", "aligned", "b32"});
  decoder.takeOneOf({"32x32b"});
  uint32_t count = 1U << decoder.takeOneOf(
                       {"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  Address address = isStore ? decoder.takeAddress() : Address();
  auto registers = decoder.takeRegisters();
  if (!isStore)
    address = decoder.takeAddress();
  decoder.require(registers.size() == count, Twine(count) + " registers");
  return meetWarp([=](Warp &warp) {
    Thread &first = warp.lanes.front();
    TensorMoves &moves = getMoves(warp, isStore);
    TensorAccess access = {isStore ? TensorAccess::Store : TensorAccess::Load,
                           {moves.agent, 2 * moves.waits + 1},
                           first.id,
                           getOwnColumn(warp, address),
                           count};
    uint32_t *words = first.block->tensorMemory.track(
        first, warp.index % kWarpsPerGroup, access, /*needsOldWords=*/!isStore);
    for (Thread &thread : warp.lanes) {
      for (auto [column, each] : enumerate(registers))
        if (isStore)
          words[column] = Lo_32(thread.registers[each]);
        else
          thread.registers[each] = words[column];
      words += TensorMemory::kColumns;
    }
  });
}

Semantics decodeTensorWait(Decoder &decoder) {
  bool awaitsStores = decoder.getName() == "tcgen05.wait::st";
  decoder.ignore({"sync", "aligned"});
  return meetWarp([=](Warp &warp) {
    TensorMoves &moves = getMoves(warp, awaitsStores);
    warp.clock.add({moves.agent, 2 * moves.waits++ + 1});
  });
}

void fenceTensorMoves(Warp &warp) {
  for (TensorMoves moves : {warp.tensorLoads, warp.tensorStores})
    if (moves.agent)
      warp.clock.add({moves.agent, 2 * moves.waits});
}

Semantics decodeTensorFence(Decoder &decoder) {
  if (decoder.getName() == "tcgen05.fence::before_thread_sync")
    return [](Thread &thread, uint64_t *) { fenceTensorMoves(*thread.warp); };
  return [](Thread &thread, uint64_t *) {
    thread.tensorFenceClock = thread.warp->clock;
  };
}

} // namespace mlir::qgemm::sim
