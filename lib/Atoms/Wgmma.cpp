// Multiplies with a group of four warps, from shared memory, while they go on.
#include "Family.h"
#include "Swapped.h"
#include "WgmmaGuards.h"

#include "qgemm/Atoms/Narrowing.h"
#include "qgemm/Emission/Descriptors.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

NVVM::WGMMATypes getOperandType(SharedType tile) {
  Type element = tile.getElementType();
  if (isa<Float8E4M3FNType>(element))
    return NVVM::WGMMATypes::e4m3;
  if (isa<Float8E5M2Type>(element))
    return NVVM::WGMMATypes::e5m2;
  if (element.isInteger())
    return NVVM::WGMMATypes::s8;
  return element.isF16() ? NVVM::WGMMATypes::f16 : NVVM::WGMMATypes::bf16;
}

/// ptxas neither moves nor merges instructions across a profiler's event.
void buildSchedulingBarrier(ImplicitLocOpBuilder &b) {
  NVVM::PMEventOp::create(b, IntegerAttr(), b.getI32IntegerAttr(0));
}

/// Ends the group of `op`'s instructions. ptxas may take equal reads of a
/// register before and after a wgmma for one value, and all integer sums are
/// converted alike.
void commit(ImplicitLocOpBuilder &b, MmaStartOp op) {
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  if (op.getOverwrite() && getElementTypeOrSelf(op.getType()).isInteger())
    buildSchedulingBarrier(b);
}

/// One instruction's registers, in its order. The layout has a thread's two
/// rows one after the other, while the instruction alternates between them.
SmallVector<Value *> getFragment(MutableArrayRef<Value> registers) {
  size_t perRow = registers.size() / 2;
  SmallVector<Value *> fragment;
  for (size_t pair = 0; pair < perRow; pair += 2)
    for (size_t row : {size_t{0}, perRow})
      fragment.append({&registers[row + pair], &registers[row + pair + 1]});
  return fragment;
}

/// Above 24, the instruction's N goes in steps of 16 for integers.
LogicalResult checkWidth(MmaStartOp op, Value operand) {
  RankedTensorType tile = getAsTensor(operand.getType());
  int64_t width = tile.getDimSize(0);
  if (tile.getElementType().isInteger() && width > 24 && width % 16 != 0)
    return op.emitOpError() << "expected 8, 24 or a multiple of 16 rows of "
                               "integers, but got "
                            << width;
  return success();
}

/// The weights are the instruction's first operand, and the rows its second.
LogicalResult lowerSwappedStart(MmaStartOp op) {
  const TensorAtom &atom = kWgmmaSwapped;
  SharedType lhs = op.getLhs().getType();
  auto type = dyn_cast<VectorType>(op.getType());
  auto wordsType = dyn_cast<VectorType>(op.getRhs().getType());
  int64_t rows = lhs.getRows();
  if (auto fewer = op->getAttrOfType<IntegerAttr>(kMmaRowsAttr);
      fewer && llvm::is_contained(listNarrowerRows(rows),
                                  int64_t(fewer.getValue().getLimitedValue())))
    rows = int64_t(fewer.getValue().getLimitedValue());
  int64_t columns = type ? 4 * type.getNumElements() / rows : 0;
  int64_t steps =
      wordsType && columns ? wordsType.getNumElements() / (2 * columns) : 0;
  int64_t first = op.getFrom() * getStorageBytes(lhs.getElementType());
  if (steps < 1 || columns % 2 != 0 ||
      columns * rows != 4 * type.getNumElements() ||
      2 * columns * steps != wordsType.getNumElements() ||
      first + steps * atom.depthBytes > lhs.getRowBytes() ||
      !llvm::all_of(op.getAfter().getTypes(), llvm::IsaPred<VectorType>))
    return op.emitOpError(
        "expected distributed operands; run --qgemm-distribute");
  if (failed(checkWidth(op, op.getLhs())))
    return failure();

  ImplicitLocOpBuilder b(op.getLoc(), op);
  for (Value value : op.getAfter())
    pinRegisters(b, value);
  Value start = castToStartField(b, op.getLhs());
  // The words must be in their registers before the fence.
  SmallVector<Value> words =
      vector::ToElementsOp::create(b, pinRegisters(b, op.getRhs()))
          .getResults();
  SmallVector<Value> sums =
      vector::ToElementsOp::create(b, op.getAccumulator()).getResults();
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int64_t pair = 0; pair < columns / 2; ++pair) {
    SmallVector<Value *> slots = getSwappedSums(sums, columns, pair);
    auto fragment = llvm::to_vector(llvm::make_pointee_range(slots));
    for (int64_t step = 0; step < steps; ++step)
      fragment = buildWgmmaFromRegisters(
          b, lhs.getElementType(), fragment,
          getSwappedWords(words, columns, pair, step),
          buildDescriptor(b, lhs, start,
                          lhs.locate(0, first + step * atom.depthBytes)),
          step == 0 && op.getOverwrite());
    for (auto [slot, sum] : llvm::zip(slots, fragment))
      *slot = sum;
  }
  commit(b, op);
  op->replaceAllUsesWith(vector::FromElementsOp::create(b, type, sums));
  op.erase();
  return success();
}

/// Where `tile` keeps element `k` of the operand's `row`.
int64_t locateOperand(SharedType tile, int64_t row, int64_t k) {
  int64_t bytes = getStorageBytes(tile.getElementType());
  return tile.getTransposed() ? tile.locate(k, row * bytes)
                              : tile.locate(row, k * bytes);
}

/// With the weights first, the instruction gives the transposed product.
LogicalResult lowerSharedStart(MmaStartOp op) {
  const TensorAtom &atom = kWgmma;
  bool weightsFirst = op.getAtom().getKind() == Atom::WgmmaTransposed;
  int64_t warps = WarpRole::of(op).warps;
  Value first = op.getLhs(), second = op.getRhs();
  if (weightsFirst)
    std::swap(first, second);
  auto lhs = cast<SharedType>(first.getType());
  auto rhs = cast<SharedType>(second.getType());
  int64_t rowsPerRound = atom.unit[0] * warps / atom.warps;
  int64_t rows = getAsTensor(lhs).getDimSize(0),
          columns = getAsTensor(rhs).getDimSize(0);
  int64_t rounds = rows / rowsPerRound, perRound = columns / 2;
  int64_t depth = atom.getDepth(lhs.getElementType());
  auto type = dyn_cast<VectorType>(op.getType());
  if (!type || warps % atom.warps != 0 || rounds * rowsPerRound != rows ||
      type.getNumElements() != rounds * perRound ||
      !llvm::all_of(op.getAfter().getTypes(), llvm::IsaPred<VectorType>))
    return op.emitOpError()
           << "expected an accumulator that is distributed over " << warps
           << " warps, but got " << op.getType();
  if (failed(checkWidth(op, second)))
    return failure();

  Location loc = op.getLoc();
  ImplicitLocOpBuilder b(loc, op);
  for (Value value : op.getAfter())
    pinRegisters(b, value);
  Value group = arith::DivUIOp::create(b, buildUniformWarpNumber(b, loc),
                                       buildI32(b, loc, atom.warps));
  Value lhsStart = arith::AddIOp::create(
      b, castToStartField(b, first),
      arith::MulIOp::create(
          b, group,
          buildI32(b, loc,
                   locateOperand(lhs, atom.unit[0], 0) / kDescriptorUnit)));
  Value rhsStart = castToStartField(b, second);
  auto shape =
      NVVM::MMAShapeAttr::get(b.getContext(), atom.unit[0], columns, depth);
  Type fragmentType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(perRound, type.getElementType()));

  SmallVector<Value> registers =
      vector::ToElementsOp::create(b, op.getAccumulator()).getResults();
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int64_t round = 0; round < rounds; ++round) {
    SmallVector<Value *> slots =
        weightsFirst ? getSwappedSums(registers, 2 * rounds, round)
                     : getFragment(MutableArrayRef(registers).slice(
                           round * perRound, perRound));
    Value fragment = LLVM::PoisonOp::create(b, fragmentType);
    for (auto [i, slot] : llvm::enumerate(slots))
      fragment = LLVM::InsertValueOp::create(b, fragment, *slot, int64_t(i));
    for (int64_t k = 0; k < getAsTensor(lhs).getDimSize(1); k += depth)
      fragment = NVVM::WgmmaMmaAsyncOp::create(
          b, fragmentType, fragment,
          buildDescriptor(b, lhs, lhsStart,
                          locateOperand(lhs, round * rowsPerRound, k)),
          buildDescriptor(b, rhs, rhsStart, locateOperand(rhs, 0, k)), shape,
          getOperandType(lhs), getOperandType(rhs),
          type.getElementType().isF32() ? NVVM::WGMMATypes::f32
                                        : NVVM::WGMMATypes::s32,
          k == 0 && op.getOverwrite() ? NVVM::WGMMAScaleOut::zero
                                      : NVVM::WGMMAScaleOut::one,
          NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
          lhs.getTransposed() ? NVVM::MMALayout::col : NVVM::MMALayout::row,
          rhs.getTransposed() ? NVVM::MMALayout::row : NVVM::MMALayout::col,
          /*satfinite=*/nullptr);
    for (auto [i, slot] : llvm::enumerate(slots))
      *slot = LLVM::ExtractValueOp::create(b, fragment, int64_t(i));
  }
  commit(b, op);
  op->replaceAllUsesWith(vector::FromElementsOp::create(b, type, registers));
  op.erase();
  return success();
}

LogicalResult lowerWait(MmaWaitOp op) {
  if (!llvm::all_of(op.getResultTypes(), llvm::IsaPred<VectorType>))
    return op.emitOpError(
        "expected distributed accumulators; run --qgemm-distribute");
  ImplicitLocOpBuilder b(op.getLoc(), op);
  NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
  // ptxas may lose track of an MMA that outlives its loop, and read its sums
  // before this wait.
  if (llvm::any_of(op.getAccumulators(),
                   [](Value sum) { return sum.getDefiningOp<scf::ForOp>(); }))
    buildSchedulingBarrier(b);
  op.replaceAllUsesWith(llvm::map_to_vector(
      op.getAccumulators(), [&](Value sum) { return pinRegisters(b, sum); }));
  op.erase();
  return success();
}

LogicalResult lowerMmas(Operation *kernel, LogicalResult (*lower)(MmaStartOp)) {
  guardWgmmaLoops(kernel);
  WalkResult walk = kernel->walk([&](Operation *op) -> WalkResult {
    if (auto start = dyn_cast<MmaStartOp>(op))
      return lower(start);
    if (auto wait = dyn_cast<MmaWaitOp>(op))
      return lowerWait(wait);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

/// Each warp has 16 rows, and each group of four lanes two of them, 8 apart.
LayoutAttr getWgmmaLayout(MLIRContext *context, const Arrangement &plan) {
  auto [rows, columns] = plan.shape;
  if (plan.warps % 4 != 0 || rows % (16 * plan.warps) != 0 ||
      plan.run < SharedType::kPlainRun || columns % (4 * plan.run) != 0)
    return {};
  return LayoutAttr::getSimplified(context,
                                   {{Owner::Reg, rows / (16 * plan.warps)},
                                    {Owner::Warp, plan.warps},
                                    {Owner::Reg, 2},
                                    {Owner::Lane, 8, 4}},
                                   {{Owner::Reg, columns / (4 * plan.run)},
                                    {Owner::Lane, 4},
                                    {Owner::Reg, plan.run}});
}

LayoutAttr getSwappedWgmmaLayout(MLIRContext *context,
                                 const Arrangement &plan) {
  // The other operand is in shared memory, with K in its plain order.
  if (plan.warps % 4 != 0 || plan.teams > 1 ||
      plan.depthRun * plan.elementBytes != 4)
    return {};
  return getSwappedLayout(context, plan, /*rowWarps=*/1);
}

/// The weights' interleaved rows give each thread two neighbouring columns.
LayoutAttr getTransposedWgmmaLayout(MLIRContext *context,
                                    const Arrangement &plan) {
  if (plan.warps % 4 != 0 || plan.teams > 1 ||
      plan.shape[1] != 16 * plan.warps ||
      plan.run != SharedType::kInterleavedRun)
    return {};
  return getSwappedLayout(context, {plan.shape, plan.warps, /*run=*/2},
                          /*rowWarps=*/1);
}

} // namespace

const TensorAtom qgemm::kWgmma = {Atom::Wgmma,
                                  Feature::Wgmma,
                                  /*inRegisters=*/{false, false},
                                  /*warps=*/4,
                                  /*unit=*/{64, 8},
                                  /*largest=*/{64, 256},
                                  /*depthBytes=*/32,
                                  acceptsDecodedOrFp8,
                                  getUsualPromotionDepth,
                                  getWgmmaLayout,
                                  AtomTraits::Ring | AtomTraits::Transposes};
const TensorAtom qgemm::kWgmmaSwapped = {
    Atom::WgmmaSwapped,    Feature::Wgmma,   /*inRegisters=*/{false, true},
    /*warps=*/4,           /*unit=*/{8, 64}, /*largest=*/{256, 64},
    /*depthBytes=*/32,     acceptsEqual,     getUsualPromotionDepth,
    getSwappedWgmmaLayout, AtomTraits::Ring};
const TensorAtom qgemm::kWgmmaTransposed = {Atom::WgmmaTransposed,
                                            Feature::Wgmma,
                                            /*inRegisters=*/{false, false},
                                            /*warps=*/4,
                                            /*unit=*/{64, 64},
                                            /*largest=*/{128, 128},
                                            /*depthBytes=*/32,
                                            acceptsScaled,
                                            getUsualPromotionDepth,
                                            getTransposedWgmmaLayout,
                                            AtomTraits::Ring |
                                                AtomTraits::WeightsFirst};

namespace mlir::qgemm::atoms {

struct Wgmma : AtomBase<Wgmma, kWgmma> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.wgmma";

  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerMmas(kernel, lowerSharedStart);
  }
};

struct WgmmaSwapped : AtomBase<WgmmaSwapped, kWgmmaSwapped> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.wgmma_swapped";

  LayoutAttr getOperandLayout(const Arrangement &plan, unsigned side,
                              int64_t depth) const {
    return getSwappedOperandLayout(getSumLayout(plan), plan, side, depth);
  }
  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerMmas(kernel, lowerSwappedStart);
  }
};

struct WgmmaTransposed : AtomBase<WgmmaTransposed, kWgmmaTransposed> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.wgmma_transposed";

  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerMmas(kernel, lowerSharedStart);
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addWgmmaAtoms(QGemmDialect &dialect) {
  dialect.addAtom<atoms::Wgmma>();
  dialect.addAtom<atoms::WgmmaSwapped>();
  dialect.addAtom<atoms::WgmmaTransposed>();
}
