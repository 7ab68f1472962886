#include "../PassDetail.h"
#include "Descriptors.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/Atoms.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_HALVEPARTIALSUMSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// An MMA that starts from zero, and what adds its result to a carried sum.
struct Partial {
  MmaStartOp start;
  MmaWaitOp wait;
  SmallVector<Operation *> additions = {};
};

/// Whether `start` is one round of whole instructions that can be cut in two.
bool hasHalves(MmaStartOp start, ScheduleAttr schedule) {
  auto rhs = dyn_cast<SharedType>(start.getRhs().getType());
  if (start.getAtom() != Atom::Wgmma || !rhs || start.getHalf() ||
      start.getHeld())
    return false;
  const TensorAtom &atom = *findTensorAtom(start.getAtom());
  auto type = dyn_cast<VectorType>(start.getType());
  return type && type.getShape() == ArrayRef<int64_t>{rhs.getRows() / 2} &&
         rhs.getRows() % (2 * atom.unit[1]) == 0 &&
         start.getLhs().getType().getRows() * atom.warps ==
             atom.unit[0] * schedule.getWarps();
}

std::optional<Partial> findPartial(MmaStartOp start, ScheduleAttr schedule) {
  auto wait = start->hasOneUse() ? dyn_cast<MmaWaitOp>(*start->user_begin())
                                 : MmaWaitOp();
  if (!hasHalves(start, schedule) || !start.getOverwrite() || !wait ||
      wait.getNumResults() != 1 || wait->getBlock() != start->getBlock())
    return std::nullopt;

  Partial partial = {start, wait};
  for (Value value = wait.getResult(0);;) {
    auto users = llvm::filter_to_vector(value.getUsers(), [](Operation *user) {
      return !isa<MmaStartOp, scf::YieldOp>(user);
    });
    if (users.empty() && !partial.additions.empty())
      return partial;
    if (users.size() != 1 || users[0]->getBlock() != start->getBlock() ||
        !users[0]->hasTrait<OpTrait::Elementwise>() ||
        users[0]->getNumResults() != 1 ||
        !llvm::all_of(users[0]->getOperandTypes(), llvm::IsaPred<VectorType>))
      return std::nullopt;
    partial.additions.push_back(users[0]);
    value = users[0]->getResult(0);
  }
}

/// A thread holds two rows, one after the other.
SmallVector<int64_t> listHalf(int64_t registers, int64_t half) {
  int64_t quarter = registers / 4;
  SmallVector<int64_t> places;
  for (int64_t first : {half * quarter, (2 + half) * quarter})
    llvm::append_range(places, llvm::seq(first, first + quarter));
  return places;
}

Value takeHalf(ImplicitLocOpBuilder &b, Value all, int64_t half) {
  return vector::ShuffleOp::create(
      b, all, all,
      listHalf(cast<VectorType>(all.getType()).getNumElements(), half));
}

/// The two middle quarters change places again.
Value joinHalves(ImplicitLocOpBuilder &b, std::array<Value, 2> halves) {
  int64_t registers =
      2 * cast<VectorType>(halves[0].getType()).getNumElements();
  SmallVector<int64_t> places = listHalf(registers, 0);
  places.append(listHalf(registers, 1));
  return vector::ShuffleOp::create(b, halves[0], halves[1], places);
}

VectorType getHalfType(Type type) {
  auto all = cast<VectorType>(type);
  return VectorType::get(all.getNumElements() / 2, all.getElementType());
}

/// The warp's 16 rows of `tile`, as the instructions take them.
Value holdRows(ImplicitLocOpBuilder &b, TypedValue<SharedType> tile,
               int64_t depthBytes) {
  constexpr int64_t kRowsPerWarp = 16, kMatrices = 4;
  Location loc = b.getLoc();
  SharedType type = tile.getType();
  AffineExpr thread = b.getAffineDimExpr(0);
  auto evaluate =
      [&, number = Value(NVVM::ThreadIdXOp::create(b, b.getI32Type()))](
          AffineExpr expr) { return buildAffineI32(b, loc, expr, number, {}); };
  Value row = evaluate(thread.floorDiv(kWarpSize) * kRowsPerWarp +
                       thread % kRowsPerWarp);
  AffineExpr byte = (thread % kWarpSize).floorDiv(kRowsPerWarp) * kVectorBytes;

  Type matrices = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(kMatrices, b.getI32Type()));
  SmallVector<Value> words;
  for (int64_t k = 0; k < type.getRowBytes(); k += depthBytes) {
    Value pointer =
        buildByteOffset(b, loc, castToPointer(b, loc, tile),
                        buildPlace(b, type, row, evaluate(byte + k)));
    Value loaded = NVVM::LdMatrixOp::create(
        b, matrices, pointer, kMatrices, NVVM::MMALayout::row,
        NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
        NVVM::LdStMatrixEltType::B16);
    for (int64_t word = 0; word < kMatrices; ++word)
      words.push_back(LLVM::ExtractValueOp::create(b, loaded, word));
  }
  return vector::FromElementsOp::create(
      b, VectorType::get(int64_t(words.size()), b.getI32Type()), words);
}

/// Rewrites the MMAs of one step. Each half starts as soon as the same half of
/// the MMA before has been added, while the other half still runs.
class Halver {
public:
  Halver(scf::ForOp loop, ValueRange registers)
      : b(loop.getLoc(), loop), scratch{registers[0], registers[1]} {}

  /// Returns the registers for the next step.
  std::array<Value, 2> run(ArrayRef<Partial> partials) {
    const Partial *previous = nullptr;
    for (const Partial &partial : partials) {
      b.setInsertionPoint(partial.start);
      start(partial, 0);
      if (previous) {
        wait(1, /*pending=*/1);
        add(*previous, 1);
      }
      start(partial, 1);
      b.setInsertionPoint(partial.wait);
      wait(0, /*pending=*/1);
      b.setInsertionPointAfter(partial.additions.back());
      add(partial, 0);
      previous = &partial;
    }
    endStep(*previous);
    return scratch;
  }

private:
  void start(Partial partial, int64_t half) {
    MmaStartOp op = partial.start;
    b.setLoc(op.getLoc());
    Value &rows = held[op.getLhs()];
    if (!rows)
      rows = holdRows(b, op.getLhs(), findTensorAtom(op.getAtom())->depthBytes);
    scratch[half] = MmaStartOp::create(
        b, scratch[half].getType(), op.getAtom(), op.getLhs(), op.getRhs(),
        scratch[half], sums[half] ? ValueRange(sums[half]) : ValueRange(),
        /*overwrite=*/true, op.getFrom(), op.getScales(), rows,
        b.getI64IntegerAttr(half));
  }

  Operation *wait(int64_t half, int64_t pending) {
    auto op =
        MmaWaitOp::create(b, scratch[half].getType(), scratch[half], pending);
    scratch[half] = op.getResult(0);
    return op;
  }

  /// The first half's additions must stay ahead of the last wait. Passing their
  /// sums through a wait tells LLVM, and the branches of a peek tell ptxas.
  void endStep(Partial last) {
    MmaWaitOp::create(b, sums[0].getType(), sums[0], /*pending=*/1);
    SmallVector<Operation *> peeks, releases;
    for (Operation &op :
         llvm::make_range(last.start->getIterator(), b.getInsertionPoint())) {
      if (op.walk([](RingPeekOp) {
              return WalkResult::interrupt();
            }).wasInterrupted())
        peeks.push_back(&op);
      else if (isa<RingReleaseOp>(op))
        releases.push_back(&op);
    }
    Operation *end = wait(1, /*pending=*/0);
    add(last, 1);
    for (Operation *op : peeks)
      op->moveBefore(end);
    for (Operation *op : releases)
      op->moveAfter(end);
  }

  void add(Partial partial, int64_t half) {
    IRMapping halves;
    halves.map(partial.wait.getResult(0), scratch[half]);
    for (Operation *op : partial.additions) {
      for (Value operand : op->getOperands())
        if (!halves.contains(operand))
          halves.map(operand, takeHalf(b, operand, half));
      sums[half] = b.clone(*op, halves)->getResult(0);
      sums[half].setType(getHalfType(sums[half].getType()));
    }
    if (half == 1)
      partial.additions.back()->getResult(0).replaceAllUsesWith(
          joinHalves(b, sums));
  }

  ImplicitLocOpBuilder b;
  /// For each half: its partial sums, and the sums that they last went into.
  std::array<Value, 2> scratch, sums = {};
  DenseMap<Value, Value> held;
};

/// Whether `use` only lends the registers of partial sums to a later MMA.
bool onlyLends(OpOperand &use, scf::ForOp loop) {
  if (auto start = dyn_cast<MmaStartOp>(use.getOwner()))
    return start.getOverwrite() && start->getParentOp() == loop;
  if (use.getOwner() != loop.getBody()->getTerminator())
    return false;
  unsigned number = use.getOperandNumber();
  return loop.getResult(number).use_empty() &&
         llvm::all_of(loop.getRegionIterArgs()[number].getUsers(),
                      llvm::IsaPred<MmaStartOp>);
}

void halvePartialSums(scf::ForOp loop, ScheduleAttr schedule) {
  SmallVector<Partial> partials;
  for (MmaStartOp start : loop.getOps<MmaStartOp>()) {
    std::optional<Partial> partial = findPartial(start, schedule);
    if (!partial ||
        !llvm::all_of(partial->wait->getUses(), [&](OpOperand &use) {
          return use.getOwner() == partial->additions.front() ||
                 onlyLends(use, loop);
        }))
      return;
    if (!partials.empty() &&
        (start.getAccumulator() != partials.back().wait.getResult(0) ||
         start->isBeforeInBlock(partials.back().additions.back())))
      return;
    partials.push_back(*partial);
  }
  if (partials.empty())
    return;

  IRRewriter rewriter(loop);
  Value unset = ub::PoisonOp::create(
      rewriter, loop.getLoc(), getHalfType(partials.front().start.getType()));
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
      rewriter, {unset, unset}, /*replaceInitOperandUsesInLoop=*/false));
  ValueRange carried = loop.getRegionIterArgs().take_back(2);
  for (auto [registers, next] :
       llvm::zip(carried, Halver(loop, carried).run(partials)))
    loop.getTiedLoopYieldedValue(cast<BlockArgument>(registers))->set(next);

  for (Partial &partial : llvm::reverse(partials)) {
    for (Operation *op : llvm::reverse(partial.additions))
      op->erase();
    partial.wait.replaceAllUsesWith(ValueRange(partial.start.getAccumulator()));
    partial.wait.erase();
    partial.start.erase();
  }
}

struct HalvePartialSums
    : qgemm::impl::HalvePartialSumsPassBase<HalvePartialSums> {
  void runOnOperation() override {
    auto run = [](gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
      if (schedule.getPartials() > 1) {
        kernel.walk([&](scf::ForOp loop) { halvePartialSums(loop, schedule); });
        removeRedundantOps(kernel);
      }
      return success();
    };
    if (failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
