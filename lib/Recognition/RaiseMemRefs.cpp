// Turns functions on memrefs into functions on tensors.
#include "qgemm/Recognition/Passes.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/Dialect.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_RAISEMEMREFSPASS
#include "qgemm/Recognition/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr StringLiteral kHowToSkip =
    "to leave a function as it is, give it the attribute qgemm.skip";

bool isMemRef(Value value) { return isa<BaseMemRefType>(value.getType()); }

RankedTensorType getTensorType(Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  return RankedTensorType::get(type.getShape(), type.getElementType());
}

bool isView(Operation *op) {
  return isa_and_present<memref::SubViewOp, memref::ExpandShapeOp,
                         memref::CollapseShapeOp, memref::CastOp>(op) &&
         isa<MemRefType>(op->getResult(0).getType());
}

/// Follows the contents of each buffer through a function of one block.
class Raiser {
public:
  explicit Raiser(func::FuncOp function)
      : function(function), builder(function.getLoc(), function.getContext()) {}

  LogicalResult run() {
    Block &body = function.front();
    unsigned count = body.getNumArguments();
    for (unsigned index = 0; index < count; ++index) {
      Value old = body.getArgument(index);
      contents[old] = body.addArgument(
          isMemRef(old) ? getTensorType(old) : old.getType(), old.getLoc());
      if (!isMemRef(old))
        old.replaceAllUsesWith(contents[old]);
    }
    SmallVector<Operation *> raised;
    for (Operation &op : body.without_terminator()) {
      if (!touchesMemRefs(&op))
        continue;
      builder.setInsertionPoint(&op);
      builder.setLoc(op.getLoc());
      if (failed(raise(&op)))
        return failure();
      raised.push_back(&op);
    }

    Operation *end = body.getTerminator();
    builder.setInsertionPoint(end);
    SmallVector<Value> results = read(end->getOperands());
    for (unsigned index = 0; index < count; ++index)
      if (Value last = contents[body.getArgument(index)];
          last != body.getArgument(count + index))
        results.push_back(last);
    if (results.empty())
      return refuse(function, "expected to return something or to write to a "
                              "memref argument");
    end->setOperands(results);
    for (Operation *op : llvm::reverse(raised))
      op->erase();
    body.eraseArguments(0, count);
    function.removeResAttrsAttr();
    function.setType(builder.getFunctionType(body.getArgumentTypes(),
                                             end->getOperandTypes()));
    return success();
  }

  static LogicalResult refuse(Operation *op, const Twine &message) {
    InFlightDiagnostic error = op->emitOpError(message);
    error.attachNote() << kHowToSkip;
    return error;
  }

private:
  static bool touchesMemRefs(Operation *root) {
    return root
        ->walk([](Operation *op) {
          return WalkResult(failure(llvm::any_of(op->getOperands(), isMemRef) ||
                                    llvm::any_of(op->getResults(), isMemRef)));
        })
        .wasInterrupted();
  }

  /// A view is taken when it is read, so that it shows later writes.
  Value read(Value value) {
    SmallVector<Operation *> views;
    for (; isView(value.getDefiningOp()); value = views.back()->getOperand(0))
      views.push_back(value.getDefiningOp());
    if (isMemRef(value))
      value = contents.lookup(value);
    for (Operation *view : llvm::reverse(views))
      value = buildView(view, value);
    return value;
  }

  SmallVector<Value> read(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value each) { return read(each); });
  }

  Value buildView(Operation *view, Value source) {
    RankedTensorType type = getTensorType(view->getResult(0));
    if (auto op = dyn_cast<memref::SubViewOp>(view))
      return tensor::ExtractSliceOp::create(
          builder, type, source, op.getMixedOffsets(), op.getMixedSizes(),
          op.getMixedStrides());
    if (auto op = dyn_cast<memref::ExpandShapeOp>(view))
      return tensor::ExpandShapeOp::create(builder, type, source,
                                           op.getReassociationIndices(),
                                           op.getMixedOutputShape());
    if (auto op = dyn_cast<memref::CollapseShapeOp>(view))
      return tensor::CollapseShapeOp::create(builder, type, source,
                                             op.getReassociationIndices());
    return builder.createOrFold<tensor::CastOp>(type, source);
  }

  /// The contents of the source of `view`, after `part` is written through it.
  Value buildWritten(Operation *view, Value part) {
    Value whole = read(view->getOperand(0));
    auto type = cast<RankedTensorType>(whole.getType());
    if (auto op = dyn_cast<memref::SubViewOp>(view))
      return tensor::InsertSliceOp::create(
          builder, part, whole, op.getMixedOffsets(), op.getMixedSizes(),
          op.getMixedStrides());
    if (auto op = dyn_cast<memref::ExpandShapeOp>(view))
      return tensor::CollapseShapeOp::create(builder, type, part,
                                             op.getReassociationIndices());
    if (auto op = dyn_cast<memref::CollapseShapeOp>(view))
      return tensor::ExpandShapeOp::create(
          builder, type, part, op.getReassociationIndices(),
          tensor::getMixedSizes(builder, builder.getLoc(), whole));
    return builder.createOrFold<tensor::CastOp>(type, part);
  }

  void write(Value buffer, Value tensor) {
    while (isView(buffer.getDefiningOp())) {
      tensor = buildWritten(buffer.getDefiningOp(), tensor);
      buffer = buffer.getDefiningOp()->getOperand(0);
    }
    contents[buffer] = tensor;
  }

  LogicalResult raiseLinalg(linalg::LinalgOp op) {
    for (Operation &inner : *op.getBlock())
      if (touchesMemRefs(&inner))
        return refuse(&inner, "is not supported on memrefs in a linalg body");
    if (!op.hasPureBufferSemantics())
      return refuse(op, "expected tensors or memrefs, but got both");
    SmallVector<Value> operands = read(op->getOperands());
    ValueRange inits = ValueRange(operands).take_back(op.getNumDpsInits());
    Operation *copy = clone(builder, op, inits.getTypes(), operands);
    for (auto [buffer, tensor] :
         llvm::zip_equal(op.getDpsInits(), copy->getResults()))
      write(buffer, tensor);
    return success();
  }

  LogicalResult raise(Operation *op) {
    if (isView(op) || isa<memref::DeallocOp>(op))
      return success();
    auto replace = [&](Value value) {
      op->getResult(0).replaceAllUsesWith(value);
      return success();
    };
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](linalg::LinalgOp op) { return raiseLinalg(op); })
        .Case<memref::AllocOp, memref::AllocaOp>([&](auto op) {
          Value empty = tensor::EmptyOp::create(builder, getTensorType(op),
                                                op.getDynamicSizes());
          contents[op.getResult()] = empty;
          return success();
        })
        .Case([&](memref::CopyOp op) {
          Value from = read(op.getSource()), to = read(op.getTarget());
          write(op.getTarget(),
                linalg::CopyOp::create(builder, from, to).getResult(0));
          return success();
        })
        .Case([&](memref::DimOp op) {
          return replace(tensor::DimOp::create(builder, read(op.getSource()),
                                               op.getIndex()));
        })
        .Case([&](memref::LoadOp op) {
          return replace(tensor::ExtractOp::create(
              builder, read(op.getMemRef()), op.getIndices()));
        })
        .Default([](Operation *op) {
          return refuse(op, "is not supported in a function on memrefs");
        });
  }

  func::FuncOp function;
  ImplicitLocOpBuilder builder;
  /// The tensor that each argument and allocation holds now.
  DenseMap<Value, Value> contents;
};

/// Whether its layout allows the dense, row-major buffer that callers pass.
bool mayBeDense(MemRefType type) {
  MemRefType dense = MemRefType::Builder(type).setLayout({});
  if (type == dense)
    return true;
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  if (failed(type.getStridesAndOffset(strides, offset)))
    return false;
  auto allows = [](int64_t given, int64_t needed) {
    return ShapedType::isDynamic(given) || given == needed;
  };
  return allows(offset, 0) &&
         llvm::all_of_zip(strides, dense.getStridesAndOffset().first, allows);
}

LogicalResult checkSignature(func::FuncOp function) {
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes())) {
    auto memref = dyn_cast<MemRefType>(type);
    if (memref ? mayBeDense(memref)
               : isa<TensorType>(type) || type.isIntOrIndexOrFloat())
      continue;
    InFlightDiagnostic error =
        function.emitOpError("expected tensors, scalars or ranked memrefs "
                             "that may be dense, but got ")
        << type;
    error.attachNote() << kHowToSkip;
    return error;
  }
  return success();
}

/// Where a tensor's buffer lies is for qgemm to decide.
void raiseAllocation(bufferization::AllocTensorOp op) {
  OpBuilder builder(op);
  Value tensor = op.getCopy();
  if (!tensor)
    tensor = tensor::EmptyOp::create(builder, op.getLoc(), op.getType(),
                                     op.getDynamicSizes());
  op.replaceAllUsesWith(tensor);
  op.erase();
}

LogicalResult raise(func::FuncOp function, ModuleOp module) {
  if (function.isExternal() || function->hasAttr(kSkipAttrName) ||
      launchesKernels(function))
    return success();
  if (function.isPublic() || isTensorFunction(function))
    function.walk(raiseAllocation);
  if (function.isPrivate())
    return success();
  if (function->getParentOp() != module)
    return Raiser::refuse(function, "expected to be at the top of the module");
  if (isTensorFunction(function))
    return success();
  if (failed(checkSignature(function)))
    return failure();
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().back()))
    return Raiser::refuse(function, "expected a body of one block");
  if (!function.symbolKnownUseEmpty(module))
    return Raiser::refuse(function, "expected no calls of a function that is "
                                    "not on tensors");
  return Raiser(function).run();
}

struct RaiseMemRefsPass : qgemm::impl::RaiseMemRefsPassBase<RaiseMemRefsPass> {
  void runOnOperation() override {
    WalkResult walk =
        getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
          auto function = dyn_cast<func::FuncOp>(op);
          if (function && failed(raise(function, getOperation())))
            return WalkResult::interrupt();
          return function || isa<gpu::GPUModuleOp>(op) ? WalkResult::skip()
                                                       : WalkResult::advance();
        });
    if (walk.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
