#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/PlanOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ALLOCATESHAREDPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr StringLiteral kMemoryName = "qgemm_shared";
constexpr int64_t kMemoryAlignment = 1024;

/// An external array of no length stands for the dynamic shared memory.
LLVM::GlobalOp getSharedMemory(gpu::GPUFuncOp kernel) {
  auto kernels = kernel->getParentOfType<gpu::GPUModuleOp>();
  auto globals = kernels.getOps<LLVM::GlobalOp>();
  auto found = llvm::find_if(globals, [](LLVM::GlobalOp op) {
    return op.getSymName() == kMemoryName;
  });
  if (found != globals.end())
    return *found;
  auto builder = OpBuilder::atBlockBegin(kernels.getBody());
  return LLVM::GlobalOp::create(
      builder, kernel.getLoc(),
      LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External, kMemoryName, Attribute(),
      kMemoryAlignment, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

LogicalResult allocate(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                       ScheduleAttr schedule, const Chip &chip) {
  SmallVector<ScratchOp> areas;
  kernel.walk([&](ScratchOp op) { areas.push_back(op); });
  if (areas.empty())
    return success();
  // Lasting areas come first, and the temporary ones share what follows.
  uint64_t lasting = 0, end = 0;
  for (bool temporary : {false, true}) {
    for (ScratchOp &op : areas) {
      if (!op || op.getTemporary() != temporary)
        continue;
      uint64_t offset = llvm::alignTo(lasting, op.getAlignment());
      end = std::max(end, offset + op.getBytes());
      lasting = temporary ? lasting : end;
      OpBuilder builder(op);
      Value base = LLVM::AddressOfOp::create(builder, op.getLoc(),
                                             getSharedMemory(kernel));
      op.replaceAllUsesWith(buildByteOffset(
          builder, op.getLoc(), base, buildI32(builder, op.getLoc(), offset)));
      std::exchange(op, nullptr).erase();
    }
  }
  if (end > uint64_t(chip.sharedBytes))
    return kernel.emitOpError() << "expected at most the " << chip.sharedBytes
                                << " bytes of shared memory of " << chip.name
                                << ", but needs " << end;
  // Blocks that start early would crowd the SMs that happen to have room.
  if (int64_t blocks = schedule.getBlocks())
    end = std::max<uint64_t>(end, chip.sharedBytes / (blocks + 1) + 1);
  launch.setSharedBytes(end);
  return success();
}

struct AllocateShared : qgemm::impl::AllocateSharedPassBase<AllocateShared> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto run = [&](PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                   ScheduleAttr schedule) {
      return allocate(launch, kernel, schedule, *target);
    };
    if (!target || failed(forEachLaunch(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
