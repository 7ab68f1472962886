#include "qgemm/Target/Chip.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr Feature kTuring = Feature::PackedIntegerConversion |
                            Feature::ApproximateTanh | Feature::MatrixLoad |
                            Feature::Mma16x8x8;
constexpr Feature kAmpere =
    kTuring | Feature::Bf16Conversion | Feature::NanPropagatingMinMax |
    Feature::PackedHalfOps | Feature::Mma16x8x16 | Feature::AsyncCopy |
    Feature::MemoryBarriers | Feature::WarpReduction;
constexpr Feature kAda = kAmpere | Feature::Fp8Conversion | Feature::Fp8Mma;
constexpr Feature kHopper = kAda | Feature::TensorCopy | Feature::Clusters |
                            Feature::DependentLaunch | Feature::MatrixStore |
                            Feature::Election;
constexpr Feature kBlackwell = kHopper | Feature::Fp4Conversion |
                               Feature::E8M0Conversion |
                               Feature::RegisterReallocation;
constexpr Feature kSm90 = kHopper | Feature::NativeClusterCopy;
constexpr Feature kSm100 =
    kBlackwell | Feature::NativeClusterCopy | Feature::TensorMemory;
constexpr Feature kSm120 =
    kBlackwell | Feature::BlockScaledMma | Feature::NativeFp8Mma;

constexpr int64_t kKiB = 1024;

/// A GPU gets the last row that it can run, so a family precedes its members.
constexpr Chip kChips[] = {
    {"sm_70", "+ptx78", 96 * kKiB, 80, Feature::None},
    {"sm_75", "+ptx78", 64 * kKiB, 68, kTuring},
    {"sm_80", "+ptx78", 163 * kKiB, 108, kAmpere},
    {"sm_86", "+ptx78", 99 * kKiB, 84, kAmpere},
    {"sm_87", "+ptx78", 163 * kKiB, 16, kAmpere},
    {"sm_89", "+ptx84", 99 * kKiB, 128, kAda | Feature::NativeFp8Mma},
    {"sm_90", "+ptx86", 227 * kKiB, 132, kSm90},
    {"sm_90a", "+ptx86", 227 * kKiB, 132,
     kSm90 | Feature::Wgmma | Feature::RegisterReallocation},
    {"sm_100f", "+ptx88", 227 * kKiB, 148, kSm100},
    {"sm_100a", "+ptx88", 227 * kKiB, 148,
     kSm100 | Feature::TensorMemoryIntegers | Feature::StochasticRounding},
    {"sm_103a", "+ptx88", 227 * kKiB, 160,
     kSm100 | Feature::StochasticRounding},
    {"sm_110a", "+ptx90", 227 * kKiB, 20,
     kSm100 | Feature::TensorMemoryIntegers},
    {"sm_120f", "+ptx88", 99 * kKiB, 170, kSm120},
    {"sm_120a", "+ptx88", 99 * kKiB, 170, kSm120},
    {"sm_121a", "+ptx88", 99 * kKiB, 48, kSm120},
};

} // namespace

ArrayRef<Chip> qgemm::getChips() { return kChips; }

const Chip *qgemm::findChip(StringRef name, Location loc) {
  for (const Chip &chip : kChips)
    if (chip.name == name)
      return &chip;
  InFlightDiagnostic error = emitError(loc) << "expected one of the chips ";
  for (const Chip &chip : kChips)
    error << chip.name << ", ";
  error << "but got '" << name << "'";
  return nullptr;
}

LogicalResult Chip::require(Feature feature, Location loc,
                            const Twine &what) const {
  if (has(feature))
    return success();
  const Chip *first = llvm::find_if(
      kChips, [&](const Chip &chip) { return chip.has(feature); });
  return emitError(loc) << "expected a chip that has " << what << ", but got "
                        << name << "; the first that has it is " << first->name;
}
