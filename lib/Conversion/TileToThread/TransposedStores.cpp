// Stores a tile whose rows are next to each other in memory.
#include "Fragments.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Emission/Expr.h"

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

/// Where each warp has only 16 rows, its stores would fill no sector. So the
/// warps first lay panels of all rows into shared memory.
class Panels {
public:
  static constexpr int64_t kPanelBytes = 64, kRowsOfWarp = 16,
                           kRowsOfThread = 8;

  static bool suit(StoreOp op, LayoutAttr layout, int64_t bytes) {
    constexpr int64_t kMostWarps = 8;
    WarpRole role = WarpRole::of(op);
    auto tiles = op->getParentOfType<ForTilesOp>();
    ArrayRef<LayoutDigit> columns = layout.getColumns();
    int64_t width = kPanelBytes / bytes, all = layout.getShape()[1];
    return tiles && tiles.getTurns() == 1 && role.teams == 1 &&
           role.warps % 4 == 0 && role.warps <= kMostWarps &&
           layout.getShape()[0] == kRowsOfWarp * role.warps &&
           layout.getRows().front().extent == role.warps &&
           layout.getUsedBits(Owner::Warp) == role.warps - 1 &&
           layout.getRows().front().owner == Owner::Warp &&
           layout.getUsedBits(Owner::Lane) == kWarpSize - 1 &&
           (all == width ||
            (all % width == 0 && columns.front().owner == Owner::Reg &&
             columns.front().extent % (all / width) == 0));
  }

  Panels(ImplicitLocOpBuilder &b, Value fragment, LayoutAttr layout,
         int64_t bytes)
      : b(b), fragment(fragment), layout(layout), bytes(bytes),
        area(b, layout.getShape()[0] * kPanelBytes,
             SharedType::kMaxPanelBytes) {}

  /// A thread then has one word of neighbouring rows.
  LayoutAttr getLayout() const {
    return LayoutAttr::getSimplified(
        b.getContext(),
        {{Owner::Warp, getRole(b).warps / 4, 4},
         {Owner::Lane, 8, 1},
         {Owner::Reg, kRowsOfThread}},
        {{Owner::Warp, 4, 1}, {Owner::Lane, 4, 8}, {Owner::Reg, 4 / bytes}});
  }

  /// The thread's share of the panel that starts at column `first`.
  Value pass(int64_t first) {
    synchronizeRole(b);
    SmallVector<Extents> offsets = layout.getRegisterOffsets();
    int64_t run = std::min(layout.getRun(), kVectorBytes / bytes);
    for (int64_t reg = 0; reg < int64_t(offsets.size()); reg += run) {
      auto [row, column] = offsets[reg];
      if (column < first || column >= first + kPanelBytes / bytes)
        continue;
      Value own = vector::ShuffleOp::create(
          b, fragment, fragment, llvm::to_vector(llvm::seq(reg, reg + run)));
      int64_t word = std::min<int64_t>(run * bytes, 4);
      own = vector::BitCastOp::create(
          b, VectorType::get(run * bytes / word, b.getIntegerType(8 * word)),
          own);
      LLVM::StoreOp::create(b, own, locate(layout, row, column - first),
                            run * bytes);
    }
    synchronizeRole(b);
    SmallVector<Value> words;
    for (int64_t row : llvm::seq(kRowsOfThread))
      words.push_back(
          LLVM::LoadOp::create(b, b.getI32Type(), locate(getLayout(), row, 0)));
    return vector::BitCastOp::create(
        b,
        VectorType::get(kRowsOfThread * 4 / bytes,
                        getElementTypeOrSelf(fragment)),
        vector::FromElementsOp::create(
            b, VectorType::get(kRowsOfThread, b.getI32Type()), words));
  }

private:
  /// The rows that lanes read together lie in different banks.
  template <typename Number>
  static Number twist(Number row, Number byte) {
    return (row * kPanelBytes + byte) ^ (((row >> 3) & 7) * kVectorBytes);
  }

  /// Whole lines of banks stay a constant, which needs no register.
  Value locate(LayoutAttr own, int64_t row, int64_t column) {
    constexpr int64_t kLine = SharedType::kMaxPanelBytes;
    Expr ofThread =
        twist(Expr(b, buildThreadOffset(b, own, 0)),
              Expr(b, buildThreadOffset(b, own, 1)) * double(bytes));
    int64_t ofRegister = twist(row, column * bytes);
    Value line = buildByteOffset(b, b.getLoc(), area.get(),
                                 ofThread ^ double(ofRegister % kLine));
    return buildByteOffset(b, b.getLoc(), line,
                           buildI32(b, b.getLoc(), ofRegister / kLine * kLine));
  }

  ImplicitLocOpBuilder &b;
  Value fragment;
  LayoutAttr layout;
  int64_t bytes;
  TemporaryArea area;
};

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
  auto store = [&](Value own, const std::array<Bits, 2> &ownBits,
                   int64_t first) {
    auto [turned, turnedLayout] = transpose(b, own, ownBits);
    Value start = arith::AddIOp::create(b, op.getColumn(),
                                        buildI32(b, b.getLoc(), first));
    auto copy = StoreOp::create(b, turned, op.getBuffer(), start, op.getRow(),
                                op.getSymbols(), map, limits, op.getStep());
    buildStore(b, copy, turned, turnedLayout, {}, /*isTransposed=*/true);
    copy.erase();
  };
  if (!Panels::suit(op, layout, bytes)) {
    store(trade(b, fragment, trades), *bits, 0);
    return true;
  }
  Panels panels(b, fragment, layout, bytes);
  for (int64_t first = 0; first < layout.getShape()[1];
       first += Panels::kPanelBytes / bytes)
    if (std::optional<std::array<Bits, 2>> own = listBits(panels.getLayout()))
      store(panels.pass(first), *own, first);
  return true;
}
