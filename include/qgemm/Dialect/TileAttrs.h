// Layouts and schedules.
#ifndef QGEMM_DIALECT_TILEATTRS_H
#define QGEMM_DIALECT_TILEATTRS_H

#include "qgemm/Dialect/Dialect.h"

#include "mlir/IR/BuiltinAttributes.h"

#include <array>

#include "qgemm/Dialect/TileEnums.h.inc"

namespace mlir::qgemm {

constexpr int64_t kWarpSize = 32;

/// A number for the rows and one for the columns.
using Extents = std::array<int64_t, 2>;

struct Chip;

/// The best way that `chip` has to fill a ring.
Filler getFiller(const Chip &chip);

enum class Owner : uint8_t { Reg, Lane, Warp };

/// One digit of a coordinate. A register digit has no stride of its own.
struct LayoutDigit {
  Owner owner;
  int64_t extent;
  int64_t stride = 1;

  /// The bits of the lane's or warp's number that the digit takes.
  int64_t getBits() const {
    return (int64_t(llvm::bit_ceil<uint64_t>(extent)) - 1) * stride;
  }

  friend bool operator==(const LayoutDigit &a, const LayoutDigit &b) {
    return a.owner == b.owner && a.extent == b.extent && a.stride == b.stride;
  }
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM's hashing hook.
  friend llvm::hash_code hash_value(const LayoutDigit &digit) {
    return llvm::hash_combine(digit.owner, digit.extent, digit.stride);
  }
};

} // namespace mlir::qgemm

#define GET_ATTRDEF_CLASSES
#include "qgemm/Dialect/TileAttrs.h.inc"

#endif // QGEMM_DIALECT_TILEATTRS_H
