#include "ColumnMoves.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<int64_t> qgemm::tabulate(AffineExpr expr, Interval columns) {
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
qgemm::matchColumnMove(AffineExpr expr, Columns columns, int64_t width) {
  constexpr int64_t kWidestBlock = 1024;
  Interval span = {columns.low, columns.period ? width - 1 : columns.high};
  SmallVector<int64_t> values = tabulate(expr, span);
  int64_t unit = columns.getUnit();
  for (int64_t block = 1;
       !values.empty() && block <= std::min(unit, kWidestBlock); ++block) {
    if (unit % block != 0)
      continue;
    ColumnMove move;
    if (block == 1 && columns.low < columns.high)
      move.stride = std::max<int64_t>(values[1] - values[0], 1);
    int64_t first = values[0] - llvm::mod(values[0], block);
    move.shift = first - move.stride * span.low;
    move.columns =
        llvm::map_to_vector<1>(ArrayRef(values).take_front(block),
                               [&](int64_t value) { return value - first; });
    if (llvm::all_of(move.columns,
                     [&](int64_t own) { return own >= 0 && own < block; }) &&
        llvm::all_of(llvm::seq_inclusive(span.low, span.high), [&](int64_t at) {
          return !columns.contains(at) ||
                 values[at - span.low] ==
                     move.stride * move.getMoved(at) + move.shift;
        }))
      return move;
  }
  return std::nullopt;
}

/// `narrowMove` for one `block`. Columns that nothing needs stay where they
/// are.
static SmallVector<int64_t, 1>
fitMove(const ColumnMove &move, const llvm::BitVector &needed, int64_t block) {
  auto columns = llvm::to_vector<1>(llvm::seq(block));
  llvm::BitVector isFixed(block);
  for (int64_t at : needed.set_bits()) {
    int64_t own = at % block, source = move.getMoved(at) - (at - own);
    if (source < 0 || source >= block ||
        (isFixed[own] && columns[own] != source))
      return {};
    columns[own] = source;
    isFixed.set(own);
  }
  return columns;
}

SmallVector<int64_t, 1> qgemm::narrowMove(const ColumnMove &move,
                                          const llvm::BitVector &needed) {
  auto whole = int64_t(move.columns.size());
  if (whole == 1)
    return move.columns;
  // All tiles can hold a power of two.
  for (bool isPowerOfTwo : {true, false})
    for (int64_t block = 1; block <= kMaxAccumulatorColumns; ++block)
      if (llvm::isPowerOf2_64(block) == isPowerOfTwo && whole % block == 0)
        if (auto columns = fitMove(move, needed, block); !columns.empty())
          return columns;
  return {};
}

namespace {

/// Computes the integers in a linalg op's body that follow from the column.
class BodyTables {
public:
  BodyTables(AffineMap loops, int64_t width) : loops(loops), width(width) {}

  /// At each column; empty if anything else matters.
  SmallVector<int64_t> compute(Value scalar, int depth = 0) const {
    constexpr int kMaxDepth = 4;
    Operation *op = scalar.getDefiningOp();
    if (auto constant = dyn_cast_if_present<arith::ConstantIndexOp>(op))
      return SmallVector<int64_t>(width, constant.value());
    if (auto index = dyn_cast_if_present<linalg::IndexOp>(op))
      return tabulate(loops.getResult(index.getDim()), {0, width - 1});
    if (depth > kMaxDepth ||
        !isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp,
                         arith::AndIOp, arith::CmpIOp>(op) ||
        !op->getOperand(0).getType().isIndex())
      return {};
    SmallVector<int64_t> values = compute(op->getOperand(0), depth + 1),
                         others = compute(op->getOperand(1), depth + 1);
    for (auto [value, other] : llvm::zip(values, others))
      value = apply(op, value, other);
    return others.empty() ? others : values;
  }

private:
  static int64_t apply(Operation *op, uint64_t lhs, uint64_t rhs) {
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return arith::applyCmpPredicate(compare.getPredicate(), APInt(64, lhs),
                                      APInt(64, rhs));
    return int64_t(isa<arith::AddIOp>(op)   ? lhs + rhs
                   : isa<arith::SubIOp>(op) ? lhs - rhs
                   : isa<arith::MulIOp>(op) ? lhs * rhs
                                            : lhs & rhs);
  }

  AffineMap loops;
  int64_t width;
};

} // namespace

SmallVector<llvm::BitVector>
qgemm::findNeededColumns(Read read, const llvm::BitVector &needed) {
  auto op = read.first.getDefiningOp<linalg::LinalgOp>();
  if (!op || op->getNumResults() != 1)
    return {};
  BodyTables tables(ReadRules::getLoopIndices(op, read), needed.size());
  DenseMap<Value, llvm::BitVector> uses;
  uses[op.getBlock()->back().getOperand(0)] = needed;
  for (Operation &inner : llvm::reverse(op.getBlock()->without_terminator())) {
    llvm::BitVector own(needed.size());
    for (Value result : inner.getResults())
      own |= uses.lookup(result);
    SmallVector<llvm::BitVector> operands(inner.getNumOperands(), own);
    if (auto select = dyn_cast<arith::SelectOp>(inner))
      for (auto [at, holds] :
           llvm::enumerate(tables.compute(select.getCondition())))
        operands[holds ? 2 : 1].reset(at);
    for (auto [operand, columns] : llvm::zip(inner.getOperands(), operands))
      uses[operand] |= columns;
  }
  SmallVector<llvm::BitVector> found;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (op.payloadUsesValueFromOperand(operand))
      found.push_back(uses.lookup(op.getMatchingBlockArgument(operand)));
  return found;
}
