// Multiplies two tiles in registers, one warp's instruction at a time.
#include "DecodingBranches.h"
#include "Family.h"
#include "Swapped.h"

#include "qgemm/Atoms/Instructions.h"
#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<Value> qgemm::packScales(ImplicitLocOpBuilder &b, Value fragment,
                                     int64_t block) {
  SmallVector<Value> words = packOperand(b, fragment, /*stride=*/1);
  if (block != kE4M3ScaleBlock)
    return words;
  // The instructions know no sign. NaN at least shows that there was one.
  Value low = buildI32(b, b.getLoc(), 0x7F7F7F7F);
  Value high = buildI32(b, b.getLoc(), int32_t(0x80808080));
  for (Value &word : words) {
    Value magnitude = arith::AndIOp::create(b, word, low);
    Value negative =
        arith::AndIOp::create(b, arith::AndIOp::create(b, word, high),
                              arith::AddIOp::create(b, magnitude, low));
    Value nan = arith::SubIOp::create(
        b, negative,
        arith::ShRUIOp::create(b, negative, buildI32(b, b.getLoc(), 7)));
    word = arith::OrIOp::create(b, magnitude, nan);
  }
  return words;
}

namespace {

NVVM::MMATypes getPtxType(Type element) {
  if (isa<Float8E4M3FNType>(element))
    return NVVM::MMATypes::e4m3;
  if (isa<Float8E5M2Type>(element))
    return NVVM::MMATypes::e5m2;
  return element.isF16()    ? NVVM::MMATypes::f16
         : element.isBF16() ? NVVM::MMATypes::bf16
                            : NVVM::MMATypes::s8;
}

Type getResultType(ArrayRef<Value *> sums) {
  return LLVM::LLVMStructType::getLiteral(
      sums[0]->getContext(),
      SmallVector<Type>(sums.size(), sums[0]->getType()));
}

SmallVector<Value> read(ArrayRef<Value *> sums) {
  return llvm::to_vector(llvm::make_pointee_range(sums));
}

void write(ImplicitLocOpBuilder &b, ArrayRef<Value *> sums, Value result) {
  for (auto [i, sum] : llvm::enumerate(sums))
    *sum = LLVM::ExtractValueOp::create(b, result, int64_t(i));
}

/// Adds the product of 16 weight rows and 8 other rows, over 32 bytes of K.
class Instructions {
public:
  Instructions(ImplicitLocOpBuilder &b, const MmaFragments &fragments,
               int64_t depth, int64_t columns)
      : b(b), isHalved(!fragments.chip.has(Feature::Mma16x8x16)) {
    for (unsigned side : {0, 1})
      elements[side] = getElementTypeOrSelf(fragments.operands[side]);
    if (fragments.scales.empty())
      return;
    scalesPerRow =
        cast<VectorType>(fragments.scales[1].getType()).getDimSize(0) / columns;
    block = depth / scalesPerRow;
    for (auto [words, fragment] : llvm::zip(scales, fragments.scales))
      words = packScales(b, fragment, block);
  }

  /// Which of a thread's weights, rows and steps along K an instruction takes.
  struct Place {
    int64_t pair, tile, step;
  };

  void add(ArrayRef<Value *> sums, ArrayRef<Value> weights,
           ArrayRef<Value> rows, Place place) {
    int64_t depth = kDepthBytes / getStorageBytes(elements[0]);
    if (block)
      return addScaled(sums, weights, rows, place);
    if (!isHalved)
      return addPlain(sums, weights, rows, {16, 8, depth});
    for (size_t half : {0, 1}) {
      if (!elements[0].isInteger()) {
        addPlain(sums, weights.slice(2 * half, 2), rows[half], {16, 8, 8});
        continue;
      }
      for (size_t row : {0, 1})
        addPlain(sums.slice(2 * row, 2), weights[2 * half + row], rows[half],
                 {8, 8, 16});
    }
  }

private:
  static constexpr int64_t kDepthBytes = 32;

  void addPlain(ArrayRef<Value *> sums, ArrayRef<Value> weights,
                ArrayRef<Value> rows, ArrayRef<int64_t> shape) {
    buildMmaSync(b, elements[0], shape, weights, rows, sums);
  }

  /// Even lanes give the scales of their first weight row, odd ones of their
  /// second.
  void addScaled(ArrayRef<Value *> sums, ArrayRef<Value> weights,
                 ArrayRef<Value> rows, Place place) {
    int64_t each = kDepthBytes / block, byte = place.step * each;
    auto getWord = [&](unsigned side, int64_t row) {
      return scales[side][(row * scalesPerRow + byte) / 4];
    };
    Value isOdd = arith::TruncIOp::create(
        b, b.getI1Type(), NVVM::ThreadIdXOp::create(b, b.getI32Type()));
    Value weightScales = arith::SelectOp::create(
        b, isOdd, getWord(1, 2 * place.pair + 1), getWord(1, 2 * place.pair));
    Value byteId = arith::ConstantIntOp::create(b, byte % 4, 16);
    Value threadId = arith::ConstantIntOp::create(b, 0, 16);

    bool isFp4 = elements[0].isInteger();
    auto getType = [&](unsigned side) {
      return NVVM::MMATypesAttr::get(b.getContext(),
                                     isFp4 ? NVVM::MMATypes::e2m1
                                           : getPtxType(elements[side]));
    };
    write(b, sums,
          NVVM::MmaBlockScaleOp::create(
              b, getResultType(sums),
              NVVM::MMAShapeAttr::get(b.getContext(), 16, 8, isFp4 ? 64 : 32),
              getType(1), getType(0),
              each == 4   ? NVVM::ScaleVecSize::X4
              : each == 2 ? NVVM::ScaleVecSize::X2
                          : NVVM::ScaleVecSize::X1,
              block == kE4M3ScaleBlock ? NVVM::BlockScaleFormat::UE4M3
                                       : NVVM::BlockScaleFormat::UE8M0,
              isFp4 ? NVVM::MMABlockScaleKind::MXF4NVF4
                    : NVVM::MMABlockScaleKind::MXF8F6F4,
              weights, rows, read(sums), weightScales, byteId, threadId,
              getWord(0, place.tile), byteId, threadId));
  }

  ImplicitLocOpBuilder &b;
  std::array<Type, 2> elements;
  /// Whether the chip's instructions take only half as much of K.
  bool isHalved;
  std::array<SmallVector<Value>, 2> scales;
  int64_t scalesPerRow = 0, block = 0;
};

bool isMma(Operation *op) {
  auto call = dyn_cast<LLVM::CallIntrinsicOp>(op);
  return isa<NVVM::MmaOp, NVVM::MmaBlockScaleOp>(op) ||
         (call && call.getIntrin().starts_with("llvm.nvvm.mma."));
}

/// Nothing moves across a branch, so each decodes only the next few words.
constexpr int64_t kStepsOfBranch = 4;

/// Fills in the `words` of those from `first` on.
void packSteps(ImplicitLocOpBuilder &b, Value weights, int64_t stride,
               int64_t first, int64_t steps, MutableArrayRef<Value> words) {
  SmallVector<int64_t> numbers;
  for (int64_t number : llvm::seq<int64_t>(words.size()))
    if (int64_t step = number / 2 % steps;
        step >= first && step < first + kStepsOfBranch)
      numbers.push_back(number);
  for (auto [number, word] :
       llvm::zip(numbers, packWithBranch(b, weights, stride, numbers)))
    words[number] = word;
}

Value multiply(ImplicitLocOpBuilder &b, const MmaFragments &fragments) {
  auto [lhs, rhs] = fragments.operands;
  Type element = getElementTypeOrSelf(rhs);
  int64_t depth = fragments.layouts[1].getShape()[1];
  int64_t perRow = depth / 4;
  int64_t columns = cast<VectorType>(rhs.getType()).getNumElements() / perRow;

  // Without scales any order of K will do, as long as both operands have it.
  int64_t stride =
      fragments.scales.empty() ? findCheapestStride(b, rhs, perRow) : 1;
  int64_t steps = depth / kMmaSync.getDepth(element);
  SmallVector<Value> rows = packOperand(b, lhs, stride);
  // With more columns or fewer registers, ptxas spills around the branches.
  constexpr int64_t kMostWarps = 15;
  bool branches = columns == 2 && getRole(b).warps <= kMostWarps &&
                  gainsFromBranch(rhs, stride);
  SmallVector<Value> weights = branches
                                   ? SmallVector<Value>(2 * columns * steps)
                                   : packOperand(b, rhs, stride);
  if (element.isF16())
    for (Value &word : llvm::concat<Value>(rows, weights))
      word = LLVM::BitcastOp::create(b, VectorType::get(2, element), word);

  SmallVector<SmallVector<Value>, 2> sums = {getInitialSums(b, fragments)};
  // Each instruction of one long chain would wait for the one before.
  constexpr int64_t kLongChain = 16, kFewSums = 8;
  if (steps >= kLongChain && sums[0].size() <= kFewSums &&
      fragments.type.getElementType().isF32())
    sums.emplace_back(sums[0].size(),
                      arith::ConstantOp::create(b, b.getF32FloatAttr(0)));
  Instructions instructions(b, fragments, depth, columns);
  for (int64_t step = 0; step < steps; ++step) {
    if (branches && step % kStepsOfBranch == 0)
      packSteps(b, rhs, stride, step, steps, weights);
    for (int64_t pair = 0; pair < columns / 2; ++pair) {
      SmallVector<Value *> slots =
          getSwappedSums(sums[step % sums.size()], columns, pair);
      for (int64_t tile = 0; tile < int64_t(slots.size()) / 4; ++tile)
        instructions.add(ArrayRef(slots).slice(4 * tile, 4),
                         getSwappedWords(weights, columns, pair, step),
                         ArrayRef(rows).slice(2 * (tile * steps + step), 2),
                         {pair, tile, step});
    }
  }
  for (ArrayRef<Value> other : llvm::drop_begin(sums))
    for (auto [sum, part] : llvm::zip(sums[0], other))
      sum = arith::AddFOp::create(b, sum, part);
  return vector::FromElementsOp::create(b, fragments.type, sums[0]);
}

/// Moves the loads that feed the MMAs of `loop` to where they are needed. The
/// arithmetic moves too if registers are short, or if branches keep ptxas from
/// moving it.
void sinkSharedLoads(scf::ForOp loop) {
  bool branches =
      llvm::any_of(llvm::make_pointer_range(*loop.getBody()), isDecodingBranch);
  bool isShort = branches || loop->hasAttr(kLateOperandsAttr);
  auto onlyComputes = [&](Operation *op) {
    return isPure(op) || (branches && (movesBits(op) || isDecodingBranch(op)));
  };
  Block *body = loop.getBody();
  DenseMap<Operation *, size_t> places;
  SmallVector<Operation *> ops;
  for (Operation &op : *body) {
    places[&op] = ops.size();
    ops.push_back(&op);
  }
  // What follows from an MMA stays, as it frees the partial sums.
  DenseSet<Operation *> stays;
  for (Operation *op : ops)
    if (!isShort || isMma(op) || !onlyComputes(op) || op->getNumRegions() > 0 ||
        op->getNumResults() == 0 ||
        llvm::any_of(op->getOperands(), [&](Value operand) {
          Operation *source = operand.getDefiningOp();
          return source && stays.contains(source) &&
                 !isa<LLVM::LoadOp, NVVM::LdMatrixOp, RingSlotOp>(source);
        }))
      stays.insert(op);
  // Nothing passes an op that may free the slot.
  size_t limit = ops.size() - 1;
  SmallVector<SmallVector<Operation *, 1>> before(ops.size());
  for (Operation *op : llvm::reverse(ops)) {
    auto load = dyn_cast<LLVM::LoadOp>(op);
    bool readsShared = isa<NVVM::LdMatrixOp>(op) ||
                       (load && load.getAddr().getType() ==
                                    getSharedPointerType(op->getContext()));
    if (!readsShared && !isa<LLVM::ExtractValueOp, vector::ToElementsOp>(op) &&
        stays.contains(op)) {
      if (!isMma(op) && !isa<LLVM::LoadOp>(op) && !isMemoryEffectFree(op) &&
          !onlyComputes(op))
        limit = places[op];
      continue;
    }
    size_t place = limit;
    for (Operation *user : op->getUsers())
      place = std::min(place, places[body->findAncestorOpInBlock(*user)]);
    places[op] = place;
    before[place].push_back(op);
  }
  for (auto [anchor, moved] : llvm::zip(ops, before))
    for (Operation *op : llvm::reverse(moved))
      op->moveBefore(anchor);
}

constexpr int64_t kMaxRowsOfWarp = 64;

LayoutAttr getMmaSyncLayout(MLIRContext *context, const Arrangement &plan) {
  if (plan.depthRun * plan.elementBytes < 4)
    return {};
  return getSwappedLayout(
      context, plan,
      std::clamp<int64_t>(plan.shape[0] / kMaxRowsOfWarp, 1, plan.warps));
}

/// Scales belong to places along K, so K keeps its order.
LayoutAttr getScaledMmaLayout(MLIRContext *context, const Arrangement &plan) {
  return plan.depthRun == 4 ? getMmaSyncLayout(context, plan) : LayoutAttr();
}

Feature getTypeFeature(Type element) {
  return isFp8(element)     ? Feature::NativeFp8Mma
         : element.isBF16() ? Feature::Mma16x8x16
                            : Feature::Mma16x8x8;
}

} // namespace

void qgemm::buildMmaSync(ImplicitLocOpBuilder &b, Type type,
                         ArrayRef<int64_t> shape, ArrayRef<Value> first,
                         ArrayRef<Value> second, ArrayRef<Value *> sums) {
  NVVM::MMATypes name = getPtxType(type);
  // NVVM's op lacks FP8, though LLVM has it.
  if (name == NVVM::MMATypes::e4m3 || name == NVVM::MMATypes::e5m2) {
    SmallVector<Value> operands(first);
    llvm::append_range(operands, second);
    operands.append(read(sums));
    StringRef text = NVVM::stringifyMMATypes(name);
    return write(b, sums,
                 LLVM::CallIntrinsicOp::create(
                     b, getResultType(sums),
                     b.getStringAttr("llvm.nvvm.mma.m16n8k32.row.col.f32." +
                                     text + "." + text + ".f32"),
                     operands)
                     .getResult(0));
  }
  std::optional<NVVM::MMAIntOverflow> overflow;
  if (type.isInteger())
    overflow = NVVM::MMAIntOverflow::wrapped;
  write(b, sums,
        NVVM::MmaOp::create(
            b, getResultType(sums), first, second, read(sums), shape,
            std::nullopt, overflow, std::array{name, name},
            std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

const TensorAtom qgemm::kMmaSync = {
    Atom::MmaSync,     Feature::Mma16x8x8, /*inRegisters=*/{true, true},
    /*warps=*/1,       /*unit=*/{8, 16},   /*largest=*/{8, 16},
    /*depthBytes=*/32, acceptsEqual,       getUsualPromotionDepth,
    getMmaSyncLayout,  AtomTraits::Ring,
    /*isProven=*/true, getTypeFeature};
const TensorAtom qgemm::kMmaSyncScaled = {Atom::MmaSyncScaled,
                                          Feature::BlockScaledMma,
                                          /*inRegisters=*/{true, true},
                                          /*warps=*/1,
                                          /*unit=*/{8, 16},
                                          /*largest=*/{8, 16},
                                          /*depthBytes=*/32,
                                          acceptsScaled,
                                          neverPromotes,
                                          getScaledMmaLayout,
                                          AtomTraits::Ring | AtomTraits::Scales,
                                          /*isProven=*/false};

namespace mlir::qgemm::atoms {

template <typename Derived, const TensorAtom &Row>
struct MmaSyncBase : AtomBase<Derived, Row> {
  using AtomBase<Derived, Row>::AtomBase;

  LayoutAttr getOperandLayout(const Arrangement &plan, unsigned side,
                              int64_t depth) const {
    return getSwappedOperandLayout(this->getSumLayout(plan), plan, side, depth);
  }
  Value buildInstructions(ImplicitLocOpBuilder &b,
                          const MmaFragments &fragments) const {
    return multiply(b, fragments);
  }
  void finishLoop(Operation *loop, Extents shape) const {
    AtomBase<Derived, Row>::finishLoop(loop, shape);
    sinkSharedLoads(llvm::cast<scf::ForOp>(loop));
    joinDecodingBranches(llvm::cast<scf::ForOp>(loop));
  }
};

struct MmaSync : MmaSyncBase<MmaSync, kMmaSync> {
  using MmaSyncBase::MmaSyncBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.mma_sync";
};

struct MmaSyncScaled : MmaSyncBase<MmaSyncScaled, kMmaSyncScaled> {
  using MmaSyncBase::MmaSyncBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.mma_sync_scaled";

  LayoutAttr getScaleLayout(const Arrangement &plan, unsigned side,
                            int64_t count) const {
    LayoutAttr operand =
        getOperandLayout(plan, side, kMmaSyncScaled.depthBytes);
    return operand ? LayoutAttr::getSimplified(getContext(), operand.getRows(),
                                               {{Owner::Reg, count}})
                   : LayoutAttr();
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addMmaSyncAtoms(QGemmDialect &dialect) {
  dialect.addAtom<atoms::MmaSync>();
  dialect.addAtom<atoms::MmaSyncScaled>();
}
