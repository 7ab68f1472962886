#include "qgemm/Dialect/PlanOps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/PlanOps.cpp.inc"

void QGemmDialect::registerPlanOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/PlanOps.cpp.inc"
      >();
}

LogicalResult PlanOp::verifyRegions() {
  unsigned sizes = llvm::range_size(getBody()->getOps<PlanSizeOp>());
  for (Operation &op : *getBody()) {
    APInt value;
    bool isConstant = matchPattern(&op, m_ConstantInt(&value));
    if (!isa<PlanBufferOp, PlanSizeOp, PlanBoundOp, PlanStatusOp,
             PlanTensorMapOp, PlanLaunchOp, PlanProbeOp>(op) &&
        !(isConstant && op.getResult(0).getType().isInteger(32)))
      return op.emitOpError("is not a part of a plan");
    for (NamedAttribute named : op.getAttrDictionary()) {
      auto map = dyn_cast<AffineMapAttr>(named.getValue());
      if (map && (map.getValue().getNumDims() != 0 ||
                  map.getValue().getNumSymbols() != sizes))
        return op.emitOpError()
               << "expected '" << named.getName().getValue() << "' to take the "
               << sizes << " sizes of the plan, but got " << map;
    }
  }
  return success();
}

LogicalResult PlanLaunchOp::verify() {
  if (getUnproven() && getPortable())
    return emitOpError("expected 'unproven' or 'portable', but got both");
  if ((getGrid() && getGrid()->getNumResults() != 3) ||
      (getBlock() && getBlock()->size() != 3))
    return emitOpError("expected 'grid' and 'block' to have three dimensions");
  auto sizes =
      int64_t(llvm::range_size((*this)->getBlock()->getOps<PlanSizeOp>()));
  if (getMultiples() ? getMultiplesAttr().size() != sizes : getRagged())
    return emitOpError() << "expected a multiple for each of the " << sizes
                         << " sizes of the plan";
  if (!getWhen())
    return success();
  ArrayRef<int64_t> when = *getWhen();
  if (when.size() != 2 && when.size() != 3)
    return emitOpError() << "expected 'when' to be a size's number, its least "
                            "value and perhaps its largest, but got "
                         << getWhenAttr();
  if (when[0] < 0 || when[0] >= sizes)
    return emitOpError() << "expected 'when' to name one of the " << sizes
                         << " sizes of the plan, but got " << when[0];
  if (when[1] < 0 || when.back() < when[1])
    return emitOpError()
           << "expected 'when' to have a range of extents, but got "
           << getWhenAttr();
  return success();
}

LogicalResult PlanLaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // `gpu-module-to-binary` keeps a module's name, but hides its kernels.
  Operation *root =
      symbols.lookupNearestSymbolFrom(*this, getKernel().getRootReference());
  bool isBinary = root && root->getName().getStringRef() == "gpu.binary";
  if (!isBinary && !symbols.lookupNearestSymbolFrom(*this, getKernel()))
    return emitOpError() << "expected " << getKernel() << " to name a kernel";
  if (getTiles() && getTiles()->getNumResults() == 0)
    return emitOpError("expected a count of tiles, but got none");
  return success();
}
