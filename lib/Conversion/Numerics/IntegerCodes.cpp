#include "Codes.h"
#include "qgemm/Emission/PTXInstructions.h"

using namespace mlir;
using namespace mlir::qgemm;

Expr qgemm::joinCodes(ArrayRef<Expr> codes, unsigned width) {
  Expr word = codes.front();
  for (unsigned i = 1; i < codes.size(); ++i)
    word = word | (codes[i] << i * width);
  return word;
}

Expr qgemm::encodeIntegers(ArrayRef<Expr> values, const Encoding &encoding,
                           const Chip &chip) {
  unsigned width = encoding.width();
  // A signed word holds every narrower result, signed or not.
  SmallVector<Expr> codes = llvm::map_to_vector(values, [&](Expr x) {
    return ptx::roundToInteger(x, encoding.rounding,
                               encoding.isUnsigned && width == 32);
  });
  if (width == 32 || (codes.size() == 1 && !encoding.saturate))
    return codes.front();

  if (llvm::isPowerOf2_32(width) &&
      chip.has(Feature::PackedIntegerConversion)) {
    Expr word = codes.front().constant(0);
    for (unsigned pair = llvm::divideCeil(codes.size(), 2); pair-- > 0;)
      word = ptx::packSaturated(codes[2 * pair], getOrZero(codes, 2 * pair + 1),
                                word, width, encoding.isUnsigned);
    return word;
  }

  double range = std::ldexp(1.0, width);
  double lowest = encoding.isUnsigned ? 0 : -range / 2;
  for (Expr &code : codes) {
    if (encoding.saturate) {
      code = code.create<arith::MaxSIOp>(code, code.constant(lowest));
      code =
          code.create<arith::MinSIOp>(code, code.constant(lowest + range - 1));
    }
    code = code & (range - 1);
  }
  return joinCodes(codes, width);
}

SmallVector<Expr> qgemm::decodeIntegers(Expr word, unsigned count,
                                        const Encoding &encoding,
                                        bool roundsAgain) {
  unsigned width = encoding.width();
  Type f32 = word.builder().getF32Type();
  SmallVector<Expr> values;
  if (count == 1 || 8 % width != 0) {
    for (unsigned i = 0; i < count; ++i) {
      Expr code = (word >> i * width).resize(width);
      if (roundsAgain)
        values.push_back(roundToOddF32(code, encoding.isUnsigned));
      else if (encoding.isUnsigned)
        values.push_back(code.cast<arith::UIToFPOp>(f32));
      else
        values.push_back(code.cast<arith::SIToFPOp>(f32));
    }
    return values;
  }

  // A byte in the mantissa of 2^23 adds its value to it. That is two fast
  // instructions, where the conversion unit has an eighth of the rate.
  constexpr uint32_t kTwoTo23 = 0x4B000000, kEachByte = 0x01010101;
  uint32_t bias = encoding.isUnsigned ? 0 : 1u << (width - 1);
  unsigned perByte = 8 / width;
  SmallVector<Expr> spread;
  for (unsigned i = 0; i < perByte; ++i)
    spread.push_back(((word >> i * width) & ((1u << width) - 1) * kEachByte) ^
                     bias * kEachByte);
  for (unsigned i = 0; i < count; ++i) {
    unsigned byte = i / perByte;
    Expr sum = ptx::permuteBytes(spread[i % perByte], kTwoTo23, 0x7650 + byte);
    values.push_back(sum.asF32() - (0x1p23 + bias));
  }
  return values;
}
