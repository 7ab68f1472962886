#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Dialect/PlanOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERKERNELSPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kTensorMapBytes = 128;
constexpr int64_t kTensorMapAlignment = 64;

LogicalResult lowerParameter(gpu::GPUFuncOp kernel, BlockArgument argument) {
  Builder builder(kernel.getContext());
  bool isTensorMap = isa<TensorMapType>(argument.getType());
  if (!isTensorMap && !isa<BufferType>(argument.getType()))
    return success();
  argument.setType(getPointerType(argument.getType()));
  if (failed(replaceCasts(argument, argument)))
    return failure();
  if (isTensorMap) {
    // A read-only value becomes a grid constant, which the copy engine reads in
    // place.
    unsigned number = argument.getArgNumber();
    kernel.setArgAttr(number, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(
                          builder.getI8Type(), kTensorMapBytes)));
    kernel.setArgAttr(number, LLVM::LLVMDialect::getAlignAttrName(),
                      builder.getI64IntegerAttr(kTensorMapAlignment));
    kernel.setArgAttr(number, LLVM::LLVMDialect::getReadonlyAttrName(),
                      builder.getUnitAttr());
  }
  return success();
}

/// The blocks for which ptxas must leave room on an SM, or 0 to leave it open.
/// Without a bound it ignores setmaxnreg, and may spill to save registers that
/// no other block needs. With one, it spends all that it may on early loads,
/// which ends in copies and spills where a copying warp leaves few.
int64_t chooseBlockBound(PlanLaunchOp launch, ScheduleAttr schedule) {
  constexpr int64_t kRoomyThreads = 384;
  const TensorAtom *atom =
      findTensorAtom(schedule.getAtom().value_or(Atom::Fma));
  if (!atom || atom->traits == AtomTraits::None)
    return 0;
  auto threads = int64_t(launch.getThreads());
  int64_t blocks = std::max<int64_t>(schedule.getBlocks(), 1);
  bool hasCopyWarp = threads > schedule.getWarps() * kWarpSize;
  bool isRoomy = blocks * threads <= kRoomyThreads &&
                 (blocks == 1 || schedule.getRows() > kFewRowsOfTile);
  return atom->isAsync() || !hasCopyWarp || isRoomy ? blocks : 0;
}

LogicalResult lowerKernel(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                          ScheduleAttr schedule) {
  if (!launch.getTiles())
    return launch.emitOpError("has no grid yet; run --qgemm-plan-launch");
  for (BlockArgument argument : kernel.getArguments())
    if (failed(lowerParameter(kernel, argument)))
      return failure();
  Builder builder(kernel.getContext());
  kernel.setType(
      builder.getFunctionType(kernel.front().getArgumentTypes(), {}));
  kernel->setAttr(
      NVVM::NVVMDialect::getMaxntidAttrName(),
      builder.getDenseI32ArrayAttr({int32_t(launch.getThreads()), 1, 1}));
  if (int64_t blocks = chooseBlockBound(launch, schedule))
    kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    builder.getI32IntegerAttr(int32_t(blocks)));
  kernel->removeAttr(ScheduleAttr::kAttrName);
  launch->setAttr(ScheduleAttr::kAttrName, schedule);
  return success();
}

struct LowerKernels : qgemm::impl::LowerKernelsPassBase<LowerKernels> {
  void runOnOperation() override {
    if (failed(forEachLaunch(getOperation(), lowerKernel)))
      signalPassFailure();
  }
};

} // namespace
