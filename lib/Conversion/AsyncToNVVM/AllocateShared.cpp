#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Utils/LiveRanges.h"
#include "qgemm/Utils/Parallel.h"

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
  return findOrAddGlobal(kernel, kMemoryName, [&](OpBuilder &builder) {
    return LLVM::GlobalOp::create(
        builder, kernel.getLoc(),
        LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
        /*isConstant=*/false, LLVM::Linkage::External, kMemoryName, Attribute(),
        kMemoryAlignment, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  });
}

void replace(const Area &area, gpu::GPUFuncOp kernel) {
  auto op = cast<ScratchOp>(area.start);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (area.reuses && !op.getSynchronized())
    synchronizeRole(b);
  for (Operation *end : area.ends)
    end->erase();
  Value base = LLVM::AddressOfOp::create(b, getSharedMemory(kernel));
  op.replaceAllUsesWith(buildByteOffset(b, b.getLoc(), base,
                                        buildI32(b, b.getLoc(), area.offset)));
  op.erase();
}

LogicalResult allocate(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                       const Chip &chip) {
  SmallVector<Area> areas;
  for (ScratchOp op : collectOps<ScratchOp>(kernel))
    areas.push_back(
        {op,
         llvm::filter_to_vector(op->getUsers(), llvm::IsaPred<ScratchFreeOp>),
         int64_t(op.getBytes()), int64_t(op.getAlignment()),
         op.getSynchronized()});
  if (areas.empty())
    return success();
  auto blocks = int64_t(launch.getBlocks());
  int64_t bytes = placeAreas(kernel, areas);
  // Reuse that needs a barrier of its own is the last resort. An area that
  // lasts is written at any time, and by any role.
  if (bytes > chip.sharedBytes / std::max<int64_t>(blocks, 1)) {
    for (Area &area : areas)
      area.mayReuse |=
          !area.ends.empty() && !isa<gpu::GPUFuncOp>(area.start->getParentOp());
    bytes = placeAreas(kernel, areas);
  }
  if (bytes > chip.sharedBytes)
    return kernel.emitOpError() << "expected at most the " << chip.sharedBytes
                                << " bytes of shared memory of " << chip.name
                                << ", but needs " << bytes;
  for (const Area &area : areas)
    replace(area, kernel);
  // Blocks that start early would crowd the SMs that happen to have room.
  launch.setSharedBytes(
      blocks ? std::max(bytes, chip.sharedBytes / (blocks + 1) + 1) : bytes);
  return success();
}

struct AllocateShared : qgemm::impl::AllocateSharedPassBase<AllocateShared> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto run = [&](PlanLaunchOp launch, gpu::GPUFuncOp kernel) {
      return allocate(launch, kernel, *target);
    };
    if (!target || failed(forEachLaunch(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
