#include "Exactness.h"

#include "qgemm/Dialect/QuantOps.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct IntegerRange {
  int64_t low, high;
};

IntegerRange getRange(Value integers, bool isUnsigned) {
  unsigned bits = getElementTypeOrSelf(integers).getIntOrFloatBitWidth();
  if (APInt value; matchPattern(integers, m_ConstantInt(&value))) {
    int64_t only = isUnsigned ? value.getZExtValue() : value.getSExtValue();
    return {only, only};
  }
  if (isUnsigned)
    return {0, int64_t(llvm::maxUIntN(bits))};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

/// The range of the codes less their zero points' whole parts.
IntegerRange getDifferences(const Factored &side) {
  IntegerRange codes = getRange(side.codes, side.isUnsigned);
  if (!side.zeros)
    return codes;
  int64_t width = llvm::maxUIntN(side.getCodeType().getIntOrFloatBitWidth());
  if (side.hasFractionalZeros())
    return {-width, width};
  IntegerRange zeros = getRange(side.zeros, side.isUnsigned);
  return {codes.low - zeros.high, codes.high - zeros.low};
}

} // namespace

Numbers qgemm::getNumbers(const Factored &side) {
  if (auto type = dyn_cast<FloatType>(side.getCodeType()))
    return Numbers::of(type);
  auto [low, high] = getDifferences(side);
  int64_t bits = llvm::Log2_64_Ceil(std::max({-low, high, int64_t{2}}));
  return {bits, 0, bits};
}

bool qgemm::codesFit(const Factored &side, Type type) {
  if (isa<FloatType>(type))
    return getNumbers(side).fit(type);
  if (!side.getCodeType().isInteger())
    return false;
  auto [low, high] = getDifferences(side);
  unsigned bits = type.getIntOrFloatBitWidth();
  return llvm::isIntN(bits, low) && llvm::isIntN(bits, high);
}

Numbers qgemm::getScales(const Factored &side) {
  return Numbers::of(cast<FloatType>(getElementTypeOrSelf(side.scales)));
}

Numbers qgemm::getProducts(const Factored &side) {
  Numbers products = getNumbers(side).times(getScales(side));
  // Rounding to codes and powers of two gives no bit below the source's last.
  auto op = side.codes.getDefiningOp<QuantizeOp>();
  if (!op || op.getRecipe() || side.scales.getDefiningOp() != op ||
      side.zeros || op.getFormat().getGlobalType() ||
      getScales(side).precision != 1 ||
      op.getFormat().getBlock() != ArrayRef(side.block))
    return products;
  Type source = getElementTypeOrSelf(op.getSource());
  products.quantum =
      std::max(products.quantum, Numbers::of(cast<FloatType>(source)).quantum);
  return products;
}

bool qgemm::widensExactly(Type from, Type to) {
  auto narrow = dyn_cast<FloatType>(from), wide = dyn_cast<FloatType>(to);
  return narrow && wide &&
         APFloat::isRepresentableBy(narrow.getFloatSemantics(),
                                    wide.getFloatSemantics());
}
