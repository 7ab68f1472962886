#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/IR/Matchers.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_SPLITKPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A new parameter of `kernel` with `elements` for each of its blocks.
Value addWorkspace(PlanLaunchOp launch, gpu::GPUFuncOp kernel, Type element,
                   int64_t elements) {
  ImplicitLocOpBuilder b(launch.getLoc(), launch);
  auto sizes = llvm::range_size(launch->getBlock()->getOps<PlanSizeOp>());
  Value buffer = PlanBufferOp::create(
      b, BufferType::get(b.getContext(), element, kVectorBytes),
      Role::Workspace,
      AffineMap::get(0, sizes, b.getAffineConstantExpr(elements)), TypeAttr(),
      /*perBlock=*/true);
  return addParameter(launch, kernel, buffer);
}

/// The loop then runs over this block's share of its steps.
void shareAmongBlocks(ForTilesOp tiles, scf::ForOp loop, int64_t steps) {
  tiles.setSteps(steps);
  for (unsigned i = 0; i < kShareArguments; ++i)
    tiles.getBody()->addArgument(loop.getStep().getType(), loop.getLoc());
  loop.setLowerBound(tiles.getShare().begin);
  loop.setUpperBound(tiles.getShare().end);
}

void shareAmongTeams(scf::ForOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  auto team = TeamOp::create(b, b.getI32Type(), b.getI32Type());
  loop.setLowerBound(
      arith::AddIOp::create(b, loop.getLowerBound(), team.getNumber()));
  loop.setStep(team.getCount());
}

/// Moves all that follows `loop` into a combination of its results.
CombineOp combineAfter(scf::ForOp loop, Scope scope) {
  Block *tile = loop->getBlock();
  auto b = ImplicitLocOpBuilder::atBlockEnd(loop.getLoc(), tile);
  auto combine = CombineOp::create(b, scope, Combiner::Add, loop.getResults(),
                                   Value(), Value());
  Block *body = b.createBlock(&combine.getRegion());
  body->getOperations().splice(body->end(), tile->getOperations(),
                               std::next(loop->getIterator()),
                               combine->getIterator());
  for (Value sum : loop.getResults())
    sum.replaceAllUsesExcept(body->addArgument(sum.getType(), loop.getLoc()),
                             combine);
  return combine;
}

LogicalResult splitK(PlanLaunchOp launch, gpu::GPUFuncOp kernel) {
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    Dealing dealing = tiles.getDealing();
    bool hasTeams = WarpRole::of(tiles).teams > 1;
    if ((!dealing.scope && !hasTeams) || tiles.getSteps() ||
        containsOp<CombineOp>(tiles))
      continue;
    scf::ForOp loop = findKLoop(tiles);
    int64_t steps =
        loop ? getConstantIntValue(loop.getUpperBound()).value_or(0) : 0;
    int64_t least = dealing.scope == Scope::Cluster ? dealing.sharers : 1;
    if (steps < least || !isZeroInteger(loop.getLowerBound()) ||
        !isOneInteger(loop.getStep()) ||
        !loop.getStep().getType().isInteger(32) ||
        !llvm::all_of(
            loop.getInitArgs(),
            [](Value sum) {
              return isa<RankedTensorType>(sum.getType()) &&
                     (matchPattern(sum, m_Zero()) ||
                      matchPattern(sum, m_AnyZeroFloat()));
            }))
      return tiles.emitOpError()
             << "expected a K loop of a static count of steps, at least "
             << least << ", whose sums start from zero";
    if (hasTeams && dealing.scope == Scope::Grid)
      return tiles.emitOpError(
          "expected one team where blocks meet in the grid");
    if (dealing.scope)
      shareAmongBlocks(tiles, loop, steps);
    if (hasTeams)
      shareAmongTeams(loop);
    CombineOp combine =
        combineAfter(loop, dealing.scope.value_or(Scope::Warps));
    if (dealing.scope != Scope::Grid)
      continue;
    int64_t elements = 0;
    for (Type type : loop.getResultTypes())
      elements += cast<ShapedType>(type).getNumElements();
    Builder builder(kernel);
    combine.getPartialsMutable().assign(
        addWorkspace(launch, kernel, builder.getI32Type(), 2 * elements));
    combine.getCountersMutable().assign(
        addWorkspace(launch, kernel, builder.getI64Type(), 1));
  }
  return success();
}

struct SplitK : qgemm::impl::SplitKPassBase<SplitK> {
  void runOnOperation() override {
    if (failed(forEachLaunch(getOperation(), splitK)))
      signalPassFailure();
  }
};

} // namespace
