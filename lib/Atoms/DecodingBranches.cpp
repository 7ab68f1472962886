#include "DecodingBranches.h"

#include "qgemm/Emission/Threads.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qgemm;

bool qgemm::isDecodingBranch(Operation *op) {
  return isa<scf::IfOp>(op) && op->getNumResults() > 0;
}

bool qgemm::movesBits(Operation *op) {
  auto call = dyn_cast<LLVM::CallIntrinsicOp>(op);
  return call ? call.getIntrin() == "llvm.nvvm.prmt"
              : isa<LLVM::InlineAsmOp>(op) && isMemoryEffectFree(op);
}

/// Has all conditions ready before the first branch, unless one cannot be.
static LogicalResult hoistConditions(ArrayRef<scf::IfOp> branches) {
  Operation *first = branches.front();
  BackwardSliceOptions options([&](Operation *op) {
    return op->getBlock() == first->getBlock() && !op->isBeforeInBlock(first);
  });
  options.inclusive = options.omitBlockArguments = true;
  SetVector<Operation *> needed;
  for (scf::IfOp branch : branches)
    if (failed(getBackwardSlice(branch.getCondition(), &needed, options)))
      return failure();
  if (!llvm::all_of(needed, [](Operation *op) {
        return (isPure(op) && op->getNumRegions() == 0) || movesBits(op) ||
               isa<LLVM::LoadOp, NVVM::LdMatrixOp>(op);
      }))
    return failure();
  for (Operation *op : needed)
    op->moveBefore(first);
  return success();
}

/// The rare side suits all scales, so a warp takes it as a whole.
static Value buildAnyIsRare(ImplicitLocOpBuilder &b,
                            ArrayRef<scf::IfOp> branches) {
  Value own;
  for (scf::IfOp branch : branches)
    own = own ? arith::OrIOp::create(b, own, branch.getCondition())
              : Value(branch.getCondition());
  Value lanes =
      NVVM::VoteSyncOp::create(b, b.getI32Type(), buildI32(b, b.getLoc(), -1),
                               own, NVVM::VoteSyncKind::ballot);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, lanes,
                               buildI32(b, b.getLoc(), 0));
}

/// Copies `ops` with one `side` of each branch, and yields `results`.
static void copySide(ImplicitLocOpBuilder &b, ArrayRef<Operation *> ops,
                     unsigned side, ArrayRef<Value> results) {
  IRMapping copies;
  auto find = [&](ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return copies.lookupOrDefault(value); });
  };
  for (Operation *op : ops) {
    if (!isDecodingBranch(op)) {
      b.clone(*op, copies);
      continue;
    }
    Block &taken = op->getRegion(side).front();
    for (Operation &inner : taken.without_terminator())
      b.clone(inner, copies);
    copies.map(op->getResults(), find(taken.getTerminator()->getOperands()));
  }
  scf::YieldOp::create(b, find(results));
}

void qgemm::joinDecodingBranches(scf::ForOp loop) {
  auto branches =
      llvm::filter_to_vector(loop.getOps<scf::IfOp>(), isDecodingBranch);
  if (branches.size() < 2)
    return;
  auto listOps = [&] {
    return llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(branches.front()->getIterator(),
                         std::next(branches.back()->getIterator()))));
  };
  // The loop's other ops, such as those of its ring, stay in one place.
  if (llvm::any_of(listOps(),
                   [](Operation *op) {
                     return isa<QGemmDialect>(op->getDialect()) && !isPure(op);
                   }) ||
      failed(hoistConditions(branches)))
    return;

  SmallVector<Operation *> ops = listOps();
  auto isAfter = [&](Operation *user) {
    return ops.back()->isBeforeInBlock(
        loop.getBody()->findAncestorOpInBlock(*user));
  };
  SmallVector<Value> results;
  for (Operation *op : ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), isAfter))
        results.push_back(result);

  ImplicitLocOpBuilder b(loop.getLoc(), ops.front());
  auto joined = scf::IfOp::create(b, ValueRange(results).getTypes(),
                                  buildAnyIsRare(b, branches),
                                  /*withElseRegion=*/true);
  for (Region &side : joined->getRegions()) {
    b.setInsertionPointToStart(&side.front());
    copySide(b, ops, side.getRegionNumber(), results);
  }
  for (auto [result, chosen] : llvm::zip(results, joined.getResults()))
    result.replaceAllUsesWith(chosen);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}
