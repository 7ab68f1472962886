// Refuses functions that would take too long to compile; see
// docs/reference/limits.md.
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Transforms/Passes.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_CHECKLIMITSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kMaxFunctionOps = 1 << 17;
constexpr int64_t kMaxLaunchOps = 1 << 12;
constexpr int64_t kMaxResults = 128;
/// That of the C API's tensors.
constexpr int64_t kMaxSignatureRank = 8;
constexpr int64_t kMaxRank = 32;

LogicalResult check(Location loc, int64_t found, int64_t most, StringRef what) {
  if (found <= most)
    return success();
  return emitError(loc) << "expected at most " << most << " " << what
                        << ", but got " << found;
}

int64_t countOps(Operation *root) {
  int64_t count = 0;
  root->walk([&](Operation *op) {
    count += op != root && !op->hasTrait<OpTrait::IsTerminator>();
  });
  return count;
}

int64_t getHighestRank(TypeRange types) {
  int64_t rank = 0;
  for (Type type : types)
    if (auto tensor = dyn_cast<RankedTensorType>(type))
      rank = std::max(rank, tensor.getRank());
  return rank;
}

LogicalResult checkSource(func::FuncOp function, bool isEntry) {
  Location loc = function.getLoc();
  int64_t rank = std::max(getHighestRank(function.getArgumentTypes()),
                          getHighestRank(function.getResultTypes()));
  if (failed(check(loc, countOps(function), kMaxFunctionOps,
                   "ops in a function")) ||
      failed(check(loc, function.getNumResults(), kMaxResults, "results")) ||
      failed(check(loc, rank, isEntry ? kMaxSignatureRank : kMaxRank,
                   "dimensions in an argument or result")))
    return failure();
  WalkResult walk = function.walk([](Operation *op) -> WalkResult {
    return check(op->getLoc(), getHighestRank(op->getResultTypes()), kMaxRank,
                 "dimensions in a tensor");
  });
  return failure(walk.wasInterrupted());
}

/// Once a function is fused, its ops are no longer the ones that the user
/// wrote, so only the launches count.
LogicalResult checkFunction(func::FuncOp function) {
  auto fusions = function.getOps<FusionOp>();
  if (fusions.empty())
    return checkSource(function, function.isPublic());
  return success(llvm::all_of(fusions, [](FusionOp fusion) {
    return succeeded(check(fusion.getLoc(), countOps(fusion), kMaxLaunchOps,
                           "ops in the launch that computes this value"));
  }));
}

struct CheckLimits : qgemm::impl::CheckLimitsPassBase<CheckLimits> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isTensorFunction(function) && failed(checkFunction(function)))
        return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
