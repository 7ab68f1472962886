#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLACESUMSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The loop that takes `sums` from one iteration to the next while they run.
scf::ForOp findCarrier(Value sums) {
  auto carried = dyn_cast<BlockArgument>(sums);
  auto loop = carried ? dyn_cast<scf::ForOp>(carried.getOwner()->getParentOp())
                      : scf::ForOp();
  Value next = loop ? loop.getTiedLoopYieldedValue(carried)->get() : Value();
  if (!next || !next.getDefiningOp<MmaStartOp>())
    return {};
  while (auto start = next.getDefiningOp<MmaStartOp>())
    next = start.getAccumulator();
  return next == sums ? loop : scf::ForOp();
}

/// Sums are in tensor memory from an `mma.start` to the `mma.wait` that returns
/// them, and the values between only stand for that memory.
class Placer {
public:
  LogicalResult place(MmaStartOp op) {
    if (!llvm::all_of(op->getUsers(),
                      llvm::IsaPred<MmaStartOp, MmaWaitOp, scf::YieldOp>))
      return op.emitOpError(
          "expected its sums to be awaited before they are read");
    auto type = cast<RankedTensorType>(op.getType());
    int64_t staged = 0;
    if (!op.getScales().empty())
      staged = op.getAtom().countScaleColumns(
          {type.getDimSize(0), type.getDimSize(1)},
          cast<ShapedType>(op.getScales().front().getType()).getShape().back());
    if (std::max(type.getDimSize(1), staged) > TmemType::kColumns)
      return op.emitOpError() << "expected at most " << TmemType::kColumns
                              << " columns of tensor memory";
    Value memory = memories.lookup(op.getAccumulator());
    memories[op] = memory ? memory : allocate(op, type);
    if (staged == 0)
      return success();
    // An MMA reads its scales until a later step has waited for it.
    ImplicitLocOpBuilder b(op.getLoc(), op);
    if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
      b.setInsertionPoint(loop);
    op.getStagingMutable().assign(
        TmemAllocOp::create(b, b.getType<TmemType>(staged, b.getI32Type()),
                            IntegerAttr(), IntegerAttr()));
    return success();
  }

  LogicalResult load(MmaWaitOp op) {
    if (llvm::none_of(op.getAccumulators(),
                      [&](Value sums) { return memories.contains(sums); }))
      return success();
    ImplicitLocOpBuilder b(op.getLoc(), op);
    MmaWaitOp::create(b, TypeRange(), ValueRange(), op.getPending());
    for (auto [running, result] :
         llvm::zip(op.getAccumulators(), op.getResults())) {
      if (!memories.contains(running))
        return op.emitOpError("expected sums that a qgemm.mma.start returned");
      result.replaceAllUsesWith(
          TmemLoadOp::create(b, result.getType(), memories.lookup(running)));
    }
    op.erase();
    return success();
  }

  void redirect(MmaStartOp op) {
    Value memory = memories.lookup(op);
    op.replaceAllUsesWith(op.getAccumulator());
    op.getAccumulatorMutable().set(memory);
    op.getAfterMutable().clear();
    op.getResult().setType(memory.getType());
  }

private:
  Value allocate(MmaStartOp op, RankedTensorType type) {
    Value sums = op.getAccumulator();
    scf::ForOp loop = findCarrier(sums);
    ImplicitLocOpBuilder b(op.getLoc(), loop ? loop.getOperation() : op);
    Value memory = TmemAllocOp::create(
        b, b.getType<TmemType>(type.getDimSize(1), type.getElementType()),
        IntegerAttr(), IntegerAttr());
    if (loop) {
      auto carried = cast<BlockArgument>(sums);
      memories[loop.getTiedLoopResult(carried)] = memory;
      sums = loop.getTiedLoopInit(carried)->get();
    }
    if (!op.getOverwrite())
      TmemStoreOp::create(b, sums, memory);
    return memory;
  }

  DenseMap<Value, Value> memories;
};

LogicalResult placeSums(gpu::GPUFuncOp kernel) {
  SmallVector<MmaStartOp> starts = collectOps<MmaStartOp>(kernel);
  llvm::erase_if(starts, [](MmaStartOp op) {
    return op.getAtom().getSumStorage() != Storage::Tensor ||
           !isa<RankedTensorType>(op.getType());
  });
  Placer placer;
  for (MmaStartOp op : starts)
    if (failed(placer.place(op)))
      return failure();
  for (MmaWaitOp op : collectOps<MmaWaitOp>(kernel))
    if (failed(placer.load(op)))
      return failure();
  for (MmaStartOp op : starts)
    placer.redirect(op);
  return success();
}

struct PlaceSums : qgemm::impl::PlaceSumsPassBase<PlaceSums> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), placeSums)))
      signalPassFailure();
  }
};

} // namespace
