// wgmma: descriptors, fragments and groups.
#include "Fragments.h"
#include "Instructions.h"
#include "SharedMatrix.h"
#include "TensorCore.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mlir::qgemm::sim {

static constexpr size_t kRowsPerWarp = 16;
static constexpr size_t kRows = kRowsPerWarp * kWarpsPerGroup;

namespace {
struct Buffers {
  char a[kRows * kMmaRowBytes];
  char b[kLargestMmaN * kMmaRowBytes];
  uint32_t sums[kRows * kLargestMmaN];
};

struct Mma {
  void run(Thread &thread, MutableArrayRef<Warp> warps, Agent agent) const;
  bool hasDescriptorA() const { return operandA.size() == 1; }

  size_t width;
  Type a, b;
  SmallVector<Register, 2> accumulators;
  /// A descriptor, or the four registers of a fragment.
  SmallVector<Register, 2> operandA;
  Register descriptorB, keepsSums;
  /// Integers have no signs, and only 16-bit floats have transposes.
  SmallVector<Register, 2> signs, transposes;
};
} // namespace

/// Gathers rows of a matrix in shared memory.
static void readRows(Thread &thread, uint64_t descriptor, bool isTransposed,
                     size_t first, size_t count, Event end, const Clock &clock,
                     char *rows) {
  SharedMatrix matrix(descriptor);
  if (matrix.swizzle && descriptor >> 49 & 7)
    thread.fail("the simulator does not model the base offset in descriptor " +
                toHex(descriptor));
  if (isTransposed)
    return matrix.readTransposed(thread, first, count, end, clock, rows);
  matrix.readRows(thread, *thread.block, first, count, end, clock, rows);
}

template <typename Visit>
static void visitFragments(const Mma &mma, MutableArrayRef<Warp> warps,
                           uint32_t *sums, Visit visit) {
  for (auto [index, warp] : enumerate(warps))
    visitSums(warp, mma.accumulators, mma.width,
              sums + index * kRowsPerWarp * mma.width, visit);
}

void Mma::run(Thread &thread, MutableArrayRef<Warp> warps, Agent agent) const {
  const uint64_t *r = thread.registers;
  Register descriptorA = hasDescriptorA() ? operandA.front() : descriptorB;
  for (Warp &warp : warps)
    for (Thread &other : warp.lanes) {
      if (other.exited || other.instruction != thread.instruction)
        thread.fail("expected the whole warpgroup to run this MMA, but " +
                    other.describe() + " does not");
      for (Register uniform : {descriptorA, descriptorB, keepsSums})
        if (other.registers[uniform] != r[uniform])
          thread.fail("expected the same operands in the whole warpgroup, but "
                      "got " +
                      toHex(r[uniform]) + " here and " +
                      toHex(other.registers[uniform]) + " in " +
                      other.describe());
    }
  bool transposesA = transposes.size() == 2 && Lo_32(r[transposes.front()]);
  bool transposesB = !transposes.empty() && Lo_32(r[transposes.back()]);

  static thread_local Buffers buffers;
  Event end = {agent, thread.mmaGroups.open()};
  Clock common = warps.front().clock;
  for (auto [index, warp] : enumerate(warps)) {
    size_t first = index * kRowsPerWarp;
    if (hasDescriptorA())
      readRows(thread, r[descriptorA], transposesA, first, kRowsPerWarp, end,
               warp.clock, buffers.a);
    else
      gatherOperand(warp, operandA, kRowsPerWarp,
                    buffers.a + first * kMmaRowBytes);
    common.intersect(warp.clock);
  }
  readRows(thread, r[descriptorB], transposesB, 0, width, end, common,
           buffers.b);

  if (r[keepsSums] & 1)
    visitFragments(*this, warps, buffers.sums,
                   [](uint64_t bits, uint32_t &sum) { sum = Lo_32(bits); });
  else
    std::fill_n(buffers.sums, kRows * width, 0);
  int32_t sign = signs.empty() ? 1 : int32_t(r[signs[0]] * r[signs[1]]);
  multiplyAccumulate({buffers.a, kRows, a}, {buffers.b, width, b}, float(sign),
                     buffers.sums);
  visitFragments(*this, warps, buffers.sums, [&](uint64_t &bits, uint32_t sum) {
    bits = Make_64(end.epoch, sum);
  });
}

/// Runs `mma` once the four warps of the thread's warpgroup have come.
static void joinWarpgroup(Thread &thread, const Mma &mma) {
  Block &block = *thread.block;
  size_t index = thread.warp->index / kWarpsPerGroup;
  if ((index + 1) * kWarpsPerGroup * kWarpSize > block.threads.size())
    thread.fail("expected a warpgroup of 128 threads, but the block ends at " +
                Twine(block.threads.size()));
  Warpgroup &group = block.warpgroups[index];
  WarpBarrier &barrier = group.barrier;
  if (++barrier.arrivedWarps == kWarpsPerGroup) {
    mma.run(thread,
            MutableArrayRef(block.warps)
                .slice(index * kWarpsPerGroup, kWarpsPerGroup),
            group.mmaAgent);
    barrier.completePhase();
    return;
  }
  for (uint32_t phase = barrier.phase; phase == barrier.phase;)
    thread.sleep(barrier.waiting,
                 [] { return std::string("for the rest of the warpgroup"); });
}

Semantics decodeWarpgroupMma(Decoder &decoder) {
  decoder.ignore({"sync", "aligned"});
  auto [widthText, depthText] =
      decoder.takePrefixed("m64n").value_or("").split('k');
  size_t width = 0, depth = 0;
  decoder.require(to_integer(widthText, width) &&
                      to_integer(depthText, depth) && width % 8 == 0 &&
                      width <= kLargestMmaN,
                  "a shape m64nNkK with N a multiple of 8 up to 256");
  bool isInteger = decoder.take("s32");
  if (!isInteger)
    decoder.takeOneOf({"f32"});
  Type a = decoder.takeType(), b = decoder.takeType();
  decoder.require(areMmaTypes(a, b, isInteger) &&
                      a.bits * depth == 8 * kMmaRowBytes,
                  "e4m3, e5m2, s8 or u8 with k32, or f16 or bf16 with k16");

  Mma mma = {width,
             a,
             b,
             decoder.takeRegisters(),
             decoder.takeRegisters(),
             decoder.takeRegister(),
             decoder.takeRegister(),
             {},
             {}};
  if (!isInteger)
    mma.signs = {decoder.takeRegister(), decoder.takeRegister()};
  if (a.bits == 16 && mma.hasDescriptorA())
    mma.transposes.push_back(decoder.takeRegister());
  if (a.bits == 16)
    mma.transposes.push_back(decoder.takeRegister());
  decoder.require(mma.hasDescriptorA() || mma.operandA.size() == 4,
                  "a descriptor or four registers for A");
  decoder.require(mma.accumulators.size() == width / 2,
                  Twine(width / 2) + " accumulators");
  return [=](Thread &thread, uint64_t *) {
    thread.meet(kAllLanes, [&] { joinWarpgroup(thread, mma); });
  };
}

Semantics decodeWarpgroupCommit(Decoder &decoder) {
  decoder.ignore({"sync", "aligned"});
  return [](Thread &thread, uint64_t *) { ++thread.mmaGroups.committed; };
}

Semantics decodeWarpgroupWait(Decoder &decoder) {
  decoder.ignore({"sync", "aligned"});
  Register pending = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    thread.mmaGroups.waitLeaving(Lo_32(r[pending]));
    thread.meet(kAllLanes, [&] {
      size_t index = thread.warp->index / kWarpsPerGroup;
      thread.warp->clock.add({thread.block->warpgroups[index].mmaAgent,
                              thread.mmaGroups.completed});
    });
  };
}

uint64_t readAccumulator(Thread &thread, uint64_t value) {
  if (Hi_32(value) > thread.mmaGroups.completed)
    thread.fail("missing wait: uses an accumulator of MMA group " +
                Twine(Hi_32(value)) + ", but has committed " +
                Twine(thread.mmaGroups.committed) + " and waited for " +
                Twine(thread.mmaGroups.completed));
  return Lo_32(value);
}

} // namespace mlir::qgemm::sim
