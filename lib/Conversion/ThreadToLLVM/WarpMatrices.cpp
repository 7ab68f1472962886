#include "WarpMatrices.h"
#include "WarpLayout.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

LogicalResult verifyShuffles(Operation *op) {
  Type element = getElementTypeOrSelf(op->getOperand(0));
  if (canShuffle(element))
    return success();
  return op->emitOpError() << "expected a warp's matrix of floats or "
                              "signless integers of at most 32 bits, but got "
                           << element;
}

bool isCopied(Operation *op) {
  return isa_and_present<arith::ConstantOp, ub::PoisonOp, vector::BroadcastOp>(
      op);
}

bool isMasked(Operation *op) {
  return cast<VectorTransferOpInterface>(op).getMask() ||
         cast<vector::MaskableOpInterface>(op).isMasked();
}

LogicalResult verifyTransfer(VectorTransferOpInterface op) {
  if (isPlainTransfer(op))
    return success();
  if (isMasked(op))
    return op->emitOpError(
        "expected no mask on a warp's matrix, but got one; use arith.select");
  return op->emitOpError()
         << "expected a memref of scalars for a warp's matrix, but got "
         << op.getShapedType();
}

class Finder {
public:
  FailureOr<WarpMatrices> run(ArrayRef<MmaOp> products) {
    for (MmaOp product : products) {
      if (failed(verifySizes(product)) || failed(addOp(product)))
        return failure();
      for (; visited < found.values.size(); ++visited)
        if (failed(visit(found.values[visited], product)))
          return failure();
    }
    return std::move(found);
  }

private:
  static LogicalResult verifySizes(MmaOp op) {
    for (Value value : {Value(op.getLhs()), Value(op.getRhs()), Value(op)})
      if (auto type = cast<VectorType>(value.getType());
          type.getDimSize(0) > kMaxVectorElements / type.getDimSize(1))
        return op.emitOpError()
               << "expected at most " << kMaxVectorElements
               << " elements in a warp's matrix, but got " << type;
    return success();
  }

  LogicalResult visit(Value value, MmaOp product) {
    auto refuse = [&](Location loc, StringRef expected, StringRef what,
                      Operation *op) -> LogicalResult {
      InFlightDiagnostic error =
          emitError(loc) << "expected a warp's matrix to " << expected
                         << ", an elementwise op, vector.transpose, qgemm.mma, "
                            "scf.for or scf.if, but got "
                         << what << "'" << op->getName() << "'";
      error.attachNote(product.getLoc())
          << "the warp shares it because of this product";
      return error;
    };

    constexpr StringLiteral kSources =
        "come from vector.transfer_read, a constant, vector.broadcast";
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      Operation *owner = argument.getOwner()->getParentOp();
      auto loop = dyn_cast<scf::ForOp>(owner);
      if (!loop)
        return refuse(value.getLoc(), kSources, "a block argument in ", owner);
      addCarried(loop, argument.getArgNumber() - loop.getNumInductionVars());
    } else if (Operation *op = value.getDefiningOp();
               isa<scf::ForOp, scf::IfOp>(op)) {
      addCarried(op, cast<OpResult>(value).getResultNumber());
    } else if (!isCopied(op) && !isDistributable(op)) {
      return refuse(op->getLoc(), kSources, "", op);
    } else if (failed(addOp(op))) {
      return failure();
    }

    for (OpOperand &use : value.getUses()) {
      Operation *op = use.getOwner();
      unsigned number = use.getOperandNumber();
      if (auto loop = dyn_cast<scf::ForOp>(op))
        addCarried(loop, number - loop.getNumControlOperands());
      else if (isa<scf::YieldOp>(op) &&
               isa<scf::ForOp, scf::IfOp>(op->getParentOp()))
        addCarried(op->getParentOp(), number);
      else if (!isDistributable(op) && !isBlockOp(op))
        return refuse(op->getLoc(), "go to vector.transfer_write", "",
                      isa<scf::YieldOp>(op) ? op->getParentOp() : op);
      else if (failed(isBlockOp(op) ? verifyShuffles(op) : addOp(op)))
        return failure();
    }
    return success();
  }

  static bool isDistributable(Operation *op) {
    if (auto product = dyn_cast<MmaOp>(op))
      return product.isWarpForm();
    return isa<vector::TransferReadOp, vector::TransferWriteOp,
               vector::TransposeOp>(op) ||
           OpTrait::hasElementwiseMappableTraits(op);
  }

  LogicalResult addOp(Operation *op) {
    if (!found.ops.insert(op))
      return success();
    if (auto transfer = dyn_cast<VectorTransferOpInterface>(op);
        transfer && failed(verifyTransfer(transfer)))
      return failure();
    if (isa<vector::TransposeOp>(op) && failed(verifyShuffles(op)))
      return failure();
    found.values.insert_range(op->getResults());
    if (!isCopied(op))
      for (OpOperand &operand : op->getOpOperands())
        if (isa<VectorType>(operand.get().getType()))
          addOperand(operand);
    return success();
  }

  /// Adds what a loop or a branch passes on to its result `number`.
  void addCarried(Operation *op, unsigned number) {
    found.values.insert(op->getResult(number));
    for (Region &region : op->getRegions())
      addOperand(region.front().getTerminator()->getOpOperand(number));
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      found.values.insert(loop.getRegionIterArg(number));
      addOperand(loop.getInitArgsMutable()[number]);
    }
  }

  void addOperand(OpOperand &operand) {
    Operation *op = operand.get().getDefiningOp();
    if (isCopied(op) && !op->hasOneUse()) {
      operand.set(OpBuilder(op).clone(*op)->getResult(0));
    } else if (isBlockOp(op)) {
      // Its result may have another layout, and other users.
      ImplicitLocOpBuilder b(op->getLoc(), operand.getOwner());
      operand.set(vector::BroadcastOp::create(b, operand.get().getType(),
                                              operand.get()));
    }
    found.values.insert(operand.get());
  }

  WarpMatrices found;
  size_t visited = 0;
};

} // namespace

FailureOr<WarpMatrices> qgemm::findWarpMatrices(ArrayRef<MmaOp> products) {
  return Finder().run(products);
}

bool qgemm::isBlockOp(Operation *op) {
  return isa_and_present<BlockBroadcastOp, BlockReduceOp, PackOp, UnpackOp>(op);
}

bool qgemm::isPlainTransfer(Operation *op) {
  auto transfer = cast<VectorTransferOpInterface>(op);
  auto memory = dyn_cast<MemRefType>(transfer.getShapedType());
  return !isMasked(op) && memory &&
         memory.getElementType() == transfer.getVectorType().getElementType();
}
