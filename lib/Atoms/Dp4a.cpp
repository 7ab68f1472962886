// Multiplies the rows of bytes that one thread holds, a word at a time.
#include "Family.h"

using namespace mlir;
using namespace mlir::qgemm;

// Four instructions, which take what one load brings.
const TensorAtom qgemm::kDp4a = {
    Atom::Dp4a,      Feature::None,          /*inRegisters=*/{true, true},
    /*warps=*/1,
    /*unit=*/{1, 1}, /*largest=*/{1, 1},     /*depthBytes=*/16,
    acceptsBytes,    getUsualPromotionDepth, getPlainLayout,
    AtomTraits::None};

static Value multiply(ImplicitLocOpBuilder &b, const MmaFragments &fragments) {
  int64_t depth = fragments.layouts[1].getShape()[1];
  constexpr int64_t kWordBytes = 4;
  // Any order of K will do, as long as both operands have it.
  int64_t stride = findCheapestStride(b, fragments.operands[1], depth);
  std::array<SmallVector<Value>, 2> words;
  for (unsigned side : {0, 1})
    for (Value word : packOperand(b, fragments.operands[side], stride))
      words[side].push_back(LLVM::BitcastOp::create(
          b, VectorType::get(kWordBytes, b.getI8Type()), word));

  SmallVector<Value> sums = getInitialSums(b, fragments);
  size_t perRow = depth / kWordBytes, columns = words[1].size() / perRow;
  for (size_t step = 0; step < perRow; ++step)
    for (auto [i, sum] : llvm::enumerate(sums))
      sum = NVVM::DotAccumulate4WayOp::create(
          b, sum.getType(), words[0][i / columns * perRow + step],
          NVVM::DotAccumulateType::SIGNED,
          words[1][i % columns * perRow + step],
          NVVM::DotAccumulateType::SIGNED, sum);
  return vector::FromElementsOp::create(b, fragments.type, sums);
}

namespace mlir::qgemm::atoms {

struct Dp4a : AtomBase<Dp4a, kDp4a> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.dp4a";

  LayoutAttr getOperandLayout(const Arrangement &plan, unsigned side,
                              int64_t depth) const {
    LayoutAttr sums = getSumLayout(plan);
    return sums ? LayoutAttr::getSimplified(getContext(), sums.getDigits(side),
                                            {{Owner::Reg, depth}})
                : LayoutAttr();
  }
  Value buildInstructions(ImplicitLocOpBuilder &b,
                          const MmaFragments &fragments) const {
    return multiply(b, fragments);
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addDp4aAtom(QGemmDialect &dialect) {
  dialect.addAtom<atoms::Dp4a>();
}
