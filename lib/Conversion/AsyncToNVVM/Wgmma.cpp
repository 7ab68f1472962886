#include "Wgmma.h"

#include "../TileToThread/Fragments.h"
#include "Descriptors.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Emission/Operands.h"

#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/IR/Matchers.h"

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

/// Zero in every element, but ptxas cannot know that a grid is flat. Zeros with
/// different factors look different to it.
Value buildHiddenZeros(ImplicitLocOpBuilder &b, ShapedType type,
                       int64_t factor) {
  Value zero =
      b.createOrFold<arith::MulIOp>(NVVM::BlockIdZOp::create(b, b.getI32Type()),
                                    buildI32(b, b.getLoc(), factor));
  return vector::BroadcastOp::create(
      b, type, b.createOrFold<arith::BitcastOp>(type.getElementType(), zero));
}

/// Ends the group of `op`'s instructions. ptxas may take equal reads of a
/// register before and after a wgmma for one value, and all integer sums are
/// converted alike. It does not look across a profiler's event.
void commit(ImplicitLocOpBuilder &b, MmaStartOp op) {
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  if (op.getOverwrite() && getElementTypeOrSelf(op.getType()).isInteger())
    NVVM::PMEventOp::create(b, IntegerAttr(), b.getI32IntegerAttr(0));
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

/// The weights are the instruction's first operand, and the rows its second.
LogicalResult lowerSwappedStart(MmaStartOp op) {
  const TensorAtom &atom = *findTensorAtom(op.getAtom());
  SharedType lhs = op.getLhs().getType();
  auto type = dyn_cast<VectorType>(op.getType());
  auto wordsType = dyn_cast<VectorType>(op.getRhs().getType());
  int64_t columns = type ? 4 * type.getNumElements() / lhs.getRows() : 0;
  int64_t steps =
      wordsType && columns ? wordsType.getNumElements() / (2 * columns) : 0;
  int64_t first = op.getFrom() * getStorageBytes(lhs.getElementType());
  if (steps < 1 || columns % 2 != 0 ||
      columns * lhs.getRows() != 4 * type.getNumElements() ||
      2 * columns * steps != wordsType.getNumElements() ||
      first + steps * atom.depthBytes > lhs.getRowBytes() ||
      !llvm::all_of(op.getAfter().getTypes(), llvm::IsaPred<VectorType>))
    return op.emitOpError(
        "expected distributed operands; run --qgemm-distribute");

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

LogicalResult lowerStart(MmaStartOp op, ScheduleAttr schedule) {
  const TensorAtom &atom = *findTensorAtom(op.getAtom());
  if (atom.decodes())
    return lowerSwappedStart(op);
  SharedType lhs = op.getLhs().getType();
  auto rhs = cast<SharedType>(op.getRhs().getType());
  int64_t rowsPerRound = atom.unit[0] * schedule.getWarps() / atom.warps;
  int64_t rounds = lhs.getRows() / rowsPerRound, perRound = rhs.getRows() / 2;
  auto type = dyn_cast<VectorType>(op.getType());
  if (!type || rounds * rowsPerRound != lhs.getRows() ||
      type.getNumElements() != rounds * perRound ||
      !llvm::all_of(op.getAfter().getTypes(), llvm::IsaPred<VectorType>))
    return op.emitOpError()
           << "expected an accumulator that is distributed over "
           << schedule.getWarps() << " warps, but got " << op.getType();

  Location loc = op.getLoc();
  ImplicitLocOpBuilder b(loc, op);
  for (Value value : op.getAfter())
    pinRegisters(b, value);
  Value group = arith::DivUIOp::create(b, buildUniformWarpNumber(b, loc),
                                       buildI32(b, loc, atom.warps));
  Value lhsStart = arith::AddIOp::create(
      b, castToStartField(b, op.getLhs()),
      arith::MulIOp::create(
          b, group,
          buildI32(b, loc,
                   atom.unit[0] * lhs.getPanelBytes() / kDescriptorUnit)));
  Value rhsStart = castToStartField(b, op.getRhs());
  auto shape = NVVM::MMAShapeAttr::get(
      b.getContext(), atom.unit[0], rhs.getRows(),
      atom.depthBytes / getStorageBytes(lhs.getElementType()));
  Type fragmentType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(perRound, type.getElementType()));

  SmallVector<Value> registers =
      vector::ToElementsOp::create(b, op.getAccumulator()).getResults();
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int64_t round = 0; round < rounds; ++round) {
    SmallVector<Value *> slots = getFragment(
        MutableArrayRef(registers).slice(round * perRound, perRound));
    Value fragment = LLVM::PoisonOp::create(b, fragmentType);
    for (auto [i, slot] : llvm::enumerate(slots))
      fragment = LLVM::InsertValueOp::create(b, fragment, *slot, int64_t(i));
    for (int64_t k = 0; k < lhs.getRowBytes(); k += atom.depthBytes)
      fragment = NVVM::WgmmaMmaAsyncOp::create(
          b, fragmentType, fragment,
          buildDescriptor(b, lhs, lhsStart,
                          lhs.locate(round * rowsPerRound, k)),
          buildDescriptor(b, rhs, rhsStart, rhs.locate(0, k)), shape,
          getOperandType(lhs), getOperandType(rhs),
          type.getElementType().isF32() ? NVVM::WGMMATypes::f32
                                        : NVVM::WGMMATypes::s32,
          k == 0 && op.getOverwrite() ? NVVM::WGMMAScaleOut::zero
                                      : NVVM::WGMMAScaleOut::one,
          NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
          NVVM::MMALayout::row, NVVM::MMALayout::col, /*satfinite=*/nullptr);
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
  op.replaceAllUsesWith(llvm::map_to_vector(
      op.getAccumulators(), [&](Value sum) { return pinRegisters(b, sum); }));
  op.erase();
  return success();
}

/// Whether arithmetic that comes after `wait` produces all of `value`.
bool isComputedAfter(Value value, MmaWaitOp wait) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != wait->getBlock() || op->isBeforeInBlock(wait))
    return false;
  bool onlyMoves = isa<vector::VectorDialect>(op->getDialect()) ||
                   isa<arith::BitcastOp, LLVM::ExtractValueOp>(op);
  return !onlyMoves || llvm::all_of(op->getOperands(), [&](Value operand) {
    return isComputedAfter(operand, wait);
  });
}

/// An iteration's last MMA reads its operand's registers until the next one's
/// first wait, and ptxas would put a word that is ready before that straight
/// into them, were it not for this xor.
void writeOperandLate(scf::ForOp loop) {
  auto waits = loop.getOps<MmaWaitOp>();
  auto starts = llvm::to_vector(loop.getOps<MmaStartOp>());
  if (waits.empty() || (*waits.begin()).getPending() == 0 || starts.empty() ||
      !isa<VectorType>(starts.back().getRhs().getType()))
    return;
  // A repeated computation would be merged with the first one later.
  removeRedundantOps(loop);
  MmaStartOp last = starts.back();
  Value words = last.getRhs();
  if (isComputedAfter(words, *loop.getOps<MmaWaitOp>().begin()))
    return;
  ImplicitLocOpBuilder b(last.getLoc(), last);
  Value zeros = buildHiddenZeros(b, cast<VectorType>(words.getType()), 1);
  last.getRhsMutable().set(
      arith::XOrIOp::create(b, pinRegisters(b, words), zeros));
}

/// An exit between two unrolled steps would make ptxas copy all sums, and
/// spill.
void peelOddStep(scf::ForOp loop) {
  std::optional<APInt> trips = loop.getStaticTripCount();
  IRRewriter rewriter(loop);
  scf::ForOp first;
  if (trips && trips->urem(2) == 1)
    (void)scf::peelForLoopFirstIteration(rewriter, loop, first);
}

/// Guards the f32 totals to which `loop` adds partial sums.
void guardTotals(scf::ForOp loop) {
  ImplicitLocOpBuilder before(loop.getLoc(), loop);
  auto end =
      ImplicitLocOpBuilder::atBlockTerminator(loop.getLoc(), loop.getBody());
  int64_t count = 0;
  for (auto [init, total] :
       llvm::zip(loop.getInitArgsMutable(), loop.getYieldedValues())) {
    auto type = dyn_cast<VectorType>(total.getType());
    if (!type || !type.getElementType().isF32() ||
        !isa_and_present<math::FmaOp, arith::AddFOp>(total.getDefiningOp()))
      continue;
    // It must not sink into the next step, where its registers would rotate.
    pinRegisters(end, total);
    // Totals that start from one constant could read their first partial sums
    // alike, and ptxas would then keep only one of those reads.
    if (count > 0 && matchPattern(init.get(), m_PosZeroFloat()))
      init.set(buildHiddenZeros(before, type, count));
    ++count;
  }
}

void prepareLoop(scf::ForOp loop) {
  bool hasMmas = false, overwrites = false, decodes = false;
  for (MmaStartOp start : loop.getOps<MmaStartOp>()) {
    hasMmas = true;
    overwrites |= start.getOverwrite();
    decodes |= !isa<SharedType>(start.getRhs().getType());
    // An initial value must be in its registers before the first fence.
    auto carried = dyn_cast<BlockArgument>(start.getAccumulator());
    OpOperand *init = carried ? loop.getTiedLoopInit(carried) : nullptr;
    if (init && !start.getOverwrite() && isa<VectorType>(carried.getType())) {
      ImplicitLocOpBuilder b(loop.getLoc(), loop);
      init->set(pinRegisters(b, init->get()));
    }
  }
  if (overwrites)
    guardTotals(loop);
  // Between partial sums, two steps per trip hide the loop's overhead; four
  // cost registers.
  bool isPaired = overwrites && !decodes;
  if (isPaired)
    peelOddStep(loop);
  if (hasMmas || !loop.getOps<RingAcquireOp>().empty())
    limitUnrolling(loop, isPaired ? 2 : 1);
}

} // namespace

LogicalResult qgemm::lowerMmas(gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
  kernel.walk(writeOperandLate);
  kernel.walk(prepareLoop);
  WalkResult walk = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto start = dyn_cast<MmaStartOp>(op))
      return lowerStart(start, schedule);
    if (auto wait = dyn_cast<MmaWaitOp>(op))
      return lowerWait(wait);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}
