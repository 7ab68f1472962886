#include "SharedMatrix.h"

#include "TensorCore.h"

#include <cstring>

namespace mlir::qgemm::sim {

static constexpr uint8_t kSwizzles[] = {0, 128, 64, 32};

static uint32_t getBytes(uint64_t descriptor, unsigned shift) {
  return uint32_t(descriptor >> shift & 0x3FFF) << 4;
}

SharedMatrix::SharedMatrix(uint64_t descriptor)
    : start(getBytes(descriptor, 0)), leading(getBytes(descriptor, 16)),
      stride(getBytes(descriptor, 32)), swizzle(kSwizzles[descriptor >> 62]) {}

void SharedMatrix::readRows(Thread &thread, Block &block, size_t first,
                            size_t count, Event end, const Clock &clock,
                            char *rows) const {
  // Without a swizzle, each 8 rows of 16 bytes are contiguous.
  constexpr uint32_t kChunkBytes = 16;
  uint32_t rowStep = swizzle ? swizzle : kChunkBytes;
  uint32_t chunkStep = swizzle ? kChunkBytes : leading;
  Access access = {Access::MmaRead, end, thread.id, swizzle};
  if (&block != thread.block)
    block.addVisitor(thread, access, start);
  for (size_t row = first; row < first + count; ++row)
    for (size_t chunk = 0; chunk < kMmaRowBytes / kChunkBytes; ++chunk) {
      uint32_t offset =
          start + row / 8 * stride + row % 8 * rowStep + chunk * chunkStep;
      std::memcpy(rows + row * kMmaRowBytes + chunk * kChunkBytes,
                  block.shared.read(thread, applySwizzle(offset, swizzle),
                                    kChunkBytes, access, clock),
                  kChunkBytes);
    }
}

void SharedMatrix::readTransposed(Thread &thread, size_t first, size_t count,
                                  Event end, const Clock &clock,
                                  char *rows) const {
  constexpr size_t kBytes = 2, kChunkRows = 8;
  if (!swizzle)
    thread.fail("the simulator models only swizzled operands with K first");
  Access access = {Access::MmaRead, end, thread.id, swizzle};
  for (size_t row = first; row < first + count; row += kChunkRows)
    for (size_t k = 0; k < kMmaRowBytes / kBytes; ++k) {
      uint32_t offset = start + row * kBytes / swizzle * leading +
                        row * kBytes % swizzle + k / 8 * stride +
                        k % 8 * swizzle;
      const char *chunk =
          thread.block->shared.read(thread, applySwizzle(offset, swizzle),
                                    kChunkRows * kBytes, access, clock);
      for (size_t i = 0; i < kChunkRows; ++i)
        std::memcpy(rows + (row + i) * kMmaRowBytes + k * kBytes,
                    chunk + i * kBytes, kBytes);
    }
}

} // namespace mlir::qgemm::sim
