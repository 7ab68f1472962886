#include "qgemm/Dialect/Reshapes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

bool qgemm::isReshape(Operation *op) {
  return isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp>(op);
}

static ArrayAttr getReassociation(Operation *op) {
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op))
    return collapse.getReassociation();
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return expand.getReassociation();
  return {};
}

static bool countsUp(ArrayAttr groups) {
  int64_t next = 0;
  for (ArrayAttr group : groups.getAsRange<ArrayAttr>())
    for (IntegerAttr dim : group.getAsRange<IntegerAttr>())
      if (dim.getInt() != next++)
        return false;
  return true;
}

Operation *qgemm::findBadReshape(Operation *root) {
  Operation *bad = nullptr;
  root->walk([&](Operation *op) {
    if (ArrayAttr groups = getReassociation(op); groups && !countsUp(groups))
      bad = op;
  });
  return bad;
}

LogicalResult qgemm::verifyReshapes(Operation *root) {
  Operation *bad = findBadReshape(root);
  if (!bad)
    return success();
  return bad->emitOpError() << "expected each dimension in turn, but got "
                            << getReassociation(bad);
}
