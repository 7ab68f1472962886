#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Utils/PassUtils.h"

#include "Rings.h"
#include "TensorMemory.h"
#include "Wgmma.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERASYNCPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMaxRegisters = 255;
constexpr int64_t kCopyRegisters = 40;

void lowerTeam(TeamOp op, ScheduleAttr schedule) {
  auto roles = op->getParentOfType<RolesOp>();
  bool copies = roles && roles.getCopy().findAncestorOpInRegion(*op);
  int64_t teams = copies ? 1 : schedule.countTeams();
  OpBuilder builder(op);
  op->replaceAllUsesWith(
      ValueRange{buildTeamNumber(builder, op.getLoc(), teams),
                 buildI32(builder, op.getLoc(), teams)});
  op.erase();
}

void lowerRoles(RolesOp op, ScheduleAttr schedule) {
  Location loc = op.getLoc();
  ImplicitLocOpBuilder b(loc, op);
  int64_t computeThreads = schedule.getWarps() * kWarpSize;
  int64_t copyThreads = schedule.countCopyWarps() * kWarpSize;
  // Registers change hands in groups of four warps.
  bool isShort =
      schedule.countCopyWarps() % 4 == 0 &&
      kRegistersPerSm / (computeThreads + copyThreads) < kMaxRegisters;
  int64_t computeRegisters = llvm::alignDown(
      (kRegistersPerSm - copyThreads * kCopyRegisters) / computeThreads, 8);

  Value warp = buildUniformWarpNumber(b, loc);
  Value firstCopyWarp = buildI32(b, loc, schedule.getWarps());
  auto split = scf::IfOp::create(
      b,
      arith::CmpIOp::create(b, arith::CmpIPredicate::uge, warp, firstCopyWarp),
      /*withElseRegion=*/true);
  IRRewriter rewriter(op.getContext());

  b.setInsertionPoint(split.thenYield());
  if (isShort)
    NVVM::SetMaxRegisterOp::create(b, kCopyRegisters,
                                   NVVM::SetMaxRegisterAction::decrease);
  auto leader =
      scf::IfOp::create(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                                 warp, firstCopyWarp));

  rewriter.inlineBlockBefore(&op.getCopy().front(), leader.thenYield());

  b.setInsertionPoint(split.elseYield());
  if (isShort)
    NVVM::SetMaxRegisterOp::create(b, computeRegisters,
                                   NVVM::SetMaxRegisterAction::increase);
  rewriter.inlineBlockBefore(&op.getCompute().front(), split.elseYield());
  op.erase();
}

LogicalResult lowerAsync(gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
  if (failed(lowerTensorMemoryMmas(kernel, schedule)) ||
      failed(lowerMmas(kernel, schedule)) ||
      failed(lowerRings(kernel, schedule)))
    return failure();
  kernel.walk([&](TeamOp op) { lowerTeam(op, schedule); });
  kernel.walk([&](RolesOp op) { lowerRoles(op, schedule); });
  removeRedundantOps(kernel);
  return success();
}

struct LowerAsync : qgemm::impl::LowerAsyncPassBase<LowerAsync> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), lowerAsync)))
      signalPassFailure();
  }
};

} // namespace
