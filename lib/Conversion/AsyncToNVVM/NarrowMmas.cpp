#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "qgemm/Atoms/Narrowing.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_NARROWMMASPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The vectors that hold a K loop's sums, and the waits for them after it.
struct Sums {
  SetVector<Value> values;
  SetVector<Operation *> waits;
};

/// Whether `use` takes the sums row by row. Adds what it makes of them.
bool follow(OpOperand &use, scf::ForOp loop, Sums &sums) {
  Operation *user = use.getOwner();
  if (auto wait = dyn_cast<MmaWaitOp>(user)) {
    sums.values.insert(wait.getResult(use.getOperandNumber()));
    if (!loop->isAncestor(wait))
      sums.waits.insert(wait);
    return wait->getBlock() == loop.getBody() ||
           wait->getBlock() == loop->getBlock();
  }
  if (!loop->isAncestor(user))
    return true;
  if (user == loop.getBody()->getTerminator()) {
    sums.values.insert(loop.getRegionIterArg(use.getOperandNumber()));
    sums.values.insert(loop.getResult(use.getOperandNumber()));
    return true;
  }
  if (auto start = dyn_cast<MmaStartOp>(user))
    return &use != &start.getRhsMutable();
  sums.values.insert_range(user->getResults());
  return user->hasTrait<OpTrait::Elementwise>();
}

std::optional<Sums> findSums(scf::ForOp loop) {
  Sums sums;
  for (MmaStartOp op : loop.getOps<MmaStartOp>()) {
    // Only with the weights in registers are the rows the instruction's width.
    if (!isa<VectorType>(op.getRhs().getType()) ||
        !isa<VectorType>(op.getType()))
      return std::nullopt;
    sums.values.insert(op);
  }
  for (size_t next = 0; next < sums.values.size(); ++next)
    for (OpOperand &use : Value(sums.values[next]).getUses())
      if (!follow(use, loop, sums))
        return std::nullopt;
  if (sums.values.empty())
    return std::nullopt;
  return sums;
}

/// Has the K loop and what follows it in `block` work on the first `rows`. A
/// thread's registers hold its rows in their order.
void narrow(Block &block, int64_t rows, int64_t all) {
  auto loop = cast<scf::ForOp>(block.front());
  Sums sums = findSums(loop).value_or(Sums());
  auto shorten = [&](Value value) {
    auto type = cast<VectorType>(value.getType());
    return VectorType::get(type.getNumElements() * rows / all,
                           type.getElementType());
  };
  auto slice = [&](OpOperand &use) {
    if (!isa<VectorType>(use.get().getType()) ||
        sums.values.contains(use.get()))
      return;
    ImplicitLocOpBuilder b(loop.getLoc(), use.getOwner());
    use.set(vector::ExtractStridedSliceOp::create(
        b, use.get(), 0, shorten(use.get()).getNumElements(), 1));
  };
  for (OpOperand &use : block.getTerminator()->getOpOperands()) {
    if (!sums.values.contains(use.get()))
      continue;
    ImplicitLocOpBuilder b(loop.getLoc(), use.getOwner());
    Value zeros =
        arith::ConstantOp::create(b, b.getZeroAttr(use.get().getType()));
    use.set(vector::InsertStridedSliceOp::create(b, use.get(), zeros, 0, 1));
  }
  for (Value value : sums.values) {
    Operation *op = value.getDefiningOp();
    if (!op) {
      slice(*loop.getTiedLoopInit(cast<BlockArgument>(value)));
    } else if (auto start = dyn_cast<MmaStartOp>(op)) {
      slice(start.getAccumulatorMutable());
      op->setAttr(kMmaRowsAttr, Builder(op).getI64IntegerAttr(rows));
    } else if (op->hasTrait<OpTrait::Elementwise>()) {
      llvm::for_each(op->getOpOperands(), slice);
    }
  }
  for (Value value : sums.values)
    value.setType(shorten(value));
}

/// Makes `loop` and its waits the last of several branches.
void addVersions(ForTilesOp tiles, scf::ForOp loop, const Sums &sums) {
  int64_t all = tiles.getShape()[0];
  Operation *last = loop;
  for (Operation *wait : sums.waits)
    last = last->isBeforeInBlock(wait) ? wait : last;
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(loop->getIterator(), std::next(last->getIterator()))));
  auto isOutside = [&](OpOperand &use) {
    return last->isBeforeInBlock(
        tiles.getBody()->findAncestorOpInBlock(*use.getOwner()));
  };
  SmallVector<Value> results;
  for (Operation *op : ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  auto copy = [&] {
    IRMapping mapping;
    for (Operation *op : ops)
      b.clone(*op, mapping);
    scf::YieldOp::create(b, llvm::map_to_vector(results, [&](Value result) {
                           return mapping.lookup(result);
                         }));
  };
  Block *body = tiles.getBody();
  Value left =
      arith::SubIOp::create(b, body->getArgument(3), body->getArgument(0));
  scf::IfOp first;
  for (int64_t rows : listNarrowerRows(all)) {
    auto branch = scf::IfOp::create(
        b, ValueRange(results).getTypes(),
        arith::CmpIOp::create(b, arith::CmpIPredicate::sle, left,
                              buildI32(b, b.getLoc(), rows)),
        /*withElseRegion=*/true);
    if (first)
      scf::YieldOp::create(b, branch.getResults());
    first = first ? first : branch;
    b.setInsertionPointToStart(branch.thenBlock());
    copy();
    narrow(*branch.thenBlock(), rows, all);
    b.setInsertionPointToStart(branch.elseBlock());
  }
  copy();
  for (auto [result, chosen] : llvm::zip(results, first.getResults()))
    result.replaceUsesWithIf(chosen, isOutside);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}

bool isTooDeep(scf::ForOp loop, const Sums &sums) {
  auto promotes = [](Value value) {
    Operation *op = value.getDefiningOp();
    return op && op->hasTrait<OpTrait::Elementwise>();
  };
  SharedType tile = (*loop.getOps<MmaStartOp>().begin()).getLhs().getType();
  return llvm::none_of(sums.values, promotes) &&
         isTooDeepToNarrow(tile.getRows(), tile.getColumns(),
                           llvm::count_if(loop.getResults(), [&](Value result) {
                             return sums.values.contains(result);
                           }));
}

LogicalResult narrowMmas(gpu::GPUFuncOp kernel) {
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    scf::ForOp loop = findKLoop(tiles);
    if (!loop || !tiles.getGroups() ||
        listNarrowerRows(tiles.getShape()[0]).empty())
      continue;
    auto fits = [&](MmaStartOp op) {
      return op.getLhs().getType().getRows() == tiles.getShape()[0] &&
             !op->hasAttr(kMmaRowsAttr);
    };
    if (std::optional<Sums> sums = findSums(loop);
        sums && loop.getNumResults() && !isTooDeep(loop, *sums) &&
        llvm::all_of(loop.getOps<MmaStartOp>(), fits))
      addVersions(tiles, loop, *sums);
  }
  return success();
}

struct NarrowMmas : qgemm::impl::NarrowMmasPassBase<NarrowMmas> {
  void runOnOperation() override {
    if (llvm::none_of(collectOps<ForTilesOp>(getOperation()),
                      [](ForTilesOp tiles) { return bool(tiles.getGroups()); }))
      return markAllAnalysesPreserved();
    if (failed(forEachKernel(getOperation(), narrowMmas)))
      signalPassFailure();
  }
};

} // namespace
