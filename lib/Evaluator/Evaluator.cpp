// Functions, calls and the dispatch to each family of ops.
#include "qgemm/Evaluator/Evaluator.h"

#include "Frame.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

static constexpr unsigned kMaxCallDepth = 64;

static LogicalResult verifyType(Location loc, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (NumberType::isSupported(tensor ? tensor.getElementType() : type))
    return success();
  return emitError(loc) << "expected a number of at most 64 bits or a ranked "
                           "tensor of them, but got "
                        << type;
}

static ArrayRef<int64_t> getStaticShape(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.getShape() : ArrayRef<int64_t>();
}

LogicalResult eval::verifyTypes(Operation *op) {
  for (TypeRange types :
       {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (failed(verifyType(op->getLoc(), type)))
        return failure();
  return success();
}

LogicalResult eval::reportUnsupported(Operation *op) {
  return op->emitOpError("is not supported by the evaluator");
}

FailureOr<Tensor> eval::createTensor(Value value, ArrayRef<int64_t> shape) {
  return Tensor::create(value.getLoc(), getElementTypeOrSelf(value), shape);
}

LogicalResult Frame::define(Value value, FailureOr<Tensor> tensor) {
  if (failed(tensor))
    return failure();
  ArrayRef<int64_t> expected = getStaticShape(value.getType());
  if (failed(verifyCompatibleShape(expected, tensor->getShape()))) {
    InFlightDiagnostic error = emitError(value.getLoc()) << "expected ";
    if (auto argument = dyn_cast<BlockArgument>(value))
      error << "argument " << argument.getArgNumber();
    else
      error << "a result";
    return error << " of shape " << formatShape(expected) << ", but got "
                 << formatShape(tensor->getShape());
  }
  values.insert_or_assign(value, std::move(*tensor));
  return success();
}

int64_t Frame::getInteger(OpFoldResult integer) const {
  if (auto attr = dyn_cast<Attribute>(integer))
    return cast<IntegerAttr>(attr).getInt();
  const Tensor &scalar = values.at(cast<Value>(integer));
  return scalar.getNumberType().toSigned(scalar.getBits(0));
}

Shape Frame::getIntegers(ArrayRef<OpFoldResult> integers) const {
  return llvm::map_to_vector<4>(
      integers, [&](OpFoldResult integer) { return getInteger(integer); });
}

Shape Frame::getShape(ShapedType type, ValueRange sizes) const {
  Shape shape(type.getShape());
  auto size = sizes.begin();
  for (int64_t &extent : shape)
    if (ShapedType::isDynamic(extent))
      extent = getInteger(*size++);
  return shape;
}

LogicalResult eval::checkStop(StopFlag stop, Location loc) {
  return stop.isSet() ? emitError(loc, StopFlag::kMessage) : success();
}

FailureOr<SmallVector<Tensor, 2>> Frame::call(func::FuncOp function,
                                              ArrayRef<Tensor> arguments,
                                              BlockArgument differs) {
  if (function.isExternal())
    return function.emitOpError("has no body to evaluate");
  for (auto [value, tensor] :
       llvm::zip_equal(function.getArguments(), arguments))
    if (failed(define(value, tensor)))
      return failure();
  Block &body = function.front();
  DenseSet<Operation *> stale;
  auto markUsers = [&](auto users) {
    for (Operation *user : users)
      stale.insert(body.findAncestorOpInBlock(*user));
  };
  if (differs)
    markUsers(differs.getUsers());
  for (Operation &op : body.without_terminator()) {
    if (differs && !stale.contains(&op))
      continue;
    if (failed(run(&op)))
      return failure();
    markUsers(op.getUsers());
  }
  if (!isa<func::ReturnOp>(body.back()))
    return reportUnsupported(&body.back());
  return llvm::map_to_vector<2>(body.back().getOperands(),
                                [&](Value value) { return get(value); });
}

static LogicalResult runCall(Frame &frame, func::CallOp call) {
  if (frame.getDepth() == kMaxCallDepth)
    return call.emitOpError() << "expected calls to nest at most "
                              << kMaxCallDepth << " deep, but got more";
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      call, call.getCalleeAttr());
  if (!callee)
    return call.emitOpError() << "cannot find " << call.getCalleeAttr();
  auto arguments = llvm::map_to_vector<2>(
      call.getOperands(), [&](Value value) { return frame.get(value); });
  auto results =
      Frame(frame.getDepth() + 1, frame.getStop()).call(callee, arguments);
  if (failed(results))
    return failure();
  for (auto [value, tensor] : llvm::zip_equal(call.getResults(), *results))
    if (failed(frame.define(value, tensor)))
      return failure();
  return success();
}

LogicalResult Frame::run(Operation *op) {
  if (failed(checkStop(stop, op->getLoc())) || failed(verifyTypes(op)))
    return failure();
  if (auto call = dyn_cast<func::CallOp>(op))
    return runCall(*this, call);
  if (auto check = dyn_cast<cf::AssertOp>(op))
    return get(check.getArg()).getBits(0)
               ? success()
               : op->emitOpError("fails: ") << check.getMsg();
  for (auto runFamily : {runTensorOp, runLinalgOp, runIndexedOp, runGraphOp,
                         runQuantOp, runElementwiseOp})
    if (std::optional<LogicalResult> result = runFamily(*this, op))
      return *result;
  return reportUnsupported(op);
}

SmallVector<HostTensor> qgemm::getHostTensors(const QGemmTensor *tensors,
                                              size_t count) {
  return llvm::map_to_vector(
      ArrayRef(tensors, count), [](const QGemmTensor &tensor) {
        return HostTensor{tensor.data,
                          {tensor.shape, tensor.shape + tensor.rank}};
      });
}

LogicalResult qgemm::evaluate(func::FuncOp function,
                              ArrayRef<HostTensor> arguments,
                              ArrayRef<HostTensor> results, StopFlag stop) {
  return Evaluation(function, stop).run(arguments, results);
}

Evaluation::Evaluation(func::FuncOp function, StopFlag stop)
    : function(function), frame(std::make_unique<Frame>(/*depth=*/0, stop)) {}

Evaluation::~Evaluation() = default;

LogicalResult Evaluation::run(ArrayRef<HostTensor> arguments,
                              ArrayRef<HostTensor> results,
                              BlockArgument differs) {
  if (arguments.size() != function.getNumArguments() ||
      results.size() != function.getNumResults())
    return emitError(function.getLoc())
           << "expected " << function.getNumArguments() << " arguments and "
           << function.getNumResults() << " results, but got "
           << arguments.size() << " and " << results.size();

  SmallVector<Tensor, 2> inputs;
  for (auto [type, host] :
       llvm::zip_equal(function.getArgumentTypes(), arguments)) {
    if (failed(verifyType(function.getLoc(), type)))
      return failure();
    FailureOr<Tensor> input = Tensor::borrow(
        function.getLoc(), getElementTypeOrSelf(type), host.shape, host.data);
    if (failed(input))
      return failure();
    inputs.push_back(*input);
  }
  auto outputs = frame->call(function, inputs, differs);
  if (failed(outputs))
    return failure();

  // Nothing is written unless everything can be.
  for (auto [number, output, host] : llvm::enumerate(*outputs, results))
    if (failed(expectShape(function.front().getTerminator(),
                           "a buffer for result " + Twine(number),
                           output.getShape(), host.shape)))
      return failure();
  for (auto [output, host] : llvm::zip_equal(*outputs, results))
    output.copyTo(host.data);
  return success();
}
