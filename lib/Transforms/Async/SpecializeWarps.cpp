#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SPECIALIZEWARPSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

bool belongsToWriter(Operation *op) {
  if (auto slot = dyn_cast<RingSlotOp>(op))
    return !slot.getAwaited();
  return isa<RingAcquireOp, CopyOp, CopyBoxOp, CopyElementsOp, RingCommitOp,
             RingDrainOp>(op);
}

bool containsWriterOps(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return belongsToWriter(op) ? WalkResult::interrupt()
                                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Copies the writer's ops, the control flow around them and the arithmetic
/// that they may need.
LogicalResult copyWriter(OpBuilder &builder,
                         iterator_range<Block::iterator> ops,
                         IRMapping &mapping) {
  for (Operation &op : ops) {
    auto loop = dyn_cast<scf::ForOp>(op);
    ValueRange needs = op.getOperands();
    if (loop)
      needs = needs.take_front(loop.getNumControlOperands());
    bool isAvailable = llvm::all_of(
        needs, [&](Value value) { return mapping.contains(value); });
    if (isAvailable && (isScalarArithmetic(&op) || belongsToWriter(&op))) {
      builder.clone(op, mapping);
      continue;
    }
    if (!containsWriterOps(&op))
      continue;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!isAvailable ||
        !(isa<scf::ForOp, ForTilesOp>(op) || (branch && !branch.elseBlock())))
      return op.emitOpError(
          "expected copies that depend only on loop counters and "
          "kernel parameters");

    OpBuilder::InsertionGuard guard(builder);
    Block &body = op.getRegion(0).front();
    Block *copy = nullptr;
    if (loop) {
      copy = scf::ForOp::create(builder, op.getLoc(),
                                mapping.lookup(loop.getLowerBound()),
                                mapping.lookup(loop.getUpperBound()),
                                mapping.lookup(loop.getStep()))
                 .getBody();
    } else if (branch) {
      copy = scf::IfOp::create(builder, op.getLoc(),
                               mapping.lookup(branch.getCondition()))
                 .thenBlock();
    } else {
      copy = builder.createBlock(
          &builder.cloneWithoutRegions(op, mapping)->getRegion(0), {},
          body.getArgumentTypes(),
          SmallVector<Location>(body.getNumArguments(), op.getLoc()));
    }
    builder.setInsertionPointToStart(copy);
    mapping.map(body.getArguments().take_front(copy->getNumArguments()),
                copy->getArguments());
    if (failed(copyWriter(builder, body.without_terminator(), mapping)))
      return failure();
  }
  return success();
}

LogicalResult specializeWarps(gpu::GPUFuncOp kernel, ScheduleAttr) {
  Block &entry = kernel.front();
  auto rings = llvm::to_vector(entry.getOps<RingCreateOp>());
  llvm::erase_if(rings, [](RingCreateOp ring) {
    return ring.getFiller() != Filler::Engine;
  });
  if (rings.empty() || !entry.getOps<RolesOp>().empty())
    return success();

  IRMapping mapping;
  mapping.map(entry.getArguments(), entry.getArguments());
  auto builder = OpBuilder::atBlockBegin(&entry);
  auto roles = RolesOp::create(builder, kernel.getLoc());
  for (RingCreateOp ring : rings) {
    ring->moveBefore(roles);
    mapping.map(ring.getRing(), ring.getRing());
  }
  Block *compute = builder.createBlock(&roles.getCompute());
  compute->getOperations().splice(compute->end(), entry.getOperations(),
                                  std::next(roles->getIterator()),
                                  entry.getTerminator()->getIterator());

  builder.createBlock(&roles.getCopy());
  if (failed(copyWriter(builder, *compute, mapping)))
    return failure();
  WalkResult walk = compute->walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) -> WalkResult {
        if (!belongsToWriter(op))
          return WalkResult::advance();
        if (!op->use_empty())
          return op->emitOpError("expected to be awaited before it is read");
        op->erase();
        return WalkResult::advance();
      });
  if (walk.wasInterrupted())
    return failure();
  removeRedundantOps(kernel);
  return success();
}

struct SpecializeWarps : qgemm::impl::SpecializeWarpsPassBase<SpecializeWarps> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), specializeWarps)))
      signalPassFailure();
  }
};

} // namespace
