#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/ExchangeOps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SLICEROLESPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The role that is to run `op`, which is the first unless it says otherwise.
uint64_t getRole(Operation *op) {
  auto number = op->getAttrOfType<IntegerAttr>(kRoleAttr);
  return number ? number.getValue().getLimitedValue() : 0;
}

bool containsOpsOf(Operation *root, uint64_t role) {
  return root
      ->walk([&](Operation *op) {
        return getRole(op) == role ? WalkResult::interrupt()
                                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Copies the ops of `role`, the control flow around them and the arithmetic
/// that they may need.
LogicalResult copyRole(OpBuilder &builder, iterator_range<Block::iterator> ops,
                       uint64_t role, IRMapping &mapping) {
  for (Operation &op : ops) {
    auto loop = dyn_cast<scf::ForOp>(op);
    ValueRange needs = op.getOperands();
    if (loop)
      needs = needs.take_front(loop.getNumControlOperands());
    bool isAvailable = llvm::all_of(
        needs, [&](Value value) { return mapping.contains(value); });
    if (isAvailable && (isScalarArithmetic(&op) || isa<LoadScalarOp>(op) ||
                        getRole(&op) == role)) {
      builder.clone(op, mapping);
      continue;
    }
    if (!containsOpsOf(&op, role))
      continue;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!isAvailable ||
        !(isa<scf::ForOp, ForTilesOp>(op) || (branch && !branch.elseBlock())))
      return op.emitOpError(
          "expected a role's ops to depend only on loop counters and "
          "kernel parameters");

    OpBuilder::InsertionGuard guard(builder);
    Block &body = op.getRegion(0).front();
    Block *copy = nullptr;
    if (loop) {
      copy = scf::ForOp::create(builder, op.getLoc(),
                                mapping.lookup(loop.getLowerBound()),
                                mapping.lookup(loop.getUpperBound()),
                                mapping.lookup(loop.getStep()))
                 .getBody();
    } else if (branch) {
      copy = scf::IfOp::create(builder, op.getLoc(),
                               mapping.lookup(branch.getCondition()))
                 .thenBlock();
    } else {
      copy = builder.createBlock(
          &builder.cloneWithoutRegions(op, mapping)->getRegion(0), {},
          body.getArgumentTypes(),
          SmallVector<Location>(body.getNumArguments(), op.getLoc()));
    }
    builder.setInsertionPointToStart(copy);
    mapping.map(body.getArguments().take_front(copy->getNumArguments()),
                copy->getArguments());
    if (failed(copyRole(builder, body.without_terminator(), role, mapping)))
      return failure();
  }
  return success();
}

LogicalResult checkMarks(RolesOp roles) {
  WalkResult walk = roles.walk([](Operation *op) -> WalkResult {
    if (getRole(op) != 0 &&
        (op->getNumRegions() > 0 || op->hasTrait<OpTrait::IsTerminator>() ||
         WarpRole::of(op).number != 0))
      return op->emitOpError("expected a role only on an op of the first that "
                             "has no regions and ends no block");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult slice(RolesOp roles) {
  Block &first = roles.getRoles().front().front();
  SetVector<Value> above;
  getUsedValuesDefinedAbove(roles.getRoles().front(), above);
  for (Region &role : roles.getRoles().drop_front()) {
    if (!containsOpsOf(roles, role.getRegionNumber()))
      continue;
    IRMapping mapping;
    mapping.map(above, above);
    auto builder = OpBuilder::atBlockEnd(&role.front());
    if (failed(copyRole(builder, first, role.getRegionNumber(), mapping)))
      return failure();
  }
  // Users go before what they use. A block's walk has no such order.
  SmallVector<Operation *> marked;
  first.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (getRole(op) != 0)
      marked.push_back(op);
  });
  for (Operation *op : llvm::reverse(marked)) {
    if (getRole(op) >= roles.getRoles().size())
      return op->emitOpError()
             << "expected one of the " << roles.getRoles().size()
             << " roles, but got " << getRole(op);
    if (!op->use_empty())
      return op->emitOpError("expected to be used by its own role alone");
    op->erase();
  }
  return success();
}

LogicalResult sliceRoles(gpu::GPUFuncOp kernel) {
  for (RolesOp roles : collectOps<RolesOp>(kernel)) {
    if (failed(checkMarks(roles)) || failed(slice(roles)))
      return failure();
    roles.walk([](Operation *op) { op->removeAttr(kRoleAttr); });
    removeRedundantOps(kernel);
  }
  return success();
}

struct SliceRoles : qgemm::impl::SliceRolesPassBase<SliceRoles> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), sliceRoles)))
      signalPassFailure();
  }
};

} // namespace
