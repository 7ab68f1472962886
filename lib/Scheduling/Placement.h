// Decides how an atom takes a matmul's operands without rounding them.
#ifndef QGEMM_LIB_SCHEDULING_PLACEMENT_H
#define QGEMM_LIB_SCHEDULING_PLACEMENT_H

#include "qgemm/Atoms/Atoms.h"
#include "qgemm/Dialect/GraphOps.h"

namespace mlir::qgemm {

/// On a function: no launch is added only to make a matmul faster.
constexpr StringLiteral kOneKernelAttr = "qgemm.one_kernel";

/// An operand of a matmul as `(codes - zeros) * scales * global + offsets`.
struct Factored {
  Value codes;
  bool isUnsigned = false;
  Value zeros = {}, scales = {}, global = {}, offsets = {};
  /// The elements that share a scale, with K last.
  SmallVector<int64_t, 3> block = {kWholeDimension};
  /// The 16-bit type to which scaled codes are rounded, if any.
  Type rounded = {};

  Type getCodeType() const { return getElementTypeOrSelf(codes); }
  bool hasFractionalZeros() const {
    return zeros && isa<FloatType>(getElementTypeOrSelf(zeros));
  }
  /// Whether something is added to the scaled integers.
  bool hasOffsets() const { return offsets || hasFractionalZeros(); }
};

/// Where the scales of an operand are applied.
enum class ScalePlace : uint8_t { AfterLoop, EachStep, InOperand, InAtom };

struct Placement {
  const TensorAtom *atom = nullptr;
  std::array<Factored, 2> sides;
  std::array<Type, 2> types;
  /// The FP4 or FP6 that a side's bytes are packed with, in a mix; else null.
  std::array<Type, 2> packed = {};
  std::array<ScalePlace, 2> scales = {};
  int64_t depth = 0;
  /// The operands' elements for each scale that the atom applies.
  int64_t block = 0;
  /// Whether an lhs of f32 is multiplied as three exact pieces of bf16.
  bool splitsLhs = false;
  /// Whether the warps decode rhs into shared memory, where the atom reads it.
  bool sharesRhs = false;
  /// Why the atom cannot run the matmul; empty if it can.
  std::string obstacle;
};

/// Powers of two that are taken out of an operand's float codes and put into
/// its scales, as exponents. What they leave over is applied after the loop.
struct Shifts {
  int codes = 0, scales = 0;
};

/// Narrow floats are cheapest to decode as the smallest numbers of `type`, if
/// the scales have the headroom to bring them back to where they are exact.
Shifts chooseShifts(const Factored &side, Type type);

/// Whether the scales of decoded weights are first copied, because the warp
/// that brings those of each step only takes floats that are stored.
bool copiesScales(const Placement &placement);

/// The schedule that the user gave the matmul or its function, if any.
ScheduleAttr findSchedule(MatmulOp op);

bool hasDynamicBatch(MatmulOp op);

int64_t guessRows(MatmulOp op);

/// Whether a further launch would cost more than a faster atom can save.
bool isSmall(MatmulOp op, int64_t rows);

/// Considers only the types that `chip` multiplies, if there is one.
Placement place(MatmulOp op, const TensorAtom &atom, const Chip *chip);

/// The best placement on `chip`, or else one without an atom and with the
/// reason. `rows` is how many to expect.
Placement placeBest(MatmulOp op, const Chip &chip, int64_t rows);

/// Why `qgemm-place-scales` gives `op` to the general path. It rewrites `op` as
/// that pass would, so that must be a copy.
std::string explainGeneralPath(MatmulOp op, const Chip &chip);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_PLACEMENT_H
