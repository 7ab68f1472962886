// The facts about each multiply instruction that schedules are chosen by. Other
// passes only see the `MmaAtom` interface.
#ifndef QGEMM_ATOMS_ATOMS_H
#define QGEMM_ATOMS_ATOMS_H

#include "qgemm/Dialect/Interfaces.h"
#include "qgemm/Target/Chip.h"

namespace mlir::qgemm {

/// Tiles of up to this many rows only wait for weights, and have few sums.
constexpr int64_t kFewRowsOfTile = 16;
/// Up to this many rows, reading the weights takes longer than multiplying.
constexpr int64_t kMemoryBoundRows = 32;

enum class AtomTraits : uint8_t {
  None = 0,
  /// Operands pass through a ring in shared memory on their way to it.
  Ring = 1 << 0,
  /// No one knows which thread holds which sum, until they are stored.
  Opaque = 1 << 1,
  /// It applies block scales itself, and an i8 element is two codes of E2M1.
  Scales = 1 << 2,
  TensorMemory = 1 << 3,
  /// It reads 16-bit operands that have K first.
  Transposes = 1 << 4,
  /// It reads the weights from shared memory as its first operand. A thread
  /// then has few columns, and so needs few of their scales.
  WeightsFirst = 1 << 5,
  LLVM_MARK_AS_BITMASK_ENUM(WeightsFirst)
};

struct TensorAtom {
  Atom atom;
  Feature feature;
  /// Whether lhs and rhs are in registers, or else in shared memory.
  std::array<bool, 2> inRegisters;
  /// Warps that issue one instruction together.
  int64_t warps;
  /// The smallest and the largest result of those warps.
  Extents unit, largest;
  /// Bytes of K that one instruction consumes.
  int64_t depthBytes;
  /// Whether the instruction multiplies these element types.
  bool (*accepts)(Type lhs, Type rhs);
  /// How many products of this type the instruction may sum before its result
  /// has to be added in f32; 0 if there is no limit.
  int64_t (*getPromotionDepth)(Type element);
  /// The accumulator's layout. Null if the arrangement does not suit the atom.
  LayoutAttr (*getLayout)(MLIRContext *context, const Arrangement &arrangement);
  AtomTraits traits;
  /// Whether its kernels have run on a GPU, and not only in the simulator.
  bool isProven = true;
  /// What some element types need instead of `feature`; may be null.
  Feature (*getTypeFeature)(Type element) = nullptr;

  bool has(AtomTraits trait) const { return (traits & trait) == trait; }
  bool usesRing() const { return has(AtomTraits::Ring); }
  /// Whether the cost model is fitted to its times, and so gives cycles.
  bool isTimed() const { return isProven && usesRing(); }
  bool takesScales() const { return has(AtomTraits::Scales); }
  /// What a chip needs to multiply elements of this type.
  Feature getFeature(Type element) const;
  Type getSumType(Type element) const;
  /// Whether the instruction reads shared memory while the warps go on.
  bool isAsync() const { return !inRegisters[0]; }
  /// Whether rhs may be computed on its way to the instruction.
  bool decodes() const { return inRegisters[1]; }
  /// The elements of K in one instruction, and at most in a product's step.
  int64_t getDepth(Type element) const;
  int64_t getMaxDepth(Type element) const;
};

/// What is added to the rows of opaque fragments in shared memory, so that they
/// stay aligned and start in different banks.
constexpr int64_t kOpaquePaddingBytes = 32;

/// Reports it if `chip` cannot multiply such elements with `atom`.
LogicalResult requireAtom(const Chip &chip, const TensorAtom &atom,
                          Type element, Location loc);

/// The fastest at large products first.
ArrayRef<TensorAtom> getTensorAtoms();

/// Null for `fma`, which is ordinary arithmetic.
const TensorAtom *findTensorAtom(Atom atom);

} // namespace mlir::qgemm

#endif // QGEMM_ATOMS_ATOMS_H
