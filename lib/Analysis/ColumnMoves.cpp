#include "ColumnMoves.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The value of `expr` at each of `columns`; empty if anything else matters.
static SmallVector<int64_t> tabulate(AffineExpr expr, Interval columns) {
  if (expr == getAffineDimExpr(1, expr.getContext()))
    return llvm::to_vector(llvm::seq_inclusive(columns.low, columns.high));
  if (std::optional<int64_t> value = getConstant(expr))
    return SmallVector<int64_t>(columns.high - columns.low + 1, *value);
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return {};
  SmallVector<int64_t> values = tabulate(binary.getLHS(), columns);
  SmallVector<int64_t> others = tabulate(binary.getRHS(), columns);
  AffineExprKind kind = expr.getKind();
  if (others.empty())
    return {};
  for (auto [value, other] : llvm::zip(values, others)) {
    bool fails = false;
    if (kind == AffineExprKind::Add)
      fails = llvm::AddOverflow(value, other, value);
    else if (kind == AffineExprKind::Mul)
      fails = llvm::MulOverflow(value, other, value);
    else if (other < 1)
      fails = true;
    else if (kind == AffineExprKind::Mod)
      value = llvm::mod(value, other);
    else if (kind == AffineExprKind::FloorDiv)
      value = llvm::divideFloorSigned(value, other);
    else
      value = llvm::divideCeilSigned(value, other);
    if (fails)
      return {};
  }
  return values;
}

std::optional<ColumnMove>
qgemm::matchColumnMove(AffineExpr expr, Interval columns, int64_t limit) {
  SmallVector<int64_t> values = tabulate(expr, columns);
  auto count = static_cast<int64_t>(values.size());
  for (int64_t block = 1; count > 0 && block <= limit &&
                          columns.low % block == 0 && count % block == 0;
       block *= 2) {
    ColumnMove move;
    if (block == 1 && count > 1)
      move.stride = std::max<int64_t>(values[1] - values[0], 1);
    move.flip = llvm::mod(values[0], block);
    move.shift = values[0] - move.stride * (columns.low + move.flip);
    for (int64_t bit = 1; bit < block; bit *= 2)
      if (values[bit] == values[0])
        move.clear |= bit;
    if (llvm::all_of(llvm::seq(count), [&](int64_t at) {
          int64_t moved = ((columns.low + at) & ~move.clear) ^ move.flip;
          return values[at] == move.stride * moved + move.shift;
        }))
      return move;
  }
  return std::nullopt;
}
