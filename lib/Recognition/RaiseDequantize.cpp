// Finds ((code - zero point) * scale) * global scale + offset.
#include "Origin.h"
#include "Raise.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

namespace {

struct Decoding {
  /// The product of the centred code and the scale.
  Element product;
  Origin code;
  std::optional<Origin> zero;
  Element scale;
  std::optional<Element> global = std::nullopt, offset = std::nullopt;
  BlockShape block = {};
  /// A step before the product that rounds or wraps, though ours would not.
  Operation *inexact = nullptr;
};

/// Splits `centred` into the code and the zero point.
Decoding splitCentred(const Element &product, const Element &centred,
                      const Element &scale) {
  Origin origin = Origin::of(centred);
  Decoding decoding{product, origin, std::nullopt, scale};
  decoding.inexact = origin.rounding;
  const Element &difference = origin.element;
  if (!difference.is<arith::SubFOp, arith::SubIOp>())
    return decoding;

  Origin code = Origin::of(difference.getOperand(0));
  Origin zero = Origin::ofExact(difference.getOperand(1));
  Type type = difference.getType();
  bool isExact = true;
  if (type.isInteger()) {
    isExact = Bounds::ofInteger(type, origin.isUnsigned)
                  .contains(origin.getDifferenceBounds());
    // What wraps in the width of a code is a code.
    if (!isExact && isCodeType(type))
      return decoding;
  } else if (!type.isF32()) {
    std::optional<double> number = zero.element.getNumber(zero.isUnsigned);
    isExact = code.element.getType().isInteger() &&
              (number ? *number == std::rint(*number)
                      : zero.element.getType().isInteger());
    if (isExact) {
      Bounds lhs = code.getBounds();
      Bounds rhs = number ? Bounds{*number, *number} : zero.getBounds();
      isExact = Bounds{lhs.low - rhs.high, lhs.high - rhs.low}.isExactIn(type);
    }
  }
  if (code.rounding || !isExact)
    decoding.inexact = code.rounding ? code.rounding : difference.getOp();
  decoding.code = code;
  std::optional<double> number = zero.element.getNumber();
  if (number != 0 || std::signbit(*number))
    decoding.zero = zero;
  return decoding;
}

/// Accepts the operands of `product` as a code and a scale if there is a code
/// for each point and a scale for each block.
std::optional<Decoding> matchOperands(const Domain &domain,
                                      const Element &product, unsigned side) {
  Element scale = product.getOperand(1 - side);
  Decoding decoding = splitCentred(product, product.getOperand(side), scale);
  bool isScaling = product.is<arith::ScalingExtFOp>();
  if (!isScaling)
    decoding.scale = findStoredScale(scale);
  Type code = decoding.code.element.getType();
  if (!isCodeType(code) && !(isa<FloatType>(code) && !isRealType(code) &&
                             code.getIntOrFloatBitWidth() <= 8))
    return std::nullopt;
  std::optional<BlockShape> points = domain.getBlock(decoding.code.element);
  std::optional<BlockShape> block = domain.getBlock(decoding.scale);
  std::optional<BlockShape> zeros =
      decoding.zero ? domain.getBlock(decoding.zero->element) : block;
  if (!points || !block || !zeros || !domain.isPoint(*points) ||
      (!isScaling && domain.isPoint(*block)))
    return std::nullopt;
  decoding.block = intersect(*block, *zeros);
  return decoding;
}

std::optional<Decoding> matchProduct(const Domain &domain,
                                     const Element &product) {
  if (product.is<arith::ScalingExtFOp>())
    return matchOperands(domain, product, 0);
  if (product.is<arith::MulFOp>())
    for (unsigned side : {0, 1})
      if (std::optional<Decoding> found = matchOperands(domain, product, side))
        return found;
  return std::nullopt;
}

std::optional<Decoding> matchWithGlobal(const Domain &domain,
                                        const Element &value) {
  if (std::optional<Decoding> found = matchProduct(domain, value))
    return found;
  if (!value.is<arith::MulFOp>() || !value.getType().isF32())
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    Element global = value.getOperand(1 - side);
    if (domain.getBlock(global) !=
        BlockShape(domain.getShape().size(), kWholeDimension))
      continue;
    if (std::optional<Decoding> found =
            matchProduct(domain, value.getOperand(side))) {
      found->global = global;
      return found;
    }
  }
  return std::nullopt;
}

std::optional<Decoding> matchWithOffset(const Domain &domain,
                                        const Element &value) {
  if (!value.is<arith::AddFOp>() || !value.getType().isF32())
    return matchWithGlobal(domain, value);
  for (unsigned side : {0, 1}) {
    std::optional<Decoding> found =
        matchWithGlobal(domain, value.getOperand(side));
    Element offset = value.getOperand(1 - side);
    if (Element narrow = Origin::ofExact(offset).element;
        isRealType(narrow.getType()))
      offset = narrow;
    // Anything that does not follow the blocks is a bias.
    if (found && domain.getBlock(offset) == found->block) {
      found->offset = offset;
      return found;
    }
  }
  return std::nullopt;
}

/// Whether `value` rounds an f32 as the result of `qgemm.dequantize` does.
bool isFinalRounding(const Element &value) {
  auto truncate = dyn_cast_if_present<arith::TruncFOp>(value.getOp());
  return truncate && isRealType(value.getType()) &&
         value.getOperand(0).getType().isF32() &&
         truncate.getRoundingmode().value_or(
             arith::RoundingMode::to_nearest_even) ==
             arith::RoundingMode::to_nearest_even;
}

/// `arith.scaling_extf` keeps only a scale's exponent, in the result's type.
Value keepExponents(ImplicitLocOpBuilder &builder, Value scales, Type result) {
  auto type = cast<ShapedType>(scales.getType());
  if (!isa<Float8E8M0FNUType>(type.getElementType()))
    scales = ConvertOp::create(builder,
                               type.clone(builder.getType<Float8E8M0FNUType>()),
                               scales, Rounding::TowardZero);
  return result.isF16() ? ConvertOp::create(builder, type.clone(result), scales)
                        : scales;
}

std::optional<Decoding> match(const Domain &domain, const Element &value) {
  return matchWithOffset(domain,
                         isFinalRounding(value) ? value.getOperand(0) : value);
}

} // namespace

bool recognition::decodesCodes(const Domain &domain, const Element &element) {
  return element.is<DequantizeOp>() || match(domain, element);
}

// A product of two 16-bit floats is exact in f32, so rounding it afterwards
// gives what a multiplication in 16 bits does.
Value recognition::raiseDequantize(ImplicitLocOpBuilder &builder,
                                   const Domain &domain, const Element &result,
                                   const NearMissHandler &handler) {
  std::optional<Decoding> found = match(domain, result);
  if (!found)
    return nullptr;
  auto &[product, code, zero, scale, global, offset, block, inexact] = *found;
  NearMiss miss{handler, DequantizeOp::getOperationName()};
  Type codeType = code.element.getType();
  if (!isCodeType(codeType))
    return miss(product.getOp(),
                "expected float codes of f4E2M1FN, f6E2M3FN, f6E3M2FN, "
                "f8E4M3FN or f8E5M2, but got ",
                codeType);
  if (!isRealType(product.getType()))
    return miss(product.getOp(),
                "expected a product in f32, f16 or bf16, but got ",
                product.getType());
  if (!isRealType(scale.getType()) && product.is<arith::ScalingExtFOp>() &&
      !isa<Float8E8M0FNUType>(scale.getType()))
    return miss(product.getOp(),
                "expected scales of f8E8M0FNU, f32, f16 or bf16, but got ",
                scale.getType());
  if (inexact)
    return miss(inexact, "expected exact steps before the scale, but this ",
                inexact->getName(), " to ",
                getElementTypeOrSelf(inexact->getResult(0)),
                " can round or wrap");
  if (zero && !codeType.isInteger())
    return miss(product.getOp(),
                "expected integer codes with a zero point, but got ", codeType);
  if (zero && zero->element.getType().isInteger() &&
      !zero->getBounds().isExactIn(builder.getF32Type()))
    return miss(product.getOp(),
                "expected zero points that are exact in f32, but got ",
                zero->element.getType());

  Value codes = domain.build(builder, code.element);
  Value scales = domain.buildPerBlock(builder, scale, block);
  if (product.is<arith::ScalingExtFOp>())
    scales = keepExponents(builder, scales, product.getType());
  Value zeroPoints = zero ? buildZeroPoints(builder, domain, *zero, block,
                                            codeType, code.isUnsigned)
                          : Value();
  Value globalScale = global ? domain.build(builder, *global, {}) : Value();
  Value offsets =
      offset ? domain.buildPerBlock(builder, *offset, block) : Value();
  return DequantizeOp::create(
      builder, RankedTensorType::get(domain.getShape(), result.getType()),
      codes, scales, zeroPoints, globalScale, offsets,
      getFormat(codeType, code.isUnsigned, block, scales, zeroPoints,
                globalScale, offsets));
}
