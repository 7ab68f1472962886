#include "Swapped.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Lanes that read 16 bytes each from two neighbouring rows would meet in the
/// same banks, so they take rows that are four apart.
static bool spreadsRows(const Arrangement &plan) {
  return plan.depthRun * plan.elementBytes == 16;
}

/// The instruction's 16 rows are columns of the tile. They come from registers,
/// so any thread may take any of them.
LayoutAttr qgemm::getSwappedLayout(MLIRContext *context,
                                   const Arrangement &plan, int64_t rowWarps) {
  auto [rows, columns] = plan.shape;
  if (plan.warps % (rowWarps * plan.teams) != 0 ||
      (rowWarps > 1 && !llvm::isPowerOf2_64(plan.warps)))
    return {};
  int64_t columnWarps = plan.warps / (rowWarps * plan.teams);
  int64_t near = std::max<int64_t>(plan.run, 2);
  if (rows % (8 * rowWarps) != 0 || columns % (8 * near * columnWarps) != 0 ||
      !llvm::isPowerOf2_64(columns / columnWarps))
    return {};
  SmallVector<LayoutDigit> rowDigits = {
      {Owner::Warp, rowWarps, columnWarps * plan.teams},
      {Owner::Reg, rows / (8 * rowWarps)},
      {Owner::Lane, 4},
      {Owner::Reg, 2}};
  if (spreadsRows(plan))
    std::swap(rowDigits[2], rowDigits[3]);
  return LayoutAttr::getSimplified(
      context, rowDigits,
      {{Owner::Warp, columnWarps, plan.teams},
       {Owner::Reg, columns / (8 * plan.run * columnWarps)},
       {Owner::Lane, 8, 4},
       {Owner::Reg, plan.run}});
}

LayoutAttr qgemm::getSwappedOperandLayout(LayoutAttr sums,
                                          const Arrangement &plan,
                                          unsigned side, int64_t depth) {
  if (!sums || plan.depthRun < 1 || depth % (4 * plan.depthRun) != 0)
    return {};
  SmallVector<LayoutDigit> rows(sums.getDigits(side));
  if (side == 0) {
    // Eight groups of lanes hold the rows that four lanes hold in the result.
    llvm::erase_if(rows, [](const LayoutDigit &digit) {
      return digit.owner != Owner::Warp;
    });
    int64_t warps = rows.empty() ? 1 : rows.front().extent;
    rows.push_back({Owner::Reg, plan.shape[0] / (8 * warps)});
    if (spreadsRows(plan))
      rows.append({{Owner::Lane, 2, 4}, {Owner::Lane, 4, 8}});
    else
      rows.push_back({Owner::Lane, 8, 4});
  }
  return LayoutAttr::getSimplified(sums.getContext(), rows,
                                   {{Owner::Reg, depth / (4 * plan.depthRun)},
                                    {Owner::Lane, 4},
                                    {Owner::Reg, plan.depthRun}});
}

SmallVector<Value *> qgemm::getSwappedSums(MutableArrayRef<Value> sums,
                                           int64_t columns, int64_t pair) {
  SmallVector<Value *> fragment;
  for (size_t row = 0; row < sums.size() / columns; row += 2)
    for (int64_t column : {2 * pair, 2 * pair + 1})
      fragment.append(
          {&sums[row * columns + column], &sums[(row + 1) * columns + column]});
  return fragment;
}

SmallVector<Value> qgemm::getSwappedWords(ArrayRef<Value> words,
                                          int64_t columns, int64_t pair,
                                          int64_t step) {
  int64_t perRow = int64_t(words.size()) / columns;
  ArrayRef<Value> first = words.drop_front(2 * pair * perRow + 2 * step);
  return {first[0], first[perRow], first[1], first[perRow + 1]};
}
