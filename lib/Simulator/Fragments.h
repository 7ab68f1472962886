// Which lane holds which part of the matrices that a warp multiplies.
#ifndef QGEMM_LIB_SIMULATOR_FRAGMENTS_H
#define QGEMM_LIB_SIMULATOR_FRAGMENTS_H

#include "Machine.h"
#include "Program.h"

namespace mlir::qgemm::sim {

/// Fails the thread unless all 32 lanes of its warp are alive.
void requireWholeWarp(Thread &thread);

/// The low `bits` of an operand, which must be the same in all lanes.
uint32_t getUniform(Warp &warp, Register operand, unsigned bits,
                    llvm::StringRef name);

/// Runs `action` once for the whole warp.
template <typename Action>
Semantics meetWarp(Action action) {
  return [=](Thread &thread, uint64_t *) {
    thread.meet(kAllLanes, [&] {
      requireWholeWarp(thread);
      action(*thread.warp);
    });
  };
}

/// Writes an operand to `rowCount` rows of `kMmaRowBytes` bytes. Each register
/// holds 8 rows of 16 bytes, with four lanes to a row, and the registers go
/// down the rows first.
void gatherOperand(Warp &warp, llvm::ArrayRef<Register> registers,
                   size_t rowCount, char *rows);

/// Calls `visit` with each accumulator register of a warp and its element of
/// `sums`, whose rows have `width` elements.
template <typename Visit>
void visitSums(Warp &warp, llvm::ArrayRef<Register> registers, size_t width,
               uint32_t *sums, Visit visit) {
  for (Thread &thread : warp.lanes) {
    size_t lane = thread.lane();
    uint32_t *first = sums + lane / 4 * width + lane % 4 * 2;
    for (size_t i = 0, count = registers.size(); i < count; ++i)
      visit(thread.registers[registers[i]],
            first[i / 2 % 2 * 8 * width + i / 4 * 8 + i % 2]);
  }
}

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_FRAGMENTS_H
