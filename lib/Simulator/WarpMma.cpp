// mma.sync, and the moves of its fragments from and to shared memory.
#include "Fragments.h"
#include "Instructions.h"
#include "TensorCore.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

static constexpr size_t kLargestRows = 16, kColumns = 8;
static constexpr size_t kMatrixRows = 8, kMatrixRowBytes = 16;

Semantics decodeWarpMma(Decoder &decoder) {
  decoder.ignore({"aligned"});
  decoder.require(decoder.takeOneOf({"row", "col"}) == 0 && decoder.take("col"),
                  ".row.col");
  if (decoder.take("block_scale"))
    return decodeScaledWarpMma(decoder);
  unsigned shape =
      decoder.takeOneOf({"m8n8k16", "m16n8k8", "m16n8k16", "m16n8k32"});
  size_t rows = shape ? 16 : 8, depth = shape ? 4 << shape : 16;
  unsigned sumType = decoder.takeOneOf({"f32", "s32"});
  Type a = decoder.takeType(), b = decoder.takeType();
  decoder.require(decoder.takeOneOf({"f32", "s32"}) == sumType,
                  "one type for the old and the new sums");
  size_t rowBytes = a.bits * depth / 8;
  decoder.require(
      areMmaTypes(a, b, sumType) && (rowBytes == 16 || rowBytes == 32),
      "f16 or bf16 with k8 or k16, or 8-bit operands with k16 or k32");

  auto d = decoder.takeRegisters(), left = decoder.takeRegisters(),
       right = decoder.takeRegisters(), c = decoder.takeRegisters();
  constexpr size_t kBytesPerRegister = size_t(4) * kWarpSize;
  decoder.require(d.size() == rows / 4 && c.size() == rows / 4 &&
                      left.size() == rows * rowBytes / kBytesPerRegister &&
                      right.size() == kColumns * rowBytes / kBytesPerRegister,
                  "as many registers as the shape has");
  return meetWarp([=](Warp &warp) {
    char aRows[kLargestRows * kMmaRowBytes] = {};
    char bRows[kColumns * kMmaRowBytes] = {};
    uint32_t sums[kLargestRows * kColumns];
    gatherOperand(warp, left, rows, aRows);
    gatherOperand(warp, right, kColumns, bRows);
    visitSums(warp, c, kColumns, sums,
              [](uint64_t bits, uint32_t &sum) { sum = Lo_32(bits); });
    multiplyAccumulate({aRows, rows, a}, {bRows, kColumns, b}, 1, sums);
    visitSums(warp, d, kColumns, sums,
              [](uint64_t &bits, uint32_t sum) { bits = sum; });
  });
}

namespace {
/// What `ldmatrix` and `stmatrix` have in common.
struct Matrices {
  /// Lane `index` has the address of row `index`, counted over all matrices.
  using Rows = uint16_t[kWarpSize][kMatrixRows];

  static Matrices take(Decoder &decoder, bool isStore);

  /// Calls `visit` with each register and the two elements that it holds.
  template <typename Visit>
  void visitPairs(Warp &warp, Rows &rows, Visit visit) const {
    for (auto [index, fragment] : enumerate(fragments))
      for (Thread &thread : warp.lanes) {
        size_t row = thread.lane() / 4, column = size_t(thread.lane()) % 4 * 2;
        auto *matrix = rows + index * kMatrixRows;
        if (transposes)
          visit(thread.registers[fragment], matrix[column][row],
                matrix[column + 1][row]);
        else
          visit(thread.registers[fragment], matrix[row][column],
                matrix[row][column + 1]);
      }
  }

  MutableArrayRef<Thread> getRowOwners(Warp &warp) const {
    return warp.lanes.take_front(fragments.size() * kMatrixRows);
  }

  uint32_t locateRow(Thread &owner) const {
    auto [block, offset] = locateShared(
        owner, space, address.get(owner.registers), kMatrixRowBytes);
    if (block != owner.block)
      owner.fail("expected a row in the block's own shared memory");
    return offset;
  }

  Space space;
  bool transposes;
  Address address;
  SmallVector<Register, 2> fragments;
};
} // namespace

Matrices Matrices::take(Decoder &decoder, bool isStore) {
  decoder.ignore({"sync", "aligned"});
  decoder.takeOneOf({"m8n8"});
  decoder.takeOneOf({"b16"});
  size_t count = size_t(1) << decoder.takeOneOf({"x1", "x2", "x4"});
  Matrices matrices = {decoder.takeSpace(), decoder.take("trans"), {}, {}};
  if (isStore)
    matrices.address = decoder.takeAddress();
  matrices.fragments = decoder.takeRegisters();
  if (!isStore)
    matrices.address = decoder.takeAddress();
  decoder.require(matrices.fragments.size() == count,
                  Twine(count) + " registers");
  return matrices;
}

Semantics decodeLoadMatrices(Decoder &decoder) {
  Matrices matrices = Matrices::take(decoder, /*isStore=*/false);
  return meetWarp([=](Warp &warp) {
    Matrices::Rows rows;
    for (Thread &owner : matrices.getRowOwners(warp))
      std::memcpy(rows[owner.lane()],
                  owner.block->shared.read(
                      owner, matrices.locateRow(owner), kMatrixRowBytes,
                      accessNow(owner, Access::Load), warp.clock),
                  kMatrixRowBytes);
    // Every lane has its registers when the instruction ends.
    warp.advance();
    matrices.visitPairs(warp, rows,
                        [](uint64_t &bits, uint16_t low, uint16_t high) {
                          bits = uint32_t(high) << 16 | low;
                        });
  });
}

Semantics decodeStoreMatrices(Decoder &decoder) {
  Matrices matrices = Matrices::take(decoder, /*isStore=*/true);
  return meetWarp([=](Warp &warp) {
    Matrices::Rows rows;
    matrices.visitPairs(warp, rows,
                        [](uint64_t bits, uint16_t &low, uint16_t &high) {
                          low = bits;
                          high = bits >> 16;
                        });
    for (Thread &owner : matrices.getRowOwners(warp))
      owner.block->shared.write(owner, matrices.locateRow(owner),
                                kMatrixRowBytes, rows[owner.lane()],
                                accessNow(owner, Access::Store), warp.clock);
  });
}

} // namespace mlir::qgemm::sim
