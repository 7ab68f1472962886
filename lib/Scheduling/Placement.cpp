#include "Placement.h"

#include "Exactness.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Dialect/QuantOps.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

Factored factor(Value operand) {
  Operation *definition = operand.getDefiningOp();
  Type type = getElementTypeOrSelf(operand);
  if (isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(definition))
    return {definition->getOperand(0), isa<arith::ExtUIOp>(definition)};
  if (auto widen = dyn_cast_if_present<arith::ExtFOp>(definition))
    if (widensExactly(getElementTypeOrSelf(widen.getIn()), type))
      return factor(widen.getIn());
  auto op = dyn_cast_if_present<DequantizeOp>(definition);
  if (!op)
    return {operand};
  SmallVector<int64_t, 3> block(op.getFormat().getBlock());
  int64_t k = cast<ShapedType>(op.getCodes().getType()).getShape().back();
  if (ShapedType::isStatic(k) && block.back() >= k)
    block.back() = kWholeDimension;
  Factored side = {op.getCodes(),
                   op.getFormat().getIsUnsigned(),
                   op.getZeroPoints(),
                   op.getScales(),
                   op.getGlobal(),
                   op.getOffsets(),
                   block};
  if (type.isF32())
    return side;
  // The rounding has to stay. One multiplication of exact factors keeps it.
  side.rounded = type;
  if (side.global || side.hasOffsets() || !codesFit(side, type) ||
      !getScales(side).fit(type))
    return {operand};
  return side;
}

/// Whether `value` takes more room than what it is computed from, which is in
/// memory already.
bool isExpanded(Value value) {
  SetVector<Value> found;
  found.insert(value);
  bool expands = false;
  for (size_t next = 0; next < found.size(); ++next) {
    Operation *op = found[next].getDefiningOp();
    if (isa_and_present<MatmulOp, ProductOp, QuantizeOp>(op) || Reduction(op))
      return false;
    auto unpack = dyn_cast_if_present<UnpackOp>(op);
    expands |= isa_and_present<DequantizeOp>(op) ||
               (unpack &&
                (unpack.getElementsPerWord() > 1 || unpack.straddlesWords()));
    if (op)
      found.insert_range(op->getOperands());
  }
  return expands;
}

/// Whether `value` is stored with the elements of each row out of their order.
bool isRepacked(Value value) {
  auto unpack = value.getDefiningOp<UnpackOp>();
  if (!unpack || !unpack.getOrderAttr())
    return false;
  OrderDigit lowest = unpack.getOrderAttr().getDigits().back();
  return lowest.dim == 1 && lowest.stride > 1;
}

int64_t getK(const Factored &side) {
  return cast<ShapedType>(side.codes.getType()).getShape().back();
}

bool hasDynamicK(MatmulOp op) {
  return ShapedType::isDynamic(op.getLhs().getType().getShape().back()) ||
         ShapedType::isDynamic(op.getRhs().getType().getShape().back());
}

/// An atom that has only lhs in shared memory could not have its rows padded.
bool takesDynamicK(const TensorAtom &atom) {
  return atom.isProven && !atom.takesScales() &&
         atom.inRegisters[0] == atom.inRegisters[1];
}

std::string findStepObstacle(const Placement &placement) {
  int64_t least = placement.atom->getDepth(placement.types[0]);
  for (auto [side, place] : llvm::zip(placement.sides, placement.scales))
    if (place == ScalePlace::EachStep && side.block.back() % least != 0)
      return ("needs scale blocks of a multiple of " + Twine(least) +
              " along K, but got " + Twine(side.block.back()))
          .str();
  return "";
}

void chooseDepth(Placement &placement) {
  const TensorAtom &atom = *placement.atom;
  int64_t most = atom.getMaxDepth(placement.types[0]);
  // Each step ends in a wait for its sums, so there are few.
  if (placement.sharesRhs &&
      llvm::is_contained(placement.scales, ScalePlace::EachStep))
    most *= 2;
  placement.depth = std::gcd(most, atom.getPromotionDepth(placement.types[0]));
  for (auto [side, place] : llvm::zip(placement.sides, placement.scales))
    if (place == ScalePlace::EachStep)
      placement.depth = std::gcd(placement.depth, side.block.back());
  placement.obstacle = findStepObstacle(placement);
}

std::string describeMismatch(ArrayRef<Factored> sides) {
  std::string text = "does not multiply ";
  llvm::raw_string_ostream out(text);
  llvm::interleave(
      sides, out,
      [&](const Factored &side) {
        out << (side.isUnsigned ? "u" : "") << side.getCodeType()
            << (side.zeros ? " with zero points" : "")
            << (side.offsets ? " with offsets" : "");
      },
      " by ");
  return text;
}

/// Whether narrow weights can be multiplied at the rate of FP8 rows: their
/// codes less their zero points are exact in E4M3, and no scale cuts a step
/// short.
bool widensToBytes(const Placement &placement) {
  const Factored &rhs = placement.sides[1];
  Type rows = placement.sides[0].getCodeType();
  return isa<Float8E4M3FNType, Float8E5M2Type>(rows) && !rhs.hasOffsets() &&
         rhs.getCodeType().getIntOrFloatBitWidth() < 8 &&
         codesFit(rhs, Float8E4M3FNType::get(rows.getContext())) &&
         llvm::all_of(
             placement.sides,
             [&](const Factored &side) {
               return side.block.back() % placement.atom->getMaxDepth(rows) ==
                      0;
             });
}

/// The atom reads codes as they are stored, or floats that were widened.
void placeStored(MatmulOp op, Placement &placement) {
  for (auto [i, side] : llvm::enumerate(placement.sides)) {
    if (side.rounded)
      side = {op->getOperand(i)};
    placement.types[i] = side.getCodeType();
    placement.scales[i] = side.block.back() == kWholeDimension
                              ? ScalePlace::AfterLoop
                              : ScalePlace::EachStep;
  }
  auto &[lhs, rhs] = placement.types;
  if (!placement.atom->accepts(lhs, rhs)) {
    Type wider = widensExactly(lhs, rhs) ? rhs : lhs;
    if (widensExactly(lhs, wider) && widensExactly(rhs, wider))
      lhs = rhs = wider;
  }
  bool isWidened =
      !placement.atom->accepts(lhs, rhs) && widensToBytes(placement);
  if (isWidened)
    rhs = Float8E4M3FNType::get(op.getContext());
  if (!placement.atom->accepts(lhs, rhs) ||
      llvm::any_of(ArrayRef(placement.sides).drop_back(isWidened),
                   [](const Factored &side) {
                     return side.isUnsigned || side.zeros || side.offsets;
                   }))
    placement.obstacle = describeMismatch(placement.sides);
  else
    chooseDepth(placement);
}

std::optional<ScalePlace> placeScales(const Factored &side, Type type) {
  if (!codesFit(side, type) || (side.rounded && side.rounded != type))
    return std::nullopt;
  if (side.rounded)
    return ScalePlace::InOperand;
  if (side.hasOffsets())
    return ScalePlace::EachStep;
  if (side.block.back() == kWholeDimension)
    return ScalePlace::AfterLoop;
  bool staysExact = (type.isF16() || type.isBF16()) &&
                    getScales(side).fit(type) && getProducts(side).fit(type);
  return staysExact ? ScalePlace::InOperand : ScalePlace::EachStep;
}

/// Tries each type that the codes can be decoded to, and takes the one that
/// leaves the fewest scales for each step.
void placeDecoded(MatmulOp op, Placement &placement, const Chip *chip) {
  Builder builder(op.getContext());
  const Factored &lhs = placement.sides[0];
  placement.splitsLhs = lhs.getCodeType().isF32();
  Placement best = placement;
  best.obstacle = describeMismatch(placement.sides);
  SetVector<Type> types;
  if (Type own = lhs.getCodeType(); own == placement.sides[1].getCodeType() &&
                                    placement.atom->accepts(own, own))
    types.insert(own);
  // A schedule may have been written for 16 bits.
  ScheduleAttr given = findSchedule(op);
  if (isa<Float8E4M3FNType>(lhs.getCodeType()) && placement.atom->isAsync() &&
      !placement.sharesRhs && widensToBytes(placement) &&
      (!given || given.getDepthRun() != 2))
    types.insert(lhs.getCodeType());
  types.insert_range(ArrayRef<Type>{builder.getI8Type(), builder.getF16Type(),
                                    builder.getBF16Type()});
  for (Type type : types) {
    std::optional<ScalePlace> left = placeScales(lhs, type);
    std::optional<ScalePlace> right = placeScales(placement.sides[1], type);
    if (placement.splitsLhs && type.isBF16())
      left = ScalePlace::AfterLoop;
    if (!left || !right || !placement.atom->accepts(type, type) ||
        (chip && !chip->has(placement.atom->getFeature(type))) ||
        lhs.hasOffsets() ||
        (!type.isInteger() && getElementTypeOrSelf(op.getLhs()).isInteger()))
      continue;
    placement.types = {type, type};
    placement.scales = {*left, *right};
    chooseDepth(placement);
    if (!placement.atom->inRegisters[0] &&
        getK(lhs) * getStorageBytes(type) % kVectorBytes != 0)
      placement.obstacle = "needs rows of a multiple of 16 bytes";
    auto countSteps = [](const Placement &candidate) {
      return llvm::count(candidate.scales, ScalePlace::EachStep);
    };
    if (!best.obstacle.empty() ||
        (placement.obstacle.empty() && getStorageBytes(best.types[0]) > 1 &&
         countSteps(placement) < countSteps(best)))
      best = placement;
  }
  placement = best;
}

/// Decodes weights that are not stored as the 16-bit floats of the rows, for an
/// atom that reads shared memory. Returns whether that works.
bool placeShared(MatmulOp op, Placement &placement, const Chip *chip) {
  const auto &[lhs, rhs] = placement.sides;
  Type type = lhs.getCodeType();
  if (!(type.isF16() || type.isBF16()) || lhs.scales || rhs.hasOffsets() ||
      (rhs.getCodeType() == type && !isExpanded(rhs.codes)))
    return false;
  Placement decoded = placement;
  decoded.sharesRhs = true;
  placeDecoded(op, decoded, chip);
  if (!decoded.obstacle.empty() || decoded.types[0] != type)
    return false;
  placement = decoded;
  return true;
}

/// The bytes of K for each scale if an atom can apply these, or else 0. Codes
/// are paired in bytes, or else each takes one.
int64_t findScaleBlock(const Factored &side, bool isPaired) {
  if (!side.scales || side.zeros || side.offsets || side.rounded ||
      side.block.back() == kWholeDimension)
    return 0;
  Type scale = getElementTypeOrSelf(side.scales);
  int64_t elements = isa<Float8E8M0FNUType>(scale)              ? 32
                     : isPaired && isa<Float8E4M3FNType>(scale) ? 16
                                                                : 0;
  if (!elements || side.block.back() % elements != 0 ||
      (isPaired ? getK(side) % 2 != 0 : !isa<FloatType>(side.getCodeType())))
    return 0;
  return isPaired ? elements / 2 : elements;
}

/// The bytes that hold narrow `codes` in plain order; null if there are none.
Value findBytes(Value codes) {
  auto unpack = codes.getDefiningOp<UnpackOp>();
  return unpack && !unpack.getOrderAttr() &&
                 getElementTypeOrSelf(unpack.getSource()).isInteger(8)
             ? unpack.getSource()
             : Value();
}

/// Whether the copy engine can bring the narrow codes of a side in a mix. Rows
/// of FP4 are worth packing for that.
bool canPad(const Placement &placement, unsigned number) {
  const Factored &side = placement.sides[number];
  return placement.atom->isAsync() && getK(side) % kPaddedCodes == 0 &&
         (findBytes(side.codes) ||
          (number == 0 && isa<Float4E2M1FNType>(side.getCodeType())));
}

/// The atom reads codes and scales as they are stored, narrow codes in their
/// bytes. In a mix, those that cannot be copied become E4M3, which holds them
/// exactly and is multiplied at the same rate.
void placeScaled(Placement &placement) {
  bool isPaired = llvm::all_of(placement.sides, [](const Factored &side) {
    return isa<Float4E2M1FNType>(side.getCodeType());
  });
  placement.block = findScaleBlock(placement.sides[0], isPaired);
  if (!placement.block ||
      placement.block != findScaleBlock(placement.sides[1], isPaired)) {
    placement.obstacle =
        "needs FP4 with E4M3 scales for each 16 on both "
        "sides, or FP4, FP6 or FP8 with E8M0 scales for each 32";
    return;
  }
  for (auto [number, side, type] :
       llvm::enumerate(placement.sides, placement.types)) {
    type = side.getCodeType();
    if (!isNarrowFloat(type))
      continue;
    if (!isPaired && !canPad(placement, number)) {
      type = Float8E4M3FNType::get(type.getContext());
      continue;
    }
    placement.packed[number] = isPaired ? Type() : type;
    side.block.back() = side.block.back() / 8 * type.getIntOrFloatBitWidth();
    type = IntegerType::get(type.getContext(), 8);
    if (Value bytes = findBytes(side.codes))
      side.codes = bytes;
  }
  placement.scales = {ScalePlace::InAtom, ScalePlace::InAtom};
  placement.depth = placement.atom->getMaxDepth(placement.types[0]);
  bool changesRhs = placement.sides[1].getCodeType() != placement.types[1];
  placement.sharesRhs = changesRhs && !placement.atom->decodes();
  if (changesRhs && isPaired)
    placement.obstacle = "needs FP4 weights that are bytes in plain order";
  else if (placement.atom->isAsync() &&
           getK(placement.sides[1]) % kVectorBytes != 0)
    placement.obstacle = "needs rows of a multiple of 16 bytes";
}

/// The fewest rows that the matmul is compiled for, as far as that is known.
int64_t findLeastRows(MatmulOp op, int64_t rows) {
  if (ShapedType::isStaticShape(op.getType().getShape().drop_back()))
    return rows;
  auto range = op->getParentOp()->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
  return range && range.size() > 1 ? std::min(rows, range[1]) : 0;
}

/// Whether scales cut the steps short that would not if both sides were decoded
/// to 16 bits.
bool shortensSteps(const Placement &placement) {
  Type wide = BFloat16Type::get(placement.types[1].getContext());
  return placement.depth < placement.atom->getMaxDepth(placement.types[1]) &&
         llvm::all_of(
             placement.sides,
             [&](const Factored &side) {
               return side.block.back() > placement.depth ||
                      placeScales(side, wide) != ScalePlace::EachStep;
             });
}

/// Whether groups of `rows` gain from a copy of their weights in FP8. In
/// registers, those are decoded again for every 64 or 96 rows. Scales for each
/// column and step would cost the copy's tiles as much.
bool repaysCopy(MatmulOp op, const Placement &placement, int64_t rows) {
  constexpr int64_t kLeastRows = 192, kMostBytes = 1 << 30;
  RankedTensorType weights = op.getRhs().getType();
  GroupKind kind = op.getGroupingAttr().getKind();
  return (kind == GroupKind::Counts || kind == GroupKind::Offsets) &&
         rows >= kLeastRows && placement.scales[1] == ScalePlace::AfterLoop &&
         weights.hasStaticShape() && weights.getNumElements() <= kMostBytes;
}

/// Whether the atom would need a copy of the weights in memory that costs more
/// than it saves.
bool needsCostlyCopy(MatmulOp op, const Placement &placement, int64_t rows) {
  // Repacked bytes reach registers one at a time, so putting them in order pays
  // soon. Narrower codes only gain the rate of 8 bits over that of 16.
  constexpr int64_t kMostUnordered = 128, kMostUnwidened = 1024;
  const Factored &rhs = placement.sides[1];
  bool widens =
      rhs.getCodeType() != placement.types[1] || isExpanded(rhs.codes);
  if (placement.atom->decodes() || placement.sharesRhs ||
      (!widens && !isRepacked(rhs.codes)))
    return false;
  return isSmall(op, rows) || isBatchInvariant(op) ||
         !placement.atom->isProven || (widens && shortensSteps(placement)) ||
         (widens &&
          !isa<Float8E4M3FNType, Float8E5M2Type>(placement.types[1])) ||
         (op.getGroups() ? !widens || !repaysCopy(op, placement, rows)
                         : findLeastRows(op, rows) <=
                               (widens ? kMostUnwidened : kMostUnordered));
}

/// Whether the weights are FP6 in bytes that threads could only load one by
/// one.
bool hasStraddlingWeights(MatmulOp op) {
  auto unpack = factor(op.getRhs()).codes.getDefiningOp<UnpackOp>();
  return unpack && unpack.straddlesWords();
}

bool hasColumnScales(const Placement &placement) {
  ArrayRef<int64_t> block = placement.sides[1].block;
  return placement.scales[1] == ScalePlace::EachStep && block.size() == 2 &&
         block.front() == 1;
}

/// Whether another launch would have to pad codes, or to decode lhs or scales.
bool needsPreparing(const Placement &placement) {
  const auto &[lhs, rhs] = placement.sides;
  if (copiesScales(placement) ||
      (placement.atom->isAsync() && placement.atom->takesScales() &&
       !placement.types[0].isInteger() &&
       lhs.getCodeType() != placement.types[0]))
    return true;
  if (!placement.atom->decodes())
    return rhs.scales &&
           getK(rhs) * getStorageBytes(placement.types[1]) % kVectorBytes != 0;
  return !placement.atom->inRegisters[0] &&
         (lhs.getCodeType() != placement.types[0] || lhs.zeros ||
          placement.scales[0] == ScalePlace::InOperand);
}

} // namespace

bool qgemm::copiesScales(const Placement &placement) {
  Value scales = placement.sides[1].scales;
  return placement.sharesRhs && placement.scales[1] == ScalePlace::EachStep &&
         isExpanded(scales);
}

Shifts qgemm::chooseShifts(const Factored &side, Type type) {
  // More than this would cost sums of ordinary size their range.
  constexpr int64_t kMaxLeftOver = 8;
  auto codes = dyn_cast<FloatType>(side.getCodeType());
  if (!codes || codes.getWidth() >= 8 || side.rounded)
    return {};
  auto wide = cast<FloatType>(type);
  int64_t down = APFloat::semanticsMinExponent(wide.getFloatSemantics()) -
                 APFloat::semanticsMinExponent(codes.getFloatSemantics());
  int64_t up = std::min(Numbers::of(wide).top - getScales(side).top, -down);
  Numbers product = getNumbers(side).times(getScales(side));
  product.quantum += down + up;
  if (down + up < -kMaxLeftOver || !product.fit(type))
    return {};
  return {int(down), int(up)};
}

ScheduleAttr qgemm::findSchedule(MatmulOp op) {
  ScheduleAttr own = ScheduleAttr::of(op);
  return own ? own : ScheduleAttr::of(op->getParentOp());
}

bool qgemm::hasDynamicBatch(MatmulOp op) {
  return op.getGroups() && op.getRhs().getType().isDynamicDim(0);
}

int64_t qgemm::guessRows(MatmulOp op) {
  if (isBatchInvariant(op))
    return kNominalExtent;
  ArrayRef<int64_t> rows = op.getType().getShape().drop_back();
  if (hasDynamicBatch(op))
    rows = rows.drop_front();
  std::optional<int64_t> total;
  if (auto most = op->getAttrOfType<IntegerAttr>(kMostRowsAttr))
    total = most.getValue().getSExtValue();
  else if (ShapedType::isStaticShape(rows))
    total = ShapedType::getNumElements(rows);
  return guessGroupRows(op.getGroupingAttr(),
                        op.getRhs().getType().getDimSize(0), total);
}

bool qgemm::isSmall(MatmulOp op, int64_t rows) {
  // A few microseconds of work, which is what a launch costs.
  constexpr double kFewProducts = 1 << 29;
  RankedTensorType weights = op.getRhs().getType();
  return rows <= kMemoryBoundRows ||
         op->getParentOp()->hasAttr(kOneKernelAttr) ||
         (weights.hasStaticShape() &&
          double(rows) * double(weights.getNumElements()) <= kFewProducts);
}

Placement qgemm::place(MatmulOp op, const TensorAtom &atom, const Chip *chip) {
  Placement placement;
  placement.atom = &atom;
  placement.sides = {factor(op.getLhs()), factor(op.getRhs())};
  if (op.getStrict())
    placement.obstacle = "cannot compensate a strict sum";
  else if (getK(placement.sides[0]) == 0 || getK(placement.sides[1]) == 0)
    placement.obstacle = "needs a K of 1 or more";
  else if (hasDynamicK(op) && !takesDynamicK(atom))
    placement.obstacle = "needs a static K";
  else if (op.getGroups() && !atom.decodes() && !hasDynamicK(op) &&
           llvm::any_of(placement.sides, [](const Factored &side) {
             return getK(side) * getStorageBytes(side.getCodeType()) %
                        kVectorBytes !=
                    0;
           }))
    placement.obstacle = "needs rows of a multiple of 16 bytes for groups";
  else if (atom.takesScales())
    placeScaled(placement);
  else if (atom.decodes())
    placeDecoded(op, placement, chip);
  else if (!atom.has(AtomTraits::TensorMemory) ||
           !placeShared(op, placement, chip))
    placeStored(op, placement);
  if (placement.obstacle.empty() && atom.has(AtomTraits::WeightsFirst) &&
      (op.getGroups() || !hasColumnScales(placement)))
    placement.obstacle = "needs weights without groups, whose rows have their "
                         "own scales for each step";
  if (!placement.obstacle.empty())
    placement.obstacle =
        (stringifyAtom(atom.atom) + " " + placement.obstacle).str();
  return placement;
}

Placement qgemm::placeBest(MatmulOp op, const Chip &chip, int64_t rows) {
  SetVector<const TensorAtom *> atoms;
  for (const TensorAtom &atom : getTensorAtoms())
    if (rows <= kMemoryBoundRows && atom.usesRing() &&
        (!atom.isAsync() || (atom.takesScales() && hasStraddlingWeights(op))))
      atoms.insert(&atom);
  atoms.insert_range(llvm::make_pointer_range(getTensorAtoms()));
  Placement refusal;
  for (const TensorAtom *atom : atoms) {
    // Only the cost model knows whether such an atom's tiles fit.
    if (!chip.has(atom->feature) || atom->has(AtomTraits::WeightsFirst) ||
        (!atom->isProven && op->getParentOp()->hasAttr(kPortableAttr)))
      continue;
    Placement placement = place(op, *atom, &chip);
    if (placement.obstacle.empty() &&
        chip.has(atom->getFeature(placement.types[0])) &&
        !needsCostlyCopy(op, placement, rows) &&
        !(op.getGroups() && copiesScales(placement)) &&
        !(needsPreparing(placement) && isSmall(op, rows)))
      return placement;
    // The chip's most general tensor-core atom gives the reason.
    if (refusal.obstacle.empty() && !atom->isAsync() && !atom->takesScales() &&
        atom->traits != AtomTraits::None)
      refusal.obstacle = placement.obstacle;
  }
  if (place(op, *findTensorAtom(Atom::MmaSync), nullptr).obstacle.empty())
    refusal.obstacle += (" on " + chip.name).str();
  return refusal;
}
