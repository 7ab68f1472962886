#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_INTERLEAVEPRODUCTSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The first piece of each product stays where it is, and the others follow the
/// last product's first piece.
void interleave(ArrayRef<AccumulateOp> products, int64_t piece) {
  OpBuilder builder(products.back()->getNextNode());
  SmallVector<AccumulateOp> latest(products);
  auto depth = int64_t(latest.front().getDepth());
  for (AccumulateOp op : products)
    op.setDepth(piece);
  for (int64_t from = piece; from < depth; from += piece) {
    for (AccumulateOp &op : latest) {
      auto next = cast<AccumulateOp>(builder.clone(*op));
      op.replaceAllUsesWith(next.getResult());
      next.getSumMutable().set(op);
      next.setFrom(op.getFrom() + piece);
      op = next;
    }
  }
}

LogicalResult interleaveProducts(gpu::GPUFuncOp kernel) {
  int64_t piece = takeDecision(kernel, Decision::Piece);
  if (piece == 0)
    return success();
  for (scf::ForOp loop : collectOps<scf::ForOp>(kernel)) {
    if (loop->hasAttr(kFollowsAttr))
      continue;
    auto products = llvm::to_vector(loop.getOps<AccumulateOp>());
    for (AccumulateOp op : products)
      if (op.getAtom().readsShared(1) || op.getAtom().takesScales() ||
          op.getDepth() != products.front().getDepth() ||
          op.getDepth() % piece != 0 ||
          piece % std::max<int64_t>(op.getPromote(), 1) != 0 ||
          !llvm::all_of(op->getUsers(), llvm::IsaPred<scf::YieldOp>))
        return op.emitOpError() << "expected to be yielded, and to have "
                                   "weights in registers that "
                                   "divide into pieces of "
                                << piece;
    if (!products.empty())
      interleave(products, piece);
  }
  return success();
}

struct InterleaveProducts
    : qgemm::impl::InterleaveProductsPassBase<InterleaveProducts> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), interleaveProducts)))
      signalPassFailure();
  }
};

} // namespace
