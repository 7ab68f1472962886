#include "WgmmaGuards.h"

#include "qgemm/Emission/Operands.h"
#include "qgemm/Emission/Threads.h"

#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/Utils/Utils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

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
void pairSteps(scf::ForOp loop) {
  limitUnrolling(loop, 1);
  std::optional<APInt> trips = loop.getStaticTripCount();
  if (!trips) {
    // LLVM gives no loop with convergent ops a remainder. If this fails too,
    // the steps stay single.
    std::ignore = loopUnrollByFactor(loop, 2);
    return;
  }
  IRRewriter rewriter(loop);
  scf::ForOp first;
  // A loop of one step has nothing to peel.
  if (trips->urem(2) == 1)
    std::ignore = scf::peelForLoopFirstIteration(rewriter, loop, first);
  limitUnrolling(loop, 2);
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
  if (overwrites && !decodes)
    pairSteps(loop);
  else if (hasMmas)
    limitUnrolling(loop, 1);
}

} // namespace

void qgemm::guardWgmmaLoops(Operation *kernel) {
  kernel->walk(writeOperandLate);
  for (scf::ForOp loop : collectOps<scf::ForOp>(kernel))
    prepareLoop(loop);
}
