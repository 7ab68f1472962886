// Structured ops: a scalar body, run at every point of a loop nest.
#include "Frame.h"

#include "qgemm/Utils/WideSums.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/CheckedArithmetic.h"

#include <cmath>
#include <deque>

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

namespace {

/// Runs the points in batches. The points of a batch differ only in loops that
/// index every result, so they never meet; the other loops run in their order.
class LoopNest {
public:
  LoopNest(Frame &frame, linalg::LinalgOp op) : frame(frame), op(op) {}
  LogicalResult run();

private:
  struct Operand {
    Tensor tensor;
    AffineMap map;
    /// The body's argument, unless it is unused.
    Batch *argument = nullptr;
    /// What the body yields, for a result.
    const Batch *yielded = nullptr;
    Batch offsets = {};
  };
  struct Step {
    Kernel kernel;
    SmallVector<const Batch *, 3> operands;
    Batch *result;
  };

  MutableArrayRef<Operand> getResults() {
    return MutableArrayRef(operands).take_back(op.getNumDpsInits());
  }
  LogicalResult collectOperands();
  LogicalResult findExtents();
  LogicalResult compileBody();
  LogicalResult compile(Operation &nested);
  LogicalResult compileCall(func::CallOp call);
  Batch *getBatch(Value value);
  LogicalResult runPoints();
  LogicalResult runBatch(int64_t count);
  LogicalResult locate(size_t number, int64_t count);
  std::optional<int64_t> apply(AffineExpr expr, int64_t point) const;

  Frame &frame;
  linalg::LinalgOp op;
  std::vector<Operand> operands;
  Shape extents;
  std::vector<Batch> counters;
  std::deque<Batch> storage;
  DenseMap<Value, Batch *> batches;
  std::vector<Step> steps;
  SetVector<Operation *> callees;
};

} // namespace

LogicalResult LoopNest::collectOperands() {
  for (OpOperand &operand : op->getOpOperands()) {
    FailureOr<Tensor> tensor = frame.get(operand.get());
    if (op.isDpsInit(&operand))
      tensor = tensor->clone(op.getLoc());
    if (failed(tensor))
      return failure();
    operands.push_back({*tensor, op.getMatchingIndexingMap(&operand)});
  }
  return success();
}

LogicalResult LoopNest::findExtents() {
  extents.assign(op.getNumLoops(), ShapedType::kDynamic);
  SmallVector<size_t> sources(extents.size());
  for (auto [number, operand] : llvm::enumerate(operands)) {
    for (auto [dim, expr, extent] :
         llvm::enumerate(operand.map.getResults(), operand.tensor.getShape())) {
      auto counter = dyn_cast<AffineDimExpr>(expr);
      if (!counter)
        continue;
      unsigned loop = counter.getPosition();
      if (ShapedType::isDynamic(extents[loop])) {
        extents[loop] = extent;
        sources[loop] = number;
      } else if (extents[loop] != extent) {
        return op.emitOpError()
               << "expected dimension " << dim << " of operand " << number
               << " to have the extent " << extents[loop] << " that operand "
               << sources[loop] << " gives loop " << loop << ", but got "
               << extent;
      }
    }
  }
  if (ShapedType::isDynamicShape(extents))
    return op.emitOpError("expected an operand to give each loop its extent");
  return success();
}

Batch *LoopNest::getBatch(Value value) {
  Batch *&batch = batches[value];
  if (!batch) {
    batch = &storage.emplace_back();
    if (frame.has(value))
      batch->fill(frame.get(value).getBits(0));
  }
  return batch;
}

LogicalResult LoopNest::compile(Operation &nested) {
  if (auto index = dyn_cast<linalg::IndexOp>(nested)) {
    batches[index] = &counters[index.getDim()];
    return success();
  }
  if (auto call = dyn_cast<func::CallOp>(nested))
    return compileCall(call);
  if (nested.getNumRegions() != 0)
    return reportUnsupported(&nested);
  if (llvm::all_of(nested.getOperands(),
                   [&](Value value) { return frame.has(value); }))
    return frame.run(&nested);
  if (failed(verifyTypes(&nested)))
    return failure();

  auto addStep = [&](Kernel kernel, ValueRange inputs, Value result) {
    Step step = {std::move(kernel), {}, getBatch(result)};
    for (Value input : inputs)
      step.operands.push_back(getBatch(input));
    steps.push_back(std::move(step));
  };
  // Only values that are the same at every point can be tensors.
  if (auto extract = dyn_cast<tensor::ExtractOp>(nested)) {
    addStep(buildExtractKernel(extract, frame.get(extract.getTensor())),
            extract.getIndices(), extract);
    return success();
  }
  if (nested.getNumResults() == 0)
    return reportUnsupported(&nested);
  for (OpResult result : nested.getResults()) {
    Kernel kernel = buildElementwiseKernel(result);
    if (!kernel || isa<TensorType>(result.getType()))
      return reportUnsupported(&nested);
    addStep(std::move(kernel), nested.getOperands(), result);
  }
  return success();
}

/// The steps of a function on scalars become steps of the body.
LogicalResult LoopNest::compileCall(func::CallOp call) {
  constexpr size_t kMaxDepth = 64, kMaxBatches = 1 << 16;
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      call, call.getCalleeAttr());
  if (!callee || !callee.getBody().hasOneBlock() ||
      llvm::any_of(call.getOperandTypes(), llvm::IsaPred<TensorType>) ||
      llvm::any_of(call.getResultTypes(), llvm::IsaPred<TensorType>))
    return call.emitOpError("expected a callee of one block on scalars");
  if (!callees.insert(callee) || callees.size() > kMaxDepth ||
      storage.size() > kMaxBatches)
    return call.emitOpError("is recursive, or calls too many functions");
  auto pass = [&](ValueRange from, ValueRange to) {
    SmallVector<Batch *> passed =
        llvm::map_to_vector(from, [&](Value value) { return getBatch(value); });
    for (auto [value, batch] : llvm::zip(to, passed))
      batches[value] = batch;
  };
  pass(call.getOperands(), callee.getArguments());
  for (Operation &nested : callee.front().without_terminator()) {
    for (Value result : nested.getResults())
      batches.erase(result);
    if (failed(compile(nested)))
      return failure();
  }
  pass(callee.front().back().getOperands(), call.getResults());
  callees.pop_back();
  return success();
}

LogicalResult LoopNest::compileBody() {
  counters.resize(extents.size());
  Block *body = op.getBlock();
  for (auto [argument, operand] : llvm::zip(body->getArguments(), operands))
    if (!argument.use_empty())
      operand.argument = getBatch(argument);
  for (Operation &nested : body->without_terminator())
    if (failed(compile(nested)))
      return failure();
  for (auto [value, operand] :
       llvm::zip(body->back().getOperands(), getResults()))
    operand.yielded = getBatch(value);
  return success();
}

/// Nothing if the expression overflows or has a divisor that is not positive.
std::optional<int64_t> LoopNest::apply(AffineExpr expr, int64_t point) const {
  if (auto counter = dyn_cast<AffineDimExpr>(expr))
    return counters[counter.getPosition()][point];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return std::nullopt;
  std::optional<int64_t> lhs = apply(binary.getLHS(), point);
  std::optional<int64_t> rhs = apply(binary.getRHS(), point);
  if (!lhs || !rhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return llvm::checkedAdd(*lhs, *rhs);
  if (expr.getKind() == AffineExprKind::Mul)
    return llvm::checkedMul(*lhs, *rhs);
  if (*rhs <= 0)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Mod)
    return llvm::mod(*lhs, *rhs);
  return expr.getKind() == AffineExprKind::FloorDiv
             ? llvm::divideFloorSigned(*lhs, *rhs)
             : llvm::divideCeilSigned(*lhs, *rhs);
}

/// Finds the element of operand `number` at each point.
LogicalResult LoopNest::locate(size_t number, int64_t count) {
  Operand &operand = operands[number];
  Batch &offsets = operand.offsets;
  std::fill_n(offsets.begin(), count, 0);
  for (auto [dim, expr, extent] :
       llvm::enumerate(operand.map.getResults(), operand.tensor.getShape())) {
    if (auto counter = dyn_cast<AffineDimExpr>(expr)) {
      const Batch &indices = counters[counter.getPosition()];
      for (int64_t i = 0; i < count; ++i)
        offsets[i] = offsets[i] * extent + indices[i];
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      std::optional<int64_t> index = apply(expr, i);
      if (!index)
        return op.emitOpError()
               << "cannot compute the index of operand " << number
               << ": it overflows or has a divisor that is not positive";
      if (*index < 0 || *index >= extent)
        return op.emitOpError()
               << "expected an index below " << extent << " in dimension "
               << dim << " of operand " << number << ", but got " << *index;
      offsets[i] = offsets[i] * extent + *index;
    }
  }
  return success();
}

LogicalResult LoopNest::runBatch(int64_t count) {
  for (auto [number, operand] : llvm::enumerate(operands)) {
    if (failed(locate(number, count)))
      return failure();
    if (operand.argument)
      for (int64_t i = 0; i < count; ++i)
        (*operand.argument)[i] =
            operand.tensor.getBits(static_cast<int64_t>(operand.offsets[i]));
  }
  for (Step &step : steps)
    if (failed(step.kernel(step.operands, *step.result, count)))
      return failure();
  for (Operand &operand : operands)
    if (operand.yielded)
      for (int64_t i = 0; i < count; ++i)
        operand.tensor.setBits(static_cast<int64_t>(operand.offsets[i]),
                               (*operand.yielded)[i]);
  return success();
}

LogicalResult LoopNest::runPoints() {
  // Each loop runs in one of two nests, and has the extent 1 in the other.
  Shape batched = extents, ordered = extents;
  for (size_t loop = 0; loop < extents.size(); ++loop) {
    AffineExpr counter = getAffineDimExpr(loop, op.getContext());
    bool indexesAll = llvm::all_of(operands, [&](const Operand &operand) {
      return !operand.yielded ||
             llvm::is_contained(operand.map.getResults(), counter);
    });
    (indexesAll ? ordered : batched)[loop] = 1;
  }
  Shape outer(extents.size(), 0), inner(extents.size(), 0);
  do {
    for (bool hasMore = true; hasMore;) {
      int64_t count = 0;
      for (; hasMore && count < kBatchSize; ++count) {
        for (size_t loop = 0; loop < extents.size(); ++loop)
          counters[loop][count] = outer[loop] + inner[loop];
        hasMore = advance(inner, batched);
      }
      if (failed(checkStop(frame.getStop(), op.getLoc())) ||
          failed(runBatch(count)))
        return failure();
    }
  } while (advance(outer, ordered));
  return success();
}

LogicalResult LoopNest::run() {
  if (failed(collectOperands()) || failed(findExtents()))
    return failure();
  if (!llvm::is_contained(extents, 0) &&
      (failed(compileBody()) || failed(runPoints())))
    return failure();
  for (auto [result, operand] : llvm::zip(op->getResults(), getResults()))
    if (failed(frame.define(result, operand.tensor)))
      return failure();
  return success();
}

/// Computes in f64, and rounds once.
static FailureOr<Tensor> computeSoftmax(Frame &frame, linalg::SoftmaxOp op) {
  Tensor input = frame.get(op.getInput());
  if (!isa<FloatType>(getElementTypeOrSelf(op.getInput())) ||
      !isa<FloatType>(getElementTypeOrSelf(op.getOutput())))
    return op.emitOpError("expected floats");
  FailureOr<Tensor> result = createTensor(op->getResult(0), input.getShape());
  if (failed(result))
    return failure();
  Shape block(input.getRank(), 1);
  block[op.getDimension()] = kWholeDimension;
  int64_t rows =
      input.size() / std::max<int64_t>(input.getShape()[op.getDimension()], 1);
  std::vector<double> greatest(rows, -HUGE_VAL), sums(rows);
  auto forEach = [&](auto visit) {
    forEachInBlocks(input.getShape(), block, visit);
  };
  auto getTerm = [&](int64_t at, int64_t row) {
    return std::exp(input.get(at) - greatest[row]);
  };
  forEach([&](int64_t at, int64_t row) {
    greatest[row] = std::max(greatest[row], input.get(at));
  });
  forEach([&](int64_t at, int64_t row) { sums[row] += getTerm(at, row); });
  forEach([&](int64_t at, int64_t row) {
    result->set(at, getTerm(at, row) / sums[row]);
  });
  return result;
}

std::optional<LogicalResult> eval::runLinalgOp(Frame &frame, Operation *op) {
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    return frame.define(op->getResult(0), computeSoftmax(frame, softmax));
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return std::nullopt;
  // They stand next to `op` for a moment, since a body may call functions.
  OpBuilder builder(op);
  Operation *before = op->getPrevNode();
  SmallVector<Value> wide = buildWideSums(builder, structured);
  if (wide.empty())
    return LoopNest(frame, structured).run();
  SmallVector<Operation *> steps;
  for (Operation *step = op->getPrevNode(); step != before;
       step = step->getPrevNode())
    steps.push_back(step);
  bool hasRun = llvm::all_of(llvm::reverse(steps), [&](Operation *step) {
    return succeeded(frame.run(step));
  });
  for (auto [result, sum] : llvm::zip_equal(op->getResults(), wide))
    hasRun = hasRun && succeeded(frame.define(result, frame.get(sum)));
  for (Operation *step : steps) {
    step->walk([&](Operation *part) { frame.forget(part); });
    step->erase();
  }
  return success(hasRun);
}
