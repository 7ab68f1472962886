// Moves a tile's columns between registers, lanes and warps.
#include "Fragments.h"

#include "qgemm/Emission/Expr.h"

#include <map>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The threads that share a row each have a place among them.
class Places {
public:
  struct Holder {
    int64_t place = 0;
    /// Among the thread's registers for one row.
    int64_t slot = 0;
  };

  Places(ImplicitLocOpBuilder &b, LayoutAttr layout) : b(b) {
    SmallVector<LayoutDigit> ofThreads;
    for (const LayoutDigit &digit : llvm::reverse(layout.getColumns())) {
      bool isRegister = digit.owner == Owner::Reg;
      size_t lower = holders.size(), places = threads.size();
      for (size_t at = 0; at < lower * (digit.extent - 1); ++at)
        holders.push_back(
            {holders[at].place + (isRegister ? 0 : int64_t(places)),
             holders[at].slot + (isRegister ? registers : 0)});
      if (isRegister) {
        registers *= digit.extent;
        continue;
      }
      int64_t unit = digit.owner == Owner::Warp ? kWarpSize : 1;
      for (size_t at = 0; at < places * (digit.extent - 1); ++at)
        threads.push_back(threads[at] + digit.stride * unit);
      ofThreads.insert(ofThreads.begin(), digit);
    }
    own = buildThreadOffset(
        b, LayoutAttr::getSimplified(b.getContext(), {}, ofThreads), 1);
  }

  /// The thread's entry of a table that has one for each place.
  Expr lookUp(ArrayRef<int64_t> table) const {
    auto bits = int64_t(llvm::bit_ceil<uint64_t>(
        llvm::bit_width<uint64_t>(*llvm::max_element(table))));
    int64_t perWord = 32 / bits;
    Expr place(b, own);
    Value word;
    for (int64_t first = 0; first < int64_t(table.size()); first += perWord) {
      uint32_t packed = 0;
      for (int64_t entry :
           llvm::reverse(table.drop_front(first).take_front(perWord)))
        packed = packed << bits | uint32_t(entry);
      Value next = i32(int32_t(packed));
      word = !word ? next
                   : arith::SelectOp::create(
                         b,
                         arith::CmpIOp::create(b, arith::CmpIPredicate::uge,
                                               own, i32(first)),
                         next, word);
    }
    Value shift = (place & double(perWord - 1)) * double(bits);
    return Expr(b, arith::ShRUIOp::create(b, word, shift)) &
           double((1 << bits) - 1);
  }

  /// The number of the thread at the place that `partners` has for this one's.
  /// Where that is `kNowhere`, it is any.
  Value buildPartner(ArrayRef<int64_t> partners) const {
    // Most moves only set, clear or flip bits of the number.
    SmallVector<int64_t> differences;
    int64_t everSet = 0, everClear = 0, everFlipped = 0, everKept = 0;
    for (auto [thread, partner] : llvm::zip(threads, partners)) {
      differences.push_back(partner == kNowhere ? 0
                                                : thread ^ threads[partner]);
      if (partner == kNowhere)
        continue;
      everSet |= threads[partner];
      everClear |= ~threads[partner];
      everFlipped |= differences.back();
      everKept |= ~differences.back();
    }
    Expr self(b, buildThreadNumber(b));
    int64_t fixed = everFlipped & everKept;
    if (fixed & everSet & everClear)
      return self ^ lookUp(differences);
    Value partner = (self & double(~fixed)) ^
                    double((everFlipped & ~fixed) | (everSet & fixed));
    int64_t warps = getRole(b).warps;
    return llvm::isPowerOf2_64(warps)
               ? partner
               : arith::MinUIOp::create(b, partner, i32(warps * kWarpSize - 1));
  }

  bool staysInWarp(ArrayRef<int64_t> partners) const {
    return llvm::all_of(llvm::zip(threads, partners), [&](auto pair) {
      auto [thread, partner] = pair;
      return partner == kNowhere || (thread ^ threads[partner]) < kWarpSize;
    });
  }

  static constexpr int64_t kNowhere = -1;
  /// For each column.
  SmallVector<Holder> holders = {Holder()};
  /// For each place, the bits that it sets in a thread's number.
  SmallVector<int64_t> threads = {0};
  int64_t registers = 1;

private:
  Value i32(int64_t value) const { return buildI32(b, b.getLoc(), value); }

  ImplicitLocOpBuilder &b;
  Value own;
};

/// One register of a row, from a partner of each place that needs it.
struct Transfer {
  int64_t source, slot;
  SmallVector<int64_t> partners;

  bool isLocal() const {
    return llvm::all_of(llvm::enumerate(partners), [](auto entry) {
      return entry.value() == Places::kNowhere ||
             entry.value() == int64_t(entry.index());
    });
  }
};

/// For each register of a row of the result, those that together fill it.
SmallVector<SmallVector<Transfer, 1>> planTransfers(const Places &places,
                                                    ArrayRef<int64_t> columns) {
  SmallVector<SmallVector<Transfer, 1>> plan(places.registers);
  auto width = int64_t(columns.size());
  for (auto [to, column] : llvm::zip(places.holders, columns)) {
    int64_t source = column / width;
    Places::Holder from = places.holders[column % width];
    Transfer *transfer =
        llvm::find_if(plan[to.slot], [&](const Transfer &other) {
          return other.source == source && other.slot == from.slot;
        });
    if (transfer == plan[to.slot].end())
      transfer = &plan[to.slot].emplace_back(Transfer{
          source, from.slot,
          SmallVector<int64_t>(places.threads.size(), Places::kNowhere)});
    transfer->partners[to.place] = from.place;
  }
  return plan;
}

/// What the thread's partner has for each of `words`.
DenseMap<Value, Value> fetch(ImplicitLocOpBuilder &b, const Places &places,
                             ArrayRef<int64_t> partners,
                             ArrayRef<Value> words) {
  DenseMap<Value, Value> fetched;
  Value partner = places.buildPartner(partners);
  if (places.staysInWarp(partners))
    for (Value word : words)
      fetched[word] = readLane(b, word, partner);
  else
    readOtherThreads(b, words, 1, partner, Partner(),
                     [&](ArrayRef<Value> theirs) {
                       fetched.insert({words[fetched.size()], theirs[0]});
                     });
  return fetched;
}

} // namespace

Value qgemm::exchangeFragments(ImplicitLocOpBuilder &b, ValueRange fragments,
                               LayoutAttr layout, ArrayRef<int64_t> columns) {
  Places places(b, layout);
  SmallVector<SmallVector<Transfer, 1>> plan = planTransfers(places, columns);
  auto type = cast<VectorType>(fragments.front().getType());
  int64_t size = type.getNumElements();
  if (fragments.size() <= 2 && llvm::all_of(plan, [](ArrayRef<Transfer> own) {
        return own.size() == 1 && own.front().isLocal();
      })) {
    SmallVector<int64_t> picked;
    for (int64_t row = 0; row < size; row += places.registers)
      for (ArrayRef<Transfer> own : plan)
        picked.push_back(own.front().source * size + row + own.front().slot);
    return vector::ShuffleOp::create(b, fragments.front(), fragments.back(),
                                     picked);
  }

  SmallVector<ValueRange> sources;
  for (Value fragment : fragments)
    sources.push_back(vector::ToElementsOp::create(
                          b, resizeElements(b, fragment, b.getI32Type()))
                          .getResults());
  // The words with the same partners travel together, in the result's order.
  std::map<SmallVector<int64_t>, SetVector<Value>> batches;
  auto readOwn = [&](const Transfer &transfer, int64_t row) {
    return sources[transfer.source][row + transfer.slot];
  };
  for (int64_t row = 0; row < size; row += places.registers)
    for (ArrayRef<Transfer> own : plan)
      for (const Transfer &transfer : own)
        if (!transfer.isLocal())
          batches[transfer.partners].insert(readOwn(transfer, row));
  std::map<SmallVector<int64_t>, DenseMap<Value, Value>> fetched;
  for (auto &[partners, words] : batches)
    fetched[partners] = fetch(b, places, partners, words.getArrayRef());

  SmallVector<Value> results(size);
  std::map<SmallVector<int64_t>, Value> conditions;
  auto isTaken = [&](const Transfer &transfer) {
    auto takes = llvm::map_to_vector(transfer.partners, [](int64_t partner) {
      return int64_t(partner != Places::kNowhere);
    });
    Value &condition = conditions[takes];
    if (!condition)
      condition =
          arith::TruncIOp::create(b, b.getI1Type(), places.lookUp(takes));
    return condition;
  };
  for (auto [at, result] : llvm::enumerate(results)) {
    int64_t reg = int64_t(at) % places.registers;
    for (const Transfer &transfer : plan[reg]) {
      Value word = readOwn(transfer, int64_t(at) - reg);
      if (!transfer.isLocal())
        word = fetched[transfer.partners].lookup(word);
      result = result
                   ? arith::SelectOp::create(b, isTaken(transfer), word, result)
                   : word;
    }
  }
  return resizeElements(
      b, vector::FromElementsOp::create(b, type.clone(b.getI32Type()), results),
      type.getElementType());
}
