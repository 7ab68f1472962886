// What each GPU can do. Passes ask for features and never compare chip names.
#ifndef QGEMM_TARGET_CHIP_H
#define QGEMM_TARGET_CHIP_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/BitmaskEnum.h"

namespace mlir::qgemm {

LLVM_ENABLE_BITMASK_ENUMS_IN_NAMESPACE();

enum class Feature : uint32_t {
  None = 0,
  PackedIntegerConversion = 1 << 0,
  ApproximateTanh = 1 << 1,
  Bf16Conversion = 1 << 2,
  NanPropagatingMinMax = 1 << 3,
  Fp8Conversion = 1 << 4,
  Fp4Conversion = 1 << 5,
  E8M0Conversion = 1 << 6,
  TensorCopy = 1 << 7,
  Clusters = 1 << 8,
  DependentLaunch = 1 << 9,
  Wgmma = 1 << 10,
  /// Conversion to, and minimum of, a pair of f16 in one instruction.
  PackedHalfOps = 1 << 11,
  MatrixLoad = 1 << 12,
  MatrixStore = 1 << 13,
  Mma16x8x8 = 1 << 14,
  /// Also the bf16, tf32 and 16-row integer forms.
  Mma16x8x16 = 1 << 15,
  Fp8Mma = 1 << 16,
  BlockScaledMma = 1 << 17,
  AsyncCopy = 1 << 18,
  MemoryBarriers = 1 << 19,
  WarpReduction = 1 << 20,
  Election = 1 << 21,
  RegisterReallocation = 1 << 22,
  TensorMemory = 1 << 23,
  /// `Fp8Mma` is not emulated with f16.
  NativeFp8Mma = 1 << 24,
  /// Integer MMAs into tensor memory.
  TensorMemoryIntegers = 1 << 25,
  /// A tensor copy that names a cluster's memory is not emulated by a call.
  NativeClusterCopy = 1 << 26,
  StochasticRounding = 1 << 27,
  LLVM_MARK_AS_BITMASK_ENUM(StochasticRounding)
};

struct Chip {
  StringLiteral name;
  /// The oldest PTX version that has all the features, as LLVM spells it.
  StringLiteral ptxVersion;
  /// Shared memory that one block may use.
  int64_t sharedBytes;
  /// Those of the largest card, for the cost model.
  int64_t multiprocessors;
  Feature features;

  bool has(Feature feature) const { return (features & feature) == feature; }

  /// Reports, if the chip lacks `feature`, that `what` needs it and which chip
  /// has it first.
  LogicalResult require(Feature feature, Location loc, const Twine &what) const;
};

/// The chip that is assumed when none is named.
constexpr StringLiteral kDefaultChip = "sm_90a";

/// All chips, oldest first.
ArrayRef<Chip> getChips();

/// Finds a chip by name, or reports the known names at `loc` and returns null.
const Chip *findChip(StringRef name, Location loc);

} // namespace mlir::qgemm

#endif // QGEMM_TARGET_CHIP_H
