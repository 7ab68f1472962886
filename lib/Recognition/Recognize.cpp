#include "Raise.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/Dialect.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Utils/WideSums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_RECOGNIZEPASS
#include "qgemm/Recognition/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

namespace {

bool isPlainTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() &&
         tensor.getElementType().isSignlessIntOrFloat();
}

struct RaisePattern : RewritePattern {
  RaisePattern(MLIRContext *context, NearMissHandler handler)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context),
        handler(std::move(handler)) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (!(structured ? structured.hasPureTensorSemantics()
                     : isa_and_present<arith::ArithDialect>(op->getDialect()) &&
                           op->getNumOperands() > 0) ||
        op->getParentOfType<linalg::LinalgOp>())
      return failure();
    ImplicitLocOpBuilder builder(op->getLoc(), op, rewriter.getListener());
    for (OpResult result : op->getResults()) {
      if (result.use_empty() || !isPlainTensor(result.getType()))
        continue;
      Value raised = structured && !structured.isAllParallelLoops()
                         ? raiseContraction(builder, result, handler)
                         : raiseElementwise(builder, result);
      if (!raised)
        continue;
      rewriter.replaceAllUsesWith(result, raised);
      if (isOpTriviallyDead(op))
        rewriter.eraseOp(op);
      return success();
    }
    return failure();
  }

private:
  Value raiseElementwise(ImplicitLocOpBuilder &builder, OpResult result) const {
    // An op that only moves elements leaves them to the one that computes them.
    Operation *op = result.getOwner();
    Element element(result);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    Value like = structured ? structured.getTiedOpOperand(result)->get()
                            : op->getOperand(0);
    if (!element.getOp() || !op->isAncestor(element.getOp()) ||
        !isa<RankedTensorType>(like.getType()))
      return nullptr;
    Domain domain(like);
    auto shape = cast<ShapedType>(result.getType()).getShape();
    if (domain.getShape() != shape || llvm::is_contained(shape, 0))
      return nullptr;
    if (Value codes = raiseQuantize(builder, domain, element, handler))
      return codes;
    return raiseDequantize(builder, domain, element, handler);
  }

  NearMissHandler handler;
};

struct Watcher : RewriterBase::Listener {
  void notifyOperationInserted(Operation *, OpBuilder::InsertPoint) override {
    hasRaised = true;
  }
  bool hasRaised = false;
};

using Remarks = SmallVector<std::pair<Location, std::string>>;

void report(const Remarks &remarks) {
  for (const auto &[loc, message] : llvm::reverse(remarks))
    emitRemark(loc, message);
}

/// Front ends sum rows of codes to apply zero points. Only a matmul sums
/// integers, so this makes such a sum a product with ones.
void multiplyByOnes(linalg::LinalgOp op) {
  if (!isa<linalg::GenericOp, linalg::ReduceOp>(*op) || op.isAllParallelLoops())
    return;
  for (BlockArgument soFar : op.getRegionOutputArgs()) {
    auto sum = soFar.hasOneUse() ? dyn_cast<arith::AddIOp>(*soFar.user_begin())
                                 : nullptr;
    if (!sum || !sum.getType().isInteger() ||
        sum.getType().getIntOrFloatBitWidth() < 8)
      continue;
    OpOperand &term = sum->getOpOperand(sum.getLhs() == soFar);
    if (term.get().getDefiningOp<arith::MulIOp>())
      continue;
    ImplicitLocOpBuilder b(sum.getLoc(), sum);
    // A narrow one keeps a sum of narrow codes on the tensor cores.
    Value one = arith::ConstantIntOp::create(b, b.getI8Type(), 1);
    if (one.getType() != sum.getType())
      one = arith::ExtSIOp::create(b, sum.getType(), one);
    term.set(arith::MulIOp::create(b, term.get(), one));
  }
}

/// A raised copy of `function`, or null if there is nothing to raise.
OwningOpRef<func::FuncOp> recognize(func::FuncOp function, Remarks &misses) {
  if (function->hasAttr(kAsWrittenAttrName) || findBadReshape(function))
    return nullptr;
  MLIRContext *context = function.getContext();
  auto collect = [&](Location loc, StringRef message) {
    if (!llvm::is_contained(misses, std::pair(loc, message.str())))
      misses.emplace_back(loc, message);
  };
  RewritePatternSet raising(context), sinking(context);
  raising.add<RaisePattern>(context, collect);
  populateSinkViewsPatterns(sinking);

  // The driver also removes dead code, so it works on a copy. Stopping short of
  // a fixed point is harmless, because every step keeps the meaning.
  Watcher watcher;
  GreedyRewriteConfig config;
  config.enableFolding(false)
      .enableConstantCSE(false)
      .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled)
      .setListener(&watcher);
  OwningOpRef<func::FuncOp> copy = function.clone();
  widenSums(*copy);
  bool isDone =
      succeeded(applyPatternsGreedily(*copy, std::move(raising), config));
  if (!watcher.hasRaised)
    return nullptr;
  isDone &= succeeded(applyPatternsGreedily(*copy, std::move(sinking), config));
  if (!isDone)
    collect(function.getLoc(), "recognition stopped early, so some ops of this "
                               "function stay as they are written");
  return copy;
}

struct RecognizePass : qgemm::impl::RecognizePassBase<RecognizePass> {
  void runOnOperation() override {
    expandQuantCasts(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!isTensorFunction(function))
        continue;
      Remarks misses;
      // Not in `recognize`, because a sum alone is no reason to claim a
      // function.
      if (!function->hasAttr(kAsWrittenAttrName))
        for (auto op : function.getOps<linalg::LinalgOp>())
          multiplyByOnes(op);
      if (OwningOpRef<func::FuncOp> raised = recognize(function, misses))
        function.getBody().takeBody(raised->getBody());
      report(misses);
    }
  }
};

} // namespace

void qgemm::populateRecognitionPatterns(RewritePatternSet &patterns,
                                        const NearMissHandler &onNearMiss) {
  patterns.add<RaisePattern>(patterns.getContext(), onNearMiss);
  populateSinkViewsPatterns(patterns);
}

bool recognition::canRecognize(func::FuncOp function) {
  Remarks misses;
  if (recognize(function, misses))
    return true;
  report(misses);
  return false;
}
