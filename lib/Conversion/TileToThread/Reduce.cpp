// Combines the elements of a tile's blocks: in registers, across lanes, across
// warps and across a cluster.
#include "Fragments.h"

#include "qgemm/Dialect/FoldOps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// One element of each source.
using State = SmallVector<Value, 1>;
using Combine = function_ref<State(ValueRange earlier, ValueRange later)>;

class Reducer {
public:
  Reducer(ImplicitLocOpBuilder &b, ValueRange fragments, LayoutAttr layout,
          Combine combine)
      : b(b), layout(layout), combine(combine),
        states(cast<VectorType>(fragments[0].getType()).getNumElements()) {
    for (Value fragment : fragments) {
      types.push_back(getElementTypeOrSelf(fragment));
      for (auto [state, element] : llvm::zip(
               states, vector::ToElementsOp::create(b, fragment).getResults()))
        state.push_back(element);
    }
  }

  /// In any order. Returns the bits of the lane by which the results are dealt
  /// out.
  SmallVector<int64_t> reduce(Extents block) {
    auto [lanes, warps] = reduceRegisters(block);
    // Many blocks are dealt out to the lanes, so that few pass between warps.
    constexpr size_t kFewBlocks = 4;
    bool areMany = warps && states.size() > kFewBlocks;
    SmallVector<int64_t> dealt;
    for (int64_t bit = 1; bit < kWarpSize; bit *= 2) {
      if (!(lanes & bit))
        continue;
      if (areMany && states.size() % 2 == 0)
        dealOut(dealt.emplace_back(bit));
      else
        joinLanes(bit, /*isOrdered=*/false);
    }
    joinWarps(warps);
    return dealt;
  }

  /// Digit by digit, from the least significant.
  void reduceInOrder(Extents block) {
    for (unsigned dim : {1, 0}) {
      while (block[dim] > 1) {
        Extents step = {1, 1};
        step[dim] = std::min(block[dim], layout.getDigits(dim).back().extent);
        block[dim] /= step[dim];
        auto [lanes, warps] = reduceRegisters(step);
        for (int64_t bit = 1; bit < kWarpSize; bit *= 2)
          if (lanes & bit)
            joinLanes(bit, /*isOrdered=*/true);
        joinWarps(warps);
      }
    }
  }

  /// With the same threads of the other `blocks`, in the order of those.
  void joinCluster(int64_t blocks) {
    SmallVector<Partner> partners;
    for (int64_t block : llvm::seq(blocks))
      partners.push_back({0, block});
    if (blocks > 1)
      joinPartners(buildThreadNumber(b), partners);
  }

  /// Gives each lane the results that were dealt out by `bits`.
  void collect(ArrayRef<int64_t> bits) {
    if (bits.empty())
      return;
    Value first = arith::AndIOp::create(b, buildThreadNumber(b),
                                        i32(~llvm::sum_of(bits)));
    SmallVector<State> kept = std::exchange(states, {});
    for (int64_t part : llvm::seq(int64_t{1} << bits.size())) {
      int64_t holder = 0;
      for (auto [number, bit] : llvm::enumerate(llvm::reverse(bits)))
        holder |= (part >> number & 1) * bit;
      Value lane = arith::OrIOp::create(b, first, i32(holder));
      for (const State &state : kept)
        states.push_back(shuffle(state, lane, NVVM::ShflKind::idx));
    }
  }

  SmallVector<Value> finish() {
    SmallVector<Value> fragments;
    for (auto [number, type] : llvm::enumerate(types))
      fragments.push_back(vector::FromElementsOp::create(
          b, VectorType::get(int64_t(states.size()), type),
          llvm::map_to_vector(states, [at = number](const State &state) {
            return state[at];
          })));
    return fragments;
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }

  State combineAll(ArrayRef<State> all) {
    if (all.size() == 1)
      return all.front();
    State first = combineAll(all.take_front(all.size() / 2));
    return combine(first, combineAll(all.drop_front(all.size() / 2)));
  }

  /// Returns the bits of the lane and of the warp that are left to combine.
  std::pair<int64_t, int64_t> reduceRegisters(Extents block) {
    LayoutAttr fine = std::exchange(layout, layout.coarsen(block));
    SmallVector<SmallVector<State>> blocks(layout.getRegisterOffsets().size());
    for (auto [owner, state] : llvm::zip(mapToBlocks(fine, block), states))
      blocks[owner].push_back(state);
    states = llvm::map_to_vector(
        blocks, [&](ArrayRef<State> all) { return combineAll(all); });
    return {fine.getUsedBits(Owner::Lane) & ~layout.getUsedBits(Owner::Lane),
            fine.getUsedBits(Owner::Warp) & ~layout.getUsedBits(Owner::Warp)};
  }

  // Only words of 32 bits pass between threads.

  static unsigned countBits(Type type) {
    return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  }

  Value resize(Value value, Type type) {
    Type from = value.getType();
    if (from == type)
      return value;
    if (from.isIndex() || type.isIndex())
      return arith::IndexCastOp::create(b, type, value);
    if (countBits(from) == countBits(type))
      return arith::BitcastOp::create(b, type, value);
    if (countBits(from) < countBits(type))
      return arith::ExtUIOp::create(b, type, value);
    return arith::TruncIOp::create(b, type, value);
  }

  void appendWords(const State &state, SmallVectorImpl<Value> &words) {
    for (Value value : state) {
      unsigned bits = countBits(value.getType());
      if (bits != 32)
        value = resize(resize(value, b.getIntegerType(bits)),
                       b.getIntegerType(bits > 32 ? 64 : 32));
      if (bits > 32) {
        words.push_back(resize(value, b.getI32Type()));
        value = arith::ShRUIOp::create(b, value,
                                       arith::ConstantIntOp::create(b, 32, 64));
        value = resize(value, b.getI32Type());
      }
      words.push_back(value);
    }
  }

  State takeWords(ArrayRef<Value> &words) {
    State state;
    for (Type type : types) {
      unsigned bits = countBits(type);
      Value value = words.consume_front();
      if (bits > 32) {
        Value high = arith::ShLIOp::create(
            b, resize(words.consume_front(), b.getI64Type()),
            arith::ConstantIntOp::create(b, 32, 64));
        value = arith::OrIOp::create(b, resize(value, b.getI64Type()), high);
      }
      state.push_back(
          bits == 32 ? value
                     : resize(resize(value, b.getIntegerType(bits)), type));
    }
    return state;
  }

  State shuffle(const State &state, Value lane, NVVM::ShflKind kind) {
    SmallVector<Value> words;
    appendWords(state, words);
    for (Value &word : words)
      word = readLane(b, word, lane, kind);
    ArrayRef<Value> rest = words;
    return takeWords(rest);
  }

  Value buildHasBit(int64_t bit) {
    return arith::CmpIOp::create(
        b, arith::CmpIPredicate::ne,
        arith::AndIOp::create(b, buildThreadNumber(b), i32(bit)), i32(0));
  }

  State select(Value condition, const State &yes, const State &no) {
    State state;
    for (auto [x, y] : llvm::zip(yes, no))
      state.push_back(arith::SelectOp::create(b, condition, x, y));
    return state;
  }

  void joinLanes(int64_t bit, bool isOrdered) {
    Value isLater = isOrdered ? buildHasBit(bit) : Value();
    for (State &own : states) {
      State other = shuffle(own, i32(bit), NVVM::ShflKind::bfly);
      State first = isOrdered ? select(isLater, other, own) : own;
      own = combine(first, isOrdered ? select(isLater, own, other) : other);
    }
  }

  /// Lanes with `bit` keep the second half of the blocks, and others the first.
  void dealOut(int64_t bit) {
    Value isLater = buildHasBit(bit);
    size_t half = states.size() / 2;
    for (size_t at : llvm::seq(half)) {
      State given = shuffle(select(isLater, states[at], states[half + at]),
                            i32(bit), NVVM::ShflKind::bfly);
      states[at] =
          combine(select(isLater, states[half + at], states[at]), given);
    }
    states.truncate(half);
  }

  void joinPartners(Value first, ArrayRef<Partner> partners) {
    SmallVector<Value> words;
    for (const State &state : states)
      appendWords(state, words);
    State *next = states.begin();
    readOtherThreads(b, words, words.size() / states.size(), first, partners,
                     [&](ArrayRef<Value> theirs) {
                       SmallVector<State> all;
                       while (!theirs.empty())
                         all.push_back(takeWords(theirs));
                       *next++ = combineAll(all);
                     });
  }

  void joinWarps(int64_t bits) {
    if (!bits)
      return;
    int64_t warps = getRole(b).warps;
    SmallVector<Partner> partners;
    for (int64_t warp = 0; warp < warps; ++warp)
      if ((warp & ~bits) == 0)
        partners.push_back({warp * kWarpSize});
    // Warps past the last power of two are too few for a copy of their own.
    if (auto top = int64_t(llvm::bit_floor<uint64_t>(warps)); top < warps)
      bits |= top & ~layout.getUsedBits(Owner::Warp);
    joinPartners(arith::AndIOp::create(b, buildThreadNumber(b),
                                       i32(~(bits * kWarpSize))),
                 partners);
  }

  ImplicitLocOpBuilder &b;
  LayoutAttr layout;
  Combine combine;
  SmallVector<Type> types;
  /// One for each register of `layout`.
  SmallVector<State> states;
};

} // namespace

Value qgemm::reduceFragment(ImplicitLocOpBuilder &b, Value fragment,
                            LayoutAttr fine, Extents block,
                            function_ref<Value(Value, Value)> combine) {
  auto join = [&](ValueRange x, ValueRange y) {
    return State{combine(x[0], y[0])};
  };
  Reducer reducer(b, fragment, fine, join);
  reducer.collect(reducer.reduce(block));
  return reducer.finish().front();
}

SmallVector<Value> qgemm::reduceFragments(ImplicitLocOpBuilder &b,
                                          Operation *op, LayoutAttr fine,
                                          Extents block, DealtResults &shares) {
  Reduction reduction(op);
  auto join = [&](ValueRange x, ValueRange y) -> State {
    return reduction.combine(b, x, y);
  };
  Reducer reducer(b, op->getOperands(), fine, join);
  SmallVector<int64_t> dealt;
  if (reduction.isOrdered())
    reducer.reduceInOrder(block);
  else
    dealt = reducer.reduce(block);
  if (auto blocks = op->getAttrOfType<IntegerAttr>(kAcrossClusterAttr))
    reducer.joinCluster(
        int64_t(blocks.getValue().getLimitedValue(kMaxClusterBlocks)));
  if (dealt.empty())
    return reducer.finish();
  return llvm::map_to_vector(reducer.finish(), [&](Value share) {
    return shares.standIn(b, share, dealt);
  });
}

Value DealtResults::standIn(ImplicitLocOpBuilder &b, Value share,
                            ArrayRef<int64_t> bits) {
  auto type = cast<VectorType>(share.getType());
  auto whole = UnrealizedConversionCastOp::create(
      b,
      VectorType::get(type.getNumElements() << bits.size(),
                      type.getElementType()),
      share);
  standIns[whole].assign(bits);
  return whole.getResult(0);
}

Value DealtResults::compute(ImplicitLocOpBuilder &b, Operation *op) {
  const SmallVector<int64_t> *bits = nullptr;
  if (standIns.empty() || !op->hasTrait<OpTrait::Elementwise>() ||
      op->getNumResults() != 1)
    return {};
  for (Value operand : op->getOperands()) {
    auto *found = standIns.find(operand.getDefiningOp());
    if (SplatElementsAttr splat;
        found == standIns.end() ? !matchPattern(operand, m_Constant(&splat))
                                : bits && *bits != found->second)
      return {};
    bits = found == standIns.end() ? bits : &found->second;
  }
  if (!bits)
    return {};
  auto shrink = [&](Type type) {
    auto whole = cast<VectorType>(type);
    return VectorType::get(whole.getNumElements() >> bits->size(),
                           whole.getElementType());
  };
  SmallVector<Value> operands;
  for (Value operand : op->getOperands()) {
    if (SplatElementsAttr splat; matchPattern(operand, m_Constant(&splat)))
      operands.push_back(arith::ConstantOp::create(
          b, splat.resizeSplat(shrink(operand.getType()))));
    else
      operands.push_back(operand.getDefiningOp()->getOperand(0));
  }
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(shrink(op->getResultTypes()[0]));
  return standIn(b, copy->getResult(0), SmallVector<int64_t>(*bits));
}

std::pair<Value, LayoutAttr> DealtResults::getShare(Value fragment,
                                                    LayoutAttr layout) const {
  const auto *found = standIns.find(fragment.getDefiningOp());
  if (found == standIns.end())
    return {fragment, layout};
  std::array digits = {llvm::to_vector(layout.getRows()),
                       llvm::to_vector(layout.getColumns())};
  auto hasRegisters = [](const LayoutDigit &digit) {
    return digit.owner == Owner::Reg && digit.extent > 1;
  };
  // Each bit of the lane took the place of the registers' highest.
  for (int64_t bit : found->second) {
    auto &own = digits[llvm::none_of(digits[0], hasRegisters)];
    LayoutDigit *top = llvm::find_if(own, hasRegisters);
    if (top->extent % 2 != 0)
      return {fragment, layout};
    top->extent /= 2;
    own.insert(top, {Owner::Lane, 2, bit});
  }
  return {found->first->getOperand(0),
          LayoutAttr::getSimplified(layout.getContext(), digits[0], digits[1])};
}

void DealtResults::collect() {
  for (auto &[op, bits] : standIns) {
    Operation *first = nullptr;
    for (Operation *user : op->getUsers())
      if (user = op->getBlock()->findAncestorOpInBlock(*user);
          !first || user->isBeforeInBlock(first))
        first = user;
    if (!first)
      continue;
    // Shuffles keep their order. If all that an element needs comes together,
    // it can be finished before the next.
    SmallVector<Value> wholes, shares;
    for (auto &[other, own] : standIns) {
      auto isLater = [&, block = op->getBlock()](Operation *user) {
        return !block->findAncestorOpInBlock(*user)->isBeforeInBlock(first);
      };
      if (!other->use_empty() && own == bits &&
          other->getBlock() == op->getBlock() &&
          other->isBeforeInBlock(first) &&
          succeeded(verifyCompatibleShape(other->getResultTypes()[0],
                                          op->getResultTypes()[0])) &&
          llvm::all_of(other->getUsers(), isLater)) {
        wholes.push_back(other->getResult(0));
        shares.push_back(other->getOperand(0));
      }
    }
    ImplicitLocOpBuilder b(op->getLoc(), first);
    Reducer reducer(b, shares, LayoutAttr(), nullptr);
    reducer.collect(bits);
    for (auto [whole, fragment] : llvm::zip(wholes, reducer.finish()))
      whole.replaceAllUsesWith(fragment);
  }
  for (auto &[op, bits] : standIns.takeVector())
    op->erase();
}
