#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Pipeline/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_JOINFALLBACKSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

bool isWorkspace(Operation *op) {
  auto buffer = dyn_cast<PlanBufferOp>(op);
  return buffer && buffer.getRole() == Role::Workspace;
}

/// The arguments, results and sizes.
SmallVector<Operation *> getSignature(PlanOp plan) {
  SmallVector<Operation *> parts;
  for (Operation &op : *plan.getBody())
    if (isa<PlanBufferOp, PlanSizeOp>(op) && !isWorkspace(&op))
      parts.push_back(&op);
  return parts;
}

bool isAlike(Operation *a, Operation *b) {
  return a->getName() == b->getName() &&
         a->getResultTypes() == b->getResultTypes() &&
         a->getAttrDictionary() == b->getAttrDictionary();
}

LogicalResult join(PlanOp copy, PlanOp original) {
  SmallVector<Operation *> own = getSignature(copy),
                           theirs = getSignature(original);
  if (!llvm::equal(own, theirs, isAlike))
    return copy.emitOpError()
           << "expected the arguments, results and sizes of @"
           << original.getSymName() << ", which it is a copy of";
  IRMapping mapping;
  for (auto [from, to] : llvm::zip(own, theirs))
    mapping.map(from->getResult(0), to->getResult(0));

  // The copy stands in for the launches of its own range.
  for (PlanLaunchOp launch : copy.getOps<PlanLaunchOp>()) {
    launch.setPortable(true);
    for (PlanLaunchOp other : original.getOps<PlanLaunchOp>())
      if (other.getWhenAttr() == launch.getWhenAttr() && !other.getPortable() &&
          !other.getRagged())
        other.setUnproven(true);
  }

  // Nothing else in the plan runs when the copy does, so its workspace is free.
  SmallVector<Operation *> spare = llvm::filter_to_vector(
      llvm::make_pointer_range(*original.getBody()), isWorkspace);
  auto builder = OpBuilder::atBlockEnd(original.getBody());
  for (Operation &op : *copy.getBody()) {
    auto *free = llvm::find_if(
        spare, [&](Operation *buffer) { return isAlike(&op, buffer); });
    if (free != spare.end()) {
      mapping.map(op.getResult(0), (*free)->getResult(0));
      spare.erase(free);
    } else if (!llvm::is_contained(own, &op) && !isa<PlanBoundOp>(op)) {
      builder.clone(op, mapping);
    }
  }
  return success();
}

LogicalResult join(Attribute fallback, SymbolTable &symbols) {
  auto entry = dyn_cast<DictionaryAttr>(fallback);
  auto findPlan = [&](StringRef key) {
    StringAttr name = entry ? entry.getAs<StringAttr>(key) : StringAttr();
    return name ? symbols.lookup<PlanOp>(name) : PlanOp();
  };
  PlanOp copy = findPlan(kPortableKey), original = findPlan(kOriginalKey);
  if (!copy || !original || copy == original)
    return emitError(symbols.getOp()->getLoc())
           << "expected each entry of '" << kFallbacksAttr
           << "' to name two plans, but got " << fallback;
  if (failed(join(copy, original)))
    return failure();
  symbols.erase(copy);
  auto schedule = entry.getAs<ScheduleAttr>(kScheduleKey);
  auto values = entry.getAs<ArrayAttr>(kValuesKey);
  auto builder = OpBuilder::atBlockEnd(original.getBody());
  if (schedule && values)
    PlanProbeOp::create(builder, original.getLoc(), schedule, values);
  return success();
}

struct JoinFallbacks : qgemm::impl::JoinFallbacksPassBase<JoinFallbacks> {
  void runOnOperation() override {
    auto fallbacks = getOperation()->getAttrOfType<ArrayAttr>(kFallbacksAttr);
    if (!fallbacks)
      return markAllAnalysesPreserved();
    SymbolTable symbols(getOperation());
    for (Attribute fallback : fallbacks)
      if (failed(join(fallback, symbols)))
        return signalPassFailure();
    getOperation()->removeAttr(kFallbacksAttr);
  }
};

} // namespace
