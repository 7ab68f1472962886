#include "Fragments.h"

#include "TensorCore.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

void requireWholeWarp(Thread &thread) {
  if (thread.warp->liveLanes != kAllLanes)
    thread.fail("expected all 32 lanes to run this instruction, but got the "
                "lanes in mask " +
                toHex(thread.warp->liveLanes));
}

uint32_t getUniform(Warp &warp, Register operand, unsigned bits,
                    StringRef name) {
  auto get = [&](const Thread &thread) {
    return Lo_32(thread.registers[operand]) & maskTrailingOnes<uint32_t>(bits);
  };
  uint32_t value = get(warp.lanes.front());
  for (Thread &thread : warp.lanes)
    if (get(thread) != value)
      thread.fail("expected the same " + name + " in the whole warp, but got " +
                  Twine(get(thread)) + " here and " + Twine(value) +
                  " in lane 0");
  return value;
}

void gatherOperand(Warp &warp, ArrayRef<Register> registers, size_t rowCount,
                   char *rows) {
  for (auto [index, source] : enumerate(registers)) {
    size_t firstRow = index * 8 % rowCount, chunk = index * 8 / rowCount;
    for (Thread &thread : warp.lanes) {
      size_t lane = thread.lane();
      std::memcpy(rows + (firstRow + lane / 4) * kMmaRowBytes + chunk * 16 +
                      lane % 4 * 4,
                  &thread.registers[source], 4);
    }
  }
}

} // namespace mlir::qgemm::sim
