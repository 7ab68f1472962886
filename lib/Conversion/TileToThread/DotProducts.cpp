// Multiplies the rows of bytes that one thread holds, a word at a time.
#include "Fragments.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Emission/Operands.h"

using namespace mlir;
using namespace mlir::qgemm;

Value qgemm::buildDotProducts(ImplicitLocOpBuilder &b, MmaOp op, int64_t depth,
                              VectorType type) {
  constexpr int64_t kWordBytes = 4;
  // Any order of K will do, as long as both operands have it.
  int64_t stride = findCheapestStride(b, op->getOperand(1), depth);
  std::array<SmallVector<Value>, 2> words;
  for (unsigned side : {0, 1})
    for (Value word : packOperand(b, op->getOperand(side), stride))
      words[side].push_back(LLVM::BitcastOp::create(
          b, VectorType::get(kWordBytes, b.getI8Type()), word));

  SmallVector<Value> sums = getInitialSums(b, op, type);
  size_t perRow = depth / kWordBytes, columns = words[1].size() / perRow;
  for (size_t step = 0; step < perRow; ++step)
    for (auto [i, sum] : llvm::enumerate(sums))
      sum = NVVM::DotAccumulate4WayOp::create(
          b, sum.getType(), words[0][i / columns * perRow + step],
          NVVM::DotAccumulateType::SIGNED,
          words[1][i % columns * perRow + step],
          NVVM::DotAccumulateType::SIGNED, sum);
  return vector::FromElementsOp::create(b, type, sums);
}
