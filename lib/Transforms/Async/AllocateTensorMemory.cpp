#include "qgemm/Dialect/MemoryOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/LiveRanges.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ALLOCATETENSORMEMORYPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Each warp then reaches the same columns of any sums, so it never overwrites
/// what another has yet to read. Scales need less.
constexpr int64_t kSumAlignment = 64, kScaleAlignment = 4;

LogicalResult allocate(gpu::GPUFuncOp kernel) {
  SmallVector<Area> areas;
  for (TmemAllocOp op : collectOps<TmemAllocOp>(kernel)) {
    int64_t columns = op.getType().getColumns();
    bool holdsSums = llvm::any_of(op->getUsers(), llvm::IsaPred<TmemLoadOp>);
    areas.push_back(
        {op, llvm::to_vector(op->getUsers()),
         columns * int64_t(op.getStages().value_or(1)),
         holdsSums ? std::min(kSumAlignment, columns) : kScaleAlignment});
  }
  if (areas.empty())
    return success();
  if (int64_t columns = placeAreas(kernel, areas); columns > TmemType::kColumns)
    return kernel.emitOpError()
           << "expected at most " << TmemType::kColumns
           << " columns of tensor memory, but needs " << columns;
  for (const Area &area : areas)
    cast<TmemAllocOp>(area.start).setColumn(area.offset);
  return success();
}

struct AllocateTensorMemory
    : qgemm::impl::AllocateTensorMemoryPassBase<AllocateTensorMemory> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), allocate)))
      signalPassFailure();
  }
};

} // namespace
