// tcgen05.mma: its two descriptors, its scales and their copies, and its
// commit.
#include "BlockScales.h"
#include "SharedMatrix.h"
#include "TensorCore.h"

#include <algorithm>
#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

static constexpr size_t kRows = TensorMemory::kLanes;

namespace {
enum class Kind : uint8_t { F16, F8F6F4, I8, BlockScaled };

/// Whatever is never taken from an instruction descriptor must be zero.
class Fields {
public:
  explicit Fields(uint32_t bits) : rest(bits) {}

  uint32_t take(unsigned first, unsigned count) {
    uint32_t field = rest >> first & maskTrailingOnes<uint32_t>(count);
    rest ^= field << first;
    return field;
  }
  uint32_t getRest() const { return rest; }

private:
  uint32_t rest;
};

/// What an instruction descriptor says.
struct Description {
  uint32_t width = 0;
  Type a, b;
  bool negates = false;
  bool isUE8M0 = false;
  uint32_t firstByteA = 0, firstByteB = 0;
};

struct Buffers {
  char a[kRows * kMmaRowBytes];
  char b[kLargestMmaN * kMmaRowBytes];
  double scalesA[kRows * kLargestScaleCount];
  double scalesB[kLargestMmaN * kLargestScaleCount];
  uint32_t sums[kRows * kLargestMmaN];
};

struct Mma {
  void run(Thread &thread) const;
  Description describe(Thread &thread, uint32_t descriptor) const;
  std::optional<Type> findType(uint32_t code) const;
  void readScales(Thread &thread, Block &block, const TensorAccess &access,
                  size_t rowCount, uint32_t firstByte, bool isUE8M0,
                  double *scales) const;
  void multiply(Thread &thread, Block &block, const Description &description,
                Event end, Buffers &buffers) const;

  /// The blocks that each hold 128 rows of A and the sums, and a share of B.
  unsigned groupSize = 1;
  Kind kind = Kind::BlockScaled;
  BlockScales blocks = {};
  Address sums = {}, scalesA = {}, scalesB = {};
  Register descriptorA = 0, descriptorB = 0, instruction = 0, keepsSums = 0;
};
} // namespace

std::optional<Type> Mma::findType(uint32_t code) const {
  if (kind == Kind::F8F6F4 ||
      (kind == Kind::BlockScaled && !blocks.isPacked())) {
    constexpr std::optional<FloatFormat> kFormats[8] = {
        kE4M3, kE5M2, std::nullopt, kE2M3, kE3M2, kE2M1};
    std::optional<FloatFormat> format = kFormats[code];
    return format ? std::optional(Type{Type::Float, 8, 1, *format})
                  : std::nullopt;
  }
  if (code > 1)
    return std::nullopt;
  if (kind == Kind::F16)
    return Type{Type::Float, 16, 1, code ? kBF16 : kF16};
  if (kind == Kind::I8)
    return Type{code ? Type::Signed : Type::Unsigned, 8};
  return code ? std::optional(Type{Type::Float, 4, 1, kE2M1}) : std::nullopt;
}

Description Mma::describe(Thread &thread, uint32_t descriptor) const {
  auto require = [&](bool holds, const Twine &expected, const Twine &found) {
    if (!holds)
      thread.fail("expected " + expected + ", but got " + found +
                  " in the instruction descriptor " + toHex(descriptor));
  };
  Fields fields(descriptor);
  Description result;
  uint32_t height = fields.take(24, 5) << 4;
  require(height == kRows * groupSize,
          "M = " + Twine(kRows * groupSize) + ", which alone is modelled",
          Twine(height));
  uint32_t width = result.width = fields.take(17, 6) << 3;
  require(width && width <= kLargestMmaN, "N from 8 to 256", Twine(width));
  require(kind != Kind::I8 || width <= 32 || width % 16 == 0,
          "N up to 32 or a multiple of 16 for integers", Twine(width));

  uint32_t unit = kind == Kind::I8 ? 32 : 16;
  require(groupSize == 1 || width % unit == 0,
          "N of a multiple of " + Twine(unit) + " for a pair", Twine(width));

  uint32_t codeA = fields.take(7, 3), codeB = fields.take(10, 3);
  std::optional<Type> a = findType(codeA), b = findType(codeB);
  require(a && b && (kind != Kind::F16 || codeA == codeB),
          "types of A and B that are modelled for this kind",
          Twine(codeA) + " and " + Twine(codeB));
  result.a = a.value_or(Type());
  result.b = b.value_or(Type());
  if (kind != Kind::I8)
    result.negates = fields.take(13, 1) != fields.take(14, 1);

  if (kind == Kind::BlockScaled) {
    result.firstByteB = fields.take(4, 2);
    result.firstByteA = fields.take(29, 2);
    result.isUE8M0 = fields.take(23, 1);
    require(result.isUE8M0 || blocks.count == kLargestScaleCount,
            "ue8m0 scales for blocks of 32", "ue4m3");
  } else {
    uint32_t code = fields.take(4, 2);
    require(code == (kind == Kind::I8 ? 2 : 1),
            kind == Kind::I8 ? "sums of type 2 (s32)" : "sums of type 1 (f32)",
            Twine(code));
  }
  require(!fields.getRest(), "no bits that are reserved or not modelled",
          toHex(fields.getRest()));
  return result;
}

static SharedMatrix locateOperand(Thread &thread, uint64_t descriptor,
                                  size_t rowCount) {
  constexpr uint64_t kFields = 0xC0003FFF3FFF3FFF, kFixed = uint64_t(1) << 46;
  if (!(descriptor & kFixed))
    thread.fail("expected bit 46 to be set in the matrix descriptor " +
                toHex(descriptor));
  if (uint64_t rest = descriptor & ~(kFields | kFixed))
    thread.fail("expected no bits that are reserved or not modelled, but got " +
                toHex(rest) + " in the matrix descriptor " + toHex(descriptor));

  // Anything else would need a base offset.
  SharedMatrix matrix(descriptor);
  uint32_t pattern = 8 * matrix.swizzle;
  if (pattern && (matrix.start % pattern + kMmaRowBytes > matrix.swizzle ||
                  (rowCount > 8 && matrix.stride % pattern)))
    thread.fail("misaligned: expected every eighth row to lie in the first " +
                Twine(unsigned(matrix.swizzle)) + " of " + Twine(pattern) +
                " swizzled bytes, but got the address " + toHex(matrix.start) +
                " and a stride of " + Twine(matrix.stride));
  return matrix;
}

static uint32_t getColumn(Thread &thread, Address operand, uint32_t alignment) {
  uint32_t address = operand.get(thread.registers);
  if (address >> TensorMemory::kLaneShift)
    thread.fail("expected an address in lane 0 of tensor memory, but got " +
                toHex(address));
  if (address % alignment)
    thread.fail("misaligned: column " + Twine(address) +
                " of tensor memory is not a multiple of " + Twine(alignment));
  return address;
}

/// Each 32 rows have a column, of which every group of lanes has a copy.
void Mma::readScales(Thread &thread, Block &block, const TensorAccess &access,
                     size_t rowCount, uint32_t firstByte, bool isUE8M0,
                     double *scales) const {
  constexpr size_t kLanes = TensorMemory::kGroupLanes;
  blocks.verifyFirstByte(thread, firstByte);
  const uint32_t *copies[TensorMemory::kGroups];
  for (uint32_t group = 0; group < TensorMemory::kGroups; ++group)
    copies[group] = block.tensorMemory.track(thread, group, access,
                                             /*needsOldWords=*/true);
  for (size_t row = 0; row < rowCount; ++row) {
    size_t lane = row % kLanes, column = row / kLanes;
    auto getCodes = [&](size_t group) {
      return copies[group][lane * TensorMemory::kColumns + column] >>
                 8 * firstByte &
             maskTrailingOnes<uint32_t>(8 * blocks.count);
    };
    for (size_t group = 1; group < TensorMemory::kGroups; ++group)
      if (getCodes(group) != getCodes(0))
        thread.fail("expected four equal copies of the scales in column " +
                    Twine(access.firstColumn + column) +
                    " of tensor memory, but got " + toHex(getCodes(0)) +
                    " in lane " + Twine(lane) + " and " +
                    toHex(getCodes(group)) + " in lane " +
                    Twine(group * kLanes + lane));
    blocks.decode(thread, getCodes(0), isUE8M0, scales + row * blocks.count);
  }
}

/// Where the instruction takes a byte for each element, each 16 codes of FP4 or
/// FP6 are packed at the start of their 16 bytes. This gives each its own.
static void spreadCodes(Type type, char *rows, size_t rowCount) {
  constexpr unsigned kCodes = 16;
  unsigned bits = 1 + type.format.exponentBits + type.format.fractionBits;
  if (type.kind != Type::Float || bits >= type.bits)
    return;
  for (char *chunk = rows; chunk < rows + rowCount * kMmaRowBytes;
       chunk += kCodes) {
    uint8_t packed[kCodes];
    std::memcpy(packed, chunk, kCodes);
    for (unsigned code = 0, bit = 0; code < kCodes; ++code, bit += bits)
      chunk[code] =
          char((packed[bit / 8] | packed[bit / 8 + 1] << 8) >> bit % 8 &
               maskTrailingOnes<unsigned>(bits));
  }
}

/// The end of the thread's next MMA or copy.
static Event startWork(Thread &thread) {
  if (!thread.latestTensorMma.agent)
    thread.latestTensorMma.agent = thread.cluster->addAgent();
  ++thread.latestTensorMma.epoch;
  return thread.latestTensorMma;
}

void Mma::run(Thread &thread) const {
  const uint64_t *r = thread.registers;
  Description description = describe(thread, Lo_32(r[instruction]));
  Event end = startWork(thread);
  static thread_local Buffers buffers;
  MutableArrayRef<Block> group = findBlockGroup(thread, groupSize);
  size_t share = description.width / groupSize;
  for (auto [number, block] : enumerate(group))
    locateOperand(thread, r[descriptorB], share)
        .readRows(thread, block, 0, share, end, thread.warp->clock,
                  buffers.b + number * share * kMmaRowBytes);
  spreadCodes(description.b, buffers.b, description.width);
  for (Block &block : group)
    multiply(thread, block, description, end, buffers);
}

/// One block's rows, by all of B. It has the scales of both.
void Mma::multiply(Thread &thread, Block &block, const Description &description,
                   Event end, Buffers &buffers) const {
  const uint64_t *r = thread.registers;
  uint32_t width = description.width;
  MmaOperand a = {buffers.a, kRows, description.a};
  MmaOperand b = {buffers.b, width, description.b};
  locateOperand(thread, r[descriptorA], kRows)
      .readRows(thread, block, 0, kRows, end, thread.warp->clock, buffers.a);
  spreadCodes(description.a, buffers.a, kRows);

  auto scale = [&](MmaOperand &operand, uint32_t column, uint32_t firstByte,
                   double *scales) {
    uint32_t count = divideCeil(operand.rowCount, TensorMemory::kGroupLanes);
    readScales(thread, block,
               {TensorAccess::ScaleRead, end, thread.id, column, count},
               operand.rowCount, firstByte, description.isUE8M0, scales);
    operand.scales = scales;
    operand.scaleCount = blocks.count;
  };
  // The manual names no alignment. These are the least that CUTLASS uses.
  if (kind == Kind::BlockScaled) {
    scale(a, getColumn(thread, scalesA, 4), description.firstByteA,
          buffers.scalesA);
    scale(b, getColumn(thread, scalesB, 2), description.firstByteB,
          buffers.scalesB);
  }

  bool keeps = r[keepsSums] & 1;
  TensorAccess access = {TensorAccess::Accumulation, end, thread.id,
                         getColumn(thread, sums, 1), width};
  TensorMemory &memory = block.tensorMemory;
  uint32_t *words = memory.track(thread, 0, access, keeps);
  for (uint32_t group = 1; group < TensorMemory::kGroups; ++group)
    memory.track(thread, group, access, keeps);

  std::fill_n(buffers.sums, kRows * width, 0);
  for (size_t row = 0; keeps && row < kRows; ++row)
    std::copy_n(words + row * TensorMemory::kColumns, width,
                buffers.sums + row * width);
  multiplyAccumulateInF64(a, b, description.negates ? -1 : 1, buffers.sums);
  for (size_t row = 0; row < kRows; ++row)
    std::copy_n(buffers.sums + row * width, width,
                words + row * TensorMemory::kColumns);
}

Semantics decodeTensorMma(Decoder &decoder) {
  decoder.ignore({"collector::a::discard"});
  Mma mma;
  mma.groupSize = takeBlockGroup(decoder);
  if (decoder.take("block_scale"))
    mma.blocks = BlockScales::take(decoder);
  else
    mma.kind =
        Kind(decoder.takeOneOf({"kind::f16", "kind::f8f6f4", "kind::i8"}));
  mma.sums = decoder.takeAddress();
  mma.descriptorA = decoder.takeRegister();
  mma.descriptorB = decoder.takeRegister();
  mma.instruction = decoder.takeRegister();
  if (mma.kind == Kind::BlockScaled) {
    mma.scalesA = decoder.takeAddress();
    mma.scalesB = decoder.takeAddress();
  }
  mma.keepsSums = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *) { mma.run(thread); };
}

/// Row `r` of 32 rows of 16 bytes goes to lane `r` of every group of lanes.
/// Each block of a pair copies from its own shared memory.
Semantics decodeTensorMemoryCopy(Decoder &decoder) {
  unsigned size = takeBlockGroup(decoder);
  decoder.takeOneOf({"32x128b"});
  decoder.takeOneOf({"warpx4"});
  Address target = decoder.takeAddress();
  Register descriptor = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    constexpr uint32_t kColumns = 4, kBytes = 16;
    constexpr uint32_t kLanes = TensorMemory::kGroupLanes;
    SharedMatrix source = locateOperand(thread, r[descriptor], kLanes);
    if (source.swizzle)
      thread.fail("expected no swizzle, which alone is modelled for a "
                  "tcgen05.cp, but got " +
                  Twine(unsigned(source.swizzle)));
    Event end = startWork(thread);
    TensorAccess access = {TensorAccess::Copy, end, thread.id,
                           getColumn(thread, target, kColumns), kColumns};
    Access read = {Access::MmaRead, end, thread.id, source.swizzle};
    for (Block &block : findBlockGroup(thread, size)) {
      if (&block != thread.block)
        block.addVisitor(thread, read, source.start);
      for (uint32_t group = 0; group < TensorMemory::kGroups; ++group) {
        uint32_t *words = block.tensorMemory.track(thread, group, access,
                                                   /*needsOldWords=*/false);
        for (uint32_t row = 0; row < kLanes; ++row)
          std::memcpy(words + size_t(row) * TensorMemory::kColumns,
                      block.shared.read(thread,
                                        source.start + row / 8 * source.stride +
                                            row % 8 * kBytes,
                                        kBytes, read, thread.warp->clock),
                      kBytes);
      }
    }
  };
}

Semantics decodeTensorCommit(Decoder &decoder) {
  unsigned size = takeBlockGroup(decoder);
  decoder.takeOneOf({"mbarrier::arrive::one"});
  decoder.takeOneOf({"b64"});
  Space space = decoder.takeSpace();
  Address barrier = decoder.takeAddress();
  std::optional<Register> multicast;
  if (decoder.take("multicast::cluster"))
    multicast = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    verifyBlockGroup(thread, size);
    SharedAddress address = locateShared(thread, space, barrier.get(r), 8);
    std::vector<Block> &blocks = thread.cluster->blocks;
    uint32_t ranks =
        multicast ? r[*multicast] & 0xFFFF : 1U << address.block->rank;
    if (!ranks || ranks >> blocks.size())
      thread.fail("expected a multicast mask within a cluster of " +
                  Twine(blocks.size()) + ", but got " + toHex(ranks));
    fenceTensorMoves(*thread.warp);
    for (Block &block : blocks)
      if (ranks >> block.rank & 1)
        arriveAfter(thread, {&block, address.offset}, thread.latestTensorMma);
  };
}

} // namespace mlir::qgemm::sim
