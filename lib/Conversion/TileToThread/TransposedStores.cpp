// Stores a tile whose rows are next to each other in memory.
#include "Fragments.h"

#include "qgemm/Analysis/IndexMath.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// One bit of a row or a column. `stride` is that of a register's number too.
using Bits = SmallVector<LayoutDigit>;

/// For rows and columns, from the least significant. Nothing if an extent is
/// no power of two.
std::optional<std::array<Bits, 2>> listBits(LayoutAttr layout) {
  std::array<Bits, 2> bits;
  int64_t registers = 1;
  for (unsigned dim : {1, 0}) {
    for (const LayoutDigit &digit : llvm::reverse(layout.getDigits(dim))) {
      if (!llvm::isPowerOf2_64(digit.extent))
        return std::nullopt;
      bool isRegister = digit.owner == Owner::Reg;
      for (int64_t bit = 1; bit < digit.extent; bit *= 2)
        bits[dim].push_back(
            {digit.owner, 2, bit * (isRegister ? registers : digit.stride)});
      registers *= isRegister ? digit.extent : 1;
    }
  }
  return bits;
}

/// The bit of the lane and that of the register trade their meanings.
struct Trade {
  int64_t lane, reg;
};

/// Gives the lowest bits of the row to registers, as far as `run` needs them,
/// for the highest of the column.
SmallVector<Trade> planTrades(std::array<Bits, 2> &bits, int64_t run) {
  SmallVector<Trade> trades;
  auto columns = llvm::reverse(bits[1]);
  for (LayoutDigit &row :
       MutableArrayRef(bits[0]).take_front(llvm::Log2_64(run))) {
    if (row.owner == Owner::Reg)
      continue;
    auto column = llvm::find_if(columns, [](const LayoutDigit &bit) {
      return bit.owner == Owner::Reg;
    });
    if (row.owner == Owner::Warp || column == columns.end())
      break;
    trades.push_back({row.stride, column->stride});
    std::swap(row, *column);
  }
  return trades;
}

Value trade(ImplicitLocOpBuilder &b, Value fragment, ArrayRef<Trade> trades) {
  auto i32 = [&](int64_t value) { return buildI32(b, b.getLoc(), value); };
  auto type = cast<VectorType>(fragment.getType());
  // Registers that stay together move as one word.
  int64_t bytes = getStorageBytes(type.getElementType());
  int64_t group = std::min(4 / bytes, trades.back().reg);
  auto packed = VectorType::get(type.getNumElements() / group,
                                b.getIntegerType(8 * bytes * group));
  Type wide = packed.clone(b.getI32Type());
  Value all = vector::BitCastOp::create(b, packed, fragment);
  if (wide != packed)
    all = arith::ExtUIOp::create(b, wide, all);
  SmallVector<Value> words = vector::ToElementsOp::create(b, all).getResults();
  for (auto [lane, reg] : trades) {
    Value isLater = arith::CmpIOp::create(
        b, arith::CmpIPredicate::ne,
        arith::AndIOp::create(b, buildThreadNumber(b), i32(lane)), i32(0));
    for (size_t at = 0, other = reg / group; at < words.size(); ++at) {
      if (at & other)
        continue;
      Value &low = words[at], &high = words[at | other];
      Value given = readLane(b, arith::SelectOp::create(b, isLater, low, high),
                             i32(lane), NVVM::ShflKind::bfly);
      low = arith::SelectOp::create(b, isLater, given, low);
      high = arith::SelectOp::create(b, isLater, high, given);
    }
  }
  all = vector::FromElementsOp::create(b, wide, words);
  if (wide != packed)
    all = arith::TruncIOp::create(b, packed, all);
  return vector::BitCastOp::create(b, type, all);
}

/// Puts the registers into the order of a layout with rows and columns swapped.
std::pair<Value, LayoutAttr> transpose(ImplicitLocOpBuilder &b, Value fragment,
                                       const std::array<Bits, 2> &bits) {
  SmallVector<int64_t> picked = {0};
  for (const LayoutDigit &bit :
       llvm::concat<const LayoutDigit>(bits[0], bits[1]))
    for (size_t at = 0, count = picked.size();
         bit.owner == Owner::Reg && at < count; ++at)
      picked.push_back(picked[at] + bit.stride);
  return {vector::ShuffleOp::create(b, fragment, fragment, picked),
          LayoutAttr::getSimplified(b.getContext(),
                                    llvm::to_vector(llvm::reverse(bits[1])),
                                    llvm::to_vector(llvm::reverse(bits[0])))};
}

} // namespace

bool qgemm::buildTransposedStore(ImplicitLocOpBuilder &b, StoreOp op,
                                 Value fragment, LayoutAttr layout) {
  BufferType buffer = op.getBuffer().getType();
  int64_t bytes = getStorageBytes(buffer.getElementType());
  int64_t run = kVectorBytes / bytes;
  std::optional<std::array<Bits, 2>> bits = listBits(layout);
  // Eight lanes of wider elements fill a sector as they are.
  if (bytes > 2 || !bits || op.getStep() != ArrayRef<int64_t>{1, 1} ||
      getContiguousRun(op.getMap().getResult(0), 1, 2) > 1)
    return false;

  // Vectors are only aligned if the sizes are multiples of them.
  AffineExpr row, column;
  bindDims(b.getContext(), row, column);
  SmallVector<AffineExpr> rounded;
  SmallVector<Value> sizes;
  for (auto [number, symbol] : llvm::enumerate(op.getSymbols())) {
    AffineExpr &size = rounded.emplace_back(b.getAffineSymbolExpr(number));
    if (op.getMap().isFunctionOfSymbol(number) ||
        op.getLimits().getResult(0).isFunctionOfSymbol(number)) {
      size = size.floorDiv(run) * run;
      sizes.push_back(symbol);
    }
  }
  AffineMap map = op.getMap().replaceDimsAndSymbols({column, row}, rounded, 2,
                                                    rounded.size());
  AffineMap limits = op.getLimits()
                         .replaceDimsAndSymbols({}, rounded, 0, rounded.size())
                         .getSubMap({1, 0});
  run = getContiguousRun(map.getResult(0), 1,
                         getPowerOfTwoDivisor(limits.getResult(1), run));
  SmallVector<Trade> trades = planTrades(*bits, run);
  if (trades.empty())
    return false;

  OpBuilder::InsertionGuard guard(b);
  if (!sizes.empty()) {
    Value rest = buildI32(b, b.getLoc(), 0);
    for (Value size : sizes)
      rest = arith::OrIOp::create(b, rest, size);
    rest = arith::AndIOp::create(
        b, rest, buildI32(b, b.getLoc(), kVectorBytes / bytes - 1));
    auto branch = scf::IfOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, rest,
                              buildI32(b, b.getLoc(), 0)),
        /*withElseRegion=*/true);
    b.setInsertionPoint(branch.elseYield());
    buildStore(b, op, fragment, layout, {});
    b.setInsertionPoint(branch.thenYield());
  }
  auto [turned, own] = transpose(b, trade(b, fragment, trades), *bits);
  auto store =
      StoreOp::create(b, turned, op.getBuffer(), op.getColumn(), op.getRow(),
                      op.getSymbols(), map, limits, op.getStep());
  buildStore(b, store, turned, own, {}, /*isTransposed=*/true);
  store.erase();
  return true;
}
