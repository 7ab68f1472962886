// Buffers in shared memory, and the prologues that write or read them.
#include "Fragments.h"

#include "qgemm/Distributions/Columns.h"
#include "qgemm/Emission/Operands.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether `op` comes before the warps take their roles.
static bool precedesRoles(Operation *op) {
  auto kernel = dyn_cast<gpu::GPUFuncOp>(op->getParentOp());
  return kernel && !kernel.front().getOps<RolesOp>().empty();
}

/// Whether `root` reads what other blocks write, or stores something.
static bool dependsOnOthers(Operation *root) {
  Type remote = getClusterPointerType(root->getContext());
  return root
      ->walk([&](Operation *op) {
        auto load = dyn_cast<LLVM::LoadOp>(op);
        return isa<LLVM::StoreOp>(op) ||
                       (load && load.getAddr().getType() == remote)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// The first block's area that has the place of `own`.
static Value reachFirstBlock(ImplicitLocOpBuilder &b, Value own,
                             int64_t bytes) {
  // Nothing writes the row of a bad index.
  buildIf(b, buildIsFirstThread(b), [&] { buildJunkMark(b, own, bytes); });
  // A block's memory is only there once the block has started.
  NVVM::ClusterArriveRelaxedOp::create(b, b.getUnitAttr());
  NVVM::ClusterWaitOp::create(b, b.getUnitAttr());
  return NVVM::MapaOp::create(b, getClusterPointerType(b.getContext()), own,
                              buildI32(b, b.getLoc(), 0));
}

void qgemm::allocateLocal(LocalBufferOp op) {
  constexpr int64_t kAllBanks = 128;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  bool isInFirst = op->hasAttr(kFirstBlockAttr);
  if (isInFirst)
    b.setInsertionPointToStart(&op->getParentOfType<gpu::GPUFuncOp>().front());
  Value pointer = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                    op.getBytes(), kAllBanks);
  if (isInFirst)
    pointer = reachFirstBlock(b, pointer, op.getBytes());
  op->replaceAllUsesWith(
      UnrealizedConversionCastOp::create(b, op.getType(), pointer));
  op.erase();
}

/// Leaves `b` where only the first block goes on. What `op` does before it
/// needs the other blocks moves in front of the tiles, which hide its loads.
static void enterFirstBlock(ImplicitLocOpBuilder &b, PrologueOp op) {
  Operation *place = op;
  if (isa_and_present<ForTilesOp>(op->getPrevNode()))
    place = op->getPrevNode();
  for (Operation &inner : llvm::make_early_inc_range(*op.getBody())) {
    if (dependsOnOthers(&inner))
      break;
    inner.moveBefore(place);
  }
  NVVM::ClusterArriveOp::create(b, UnitAttr());
  enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                   NVVM::ClusterId::create(b, b.getI32Type()),
                                   buildI32(b, b.getLoc(), 0)));
  NVVM::ClusterWaitOp::create(b, UnitAttr());
}

void qgemm::inlinePrologue(ImplicitLocOpBuilder &b, PrologueOp op) {
  if (op->hasAttr(kFirstBlockAttr))
    enterFirstBlock(b, op);
  else if (precedesRoles(op))
    enterIf(b,
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                  buildUniformWarpNumber(b, b.getLoc()),
                                  buildI32(b, b.getLoc(), getRole(b).warps)));
  IRRewriter(b).inlineBlockBefore(op.getBody(), b.getInsertionBlock(),
                                  b.getInsertionPoint());
}

void qgemm::buildBarrier(ImplicitLocOpBuilder &b, qgemm::BarrierOp op) {
  if (precedesRoles(op))
    NVVM::Barrier0Op::create(b);
  else
    synchronizeRole(b);
}
