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

/// The values that ops of a role, which is not the first, hand from one
/// iteration to the next.
SmallVector<BlockArgument> findCarried(scf::ForOp loop,
                                       std::optional<uint64_t> role) {
  return llvm::filter_to_vector(
      loop.getRegionIterArgs(), [&](BlockArgument value) {
        Operation *next =
            loop.getTiedLoopYieldedValue(value)->get().getDefiningOp();
        return next && getRole(next) != 0 && (!role || getRole(next) == role);
      });
}

/// Copies the ops of `role`, the control flow around them and the arithmetic
/// that they may need.
LogicalResult copyRole(OpBuilder &builder, iterator_range<Block::iterator> ops,
                       uint64_t role, IRMapping &mapping) {
  for (Operation &op : ops) {
    auto loop = dyn_cast<scf::ForOp>(op);
    SmallVector<Value> needs = op.getOperands();
    SmallVector<BlockArgument> carried;
    if (loop) {
      needs.resize(loop.getNumControlOperands());
      carried = findCarried(loop, role);
      for (BlockArgument value : carried)
        needs.push_back(loop.getTiedLoopInit(value)->get());
    }
    bool isAvailable = llvm::all_of(
        needs, [&](Value value) { return mapping.contains(value); });
    if (isAvailable &&
        (isScalarArithmetic(&op) ||
         isa<LoadScalarOp, TakenStartOp, arith::ConstantOp, ConstantBufferOp>(
             op) ||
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
      for (Value &value : needs)
        value = mapping.lookup(value);
      copy =
          scf::ForOp::create(builder, op.getLoc(), needs[0], needs[1], needs[2],
                             ArrayRef(needs).take_back(carried.size()))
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
    mapping.map(body.getArguments(),
                copy->getArguments().drop_back(carried.size()));
    mapping.map(carried, copy->getArguments().take_back(carried.size()));
    if (failed(copyRole(builder, body.without_terminator(), role, mapping)))
      return failure();
    if (!carried.empty())
      scf::YieldOp::create(
          builder, op.getLoc(),
          llvm::map_to_vector(carried, [&](BlockArgument value) {
            return mapping.lookup(loop.getTiedLoopYieldedValue(value)->get());
          }));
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
  // Nothing here reads any longer what other roles carry.
  SmallVector<Value> dropped;
  first.walk([&](scf::ForOp loop) {
    OpBuilder builder(loop);
    for (BlockArgument value : findCarried(loop, std::nullopt)) {
      Value unset =
          ub::PoisonOp::create(builder, loop.getLoc(), value.getType());
      loop.getTiedLoopInit(value)->set(unset);
      loop.getTiedLoopYieldedValue(value)->set(unset);
      dropped.append({value, loop.getTiedLoopResult(value)});
    }
  });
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
  for (Value value : dropped)
    if (!value.use_empty())
      return emitError(value.getLoc(), "expected a value that a role carries "
                                       "to be used by that role alone");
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
