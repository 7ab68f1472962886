#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERTILELOOPSPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

LogicalResult lowerTileLoops(gpu::GPUFuncOp kernel) {
  // The loops of a kernel's roles share what their distribution sets up.
  DenseMap<std::pair<Operation *, Attribute>, Value> setups;
  for (ForTilesOp op : collectOps<ForTilesOp>(kernel)) {
    if (op.getTurns() > 1)
      return op.emitOpError("expected one turn; run --qgemm-take-turns");
    if (op.getGroups() && !llvm::all_of(op->getOperands(), [&](Value value) {
          return value.getParentBlock() == &kernel.front();
        }))
      return op.emitOpError(
          "expected groups and sizes that all warps of the kernel know");
    WorkDistribution distribution = op.getDistribution();
    Operation *nest = kernel.getBody().findAncestorOpInRegion(*op);
    ImplicitLocOpBuilder b(op.getLoc(), nest);
    auto [setup, isNew] = setups.try_emplace({nest, distribution});
    if (isNew)
      setup->second = distribution.buildSetup(b, op);
    b.setInsertionPoint(op);
    SmallVector<Value> arguments = distribution.buildLoop(b, op, setup->second);
    IRRewriter(b).inlineBlockBefore(op.getBody(), b.getInsertionBlock(),
                                    b.getInsertionPoint(), arguments);
    if (nest == op)
      setups.erase(setup);
    op.erase();
  }
  return success();
}

struct LowerTileLoops : qgemm::impl::LowerTileLoopsPassBase<LowerTileLoops> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), lowerTileLoops)))
      signalPassFailure();
  }
};

} // namespace
