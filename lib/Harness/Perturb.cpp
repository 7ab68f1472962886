#include "qgemm/Harness/Perturb.h"

#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The hardware's tanh has 11 bits.
constexpr double kFastMathSlack = 0x1p-10;
/// The mean of fewer sums says little about the size of their terms.
constexpr int64_t kLeastNeighbours = 16;

/// The relative error that kernels may make in `op`, or 0 if it is exact.
double getSlack(Operation *op) {
  if (op->getNumResults() == 0 ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
    return 0;
  auto fast = dyn_cast<arith::ArithFastMathInterface>(op);
  bool isFast =
      fast && fast.getFastMathFlagsAttr() &&
      fast.getFastMathFlagsAttr().getValue() != arith::FastMathFlags::none;
  if (!isa_and_present<math::MathDialect>(op->getDialect()))
    return isFast && isa<arith::DivFOp>(op) ? kOtherSlack : 0;
  if (isa<math::AbsFOp, math::CeilOp, math::ClampFOp, math::CopySignOp,
          math::FloorOp, math::FmaOp, math::RoundEvenOp, math::RoundOp,
          math::TruncOp>(op))
    return 0;
  return isFast ? kFastMathSlack : kOtherSlack;
}

class Perturber {
public:
  Perturber(Operation *op, Value seed, int32_t salt)
      : b(op->getLoc(), op->getContext()), seed(seed), salt(salt) {
    b.setInsertionPointAfter(op);
  }

  Value moveSums(Value sums) {
    auto type = cast<RankedTensorType>(sums.getType());
    SmallVector<int64_t> block(type.getRank(), kWholeDimension);
    if (type.getShape().back() >= kLeastNeighbours)
      std::fill(block.begin(), block.end() - 1, 1);
    Value sizes = map(sums, [&](ValueRange x) { return getSize(x[0]); });
    Value ones = map(sums, [&](ValueRange) { return getF32(1); });
    auto total = [&](Value terms) {
      return buildBlockBroadcast(
          b, b.getLoc(), BlockReduceOp::create(b, Combiner::Add, terms, block),
          block, sums);
    };
    return map({sums, sizes, total(sizes), total(ones)}, [&](ValueRange x) {
      Value mean = arith::DivFOp::create(b, x[2], x[3]);
      return move(x[0], arith::AddFOp::create(b, x[1], mean), kMatmulSlack);
    });
  }

  Value moveTotals(BlockReduceOp op) {
    Value sizes = BlockReduceOp::create(
        b, Combiner::Add,
        map(op.getSource(), [&](ValueRange x) { return getSize(x[0]); }),
        op.getBlock());
    return map({op, sizes}, [&](ValueRange x) {
      // A whole number is most likely a count, which is exact.
      Value isCount = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0],
                                            math::FloorOp::create(b, x[0]));
      return arith::SelectOp::create(b, isCount, x[0],
                                     move(x[0], x[1], kOtherSlack));
    });
  }

  Value moveElements(Value value, double slack) {
    // A smaller move would be rounded away.
    unsigned precision =
        cast<FloatType>(getElementTypeOrSelf(value)).getFPMantissaWidth();
    slack = std::max(slack, std::ldexp(1.0, 1 - static_cast<int>(precision)));
    auto moveOne = [&](ValueRange x) {
      return move(x[0], getSize(x[0]), slack);
    };
    return isa<TensorType>(value.getType()) ? map(value, moveOne)
                                            : moveOne(value);
  }

private:
  Value map(ValueRange inputs, function_ref<Value(ValueRange)> body) {
    return buildElementwise(
               b, b.getLoc(), inputs,
               [&](ValueRange x) { return SmallVector<Value>{body(x)}; })
        .front();
  }

  Value getF32(float value) {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
  }
  Value getI32(uint32_t value) {
    return arith::ConstantIntOp::create(b, static_cast<int32_t>(value), 32);
  }
  Value convert(Value x, Type type) {
    return x.getType() == type ? x : ConvertOp::create(b, type, x);
  }

  /// The magnitude as an f32, or 0 if it is not finite.
  Value getSize(Value x) {
    Value size = math::AbsFOp::create(b, convert(x, b.getF32Type()));
    return arith::SelectOp::create(
        b,
        arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, size,
                              getF32(INFINITY)),
        size, getF32(0));
  }

  /// A hash of the value's bits and the seed gives the direction.
  Value move(Value x, Value size, double slack) {
    Value hash =
        arith::BitcastOp::create(b, b.getI32Type(), convert(x, b.getF32Type()));
    Value key = arith::ShRUIOp::create(b, seed, getI32(1));
    for (Value part : {getI32(salt), key, getI32(0)}) {
      hash = arith::MulIOp::create(b, arith::AddIOp::create(b, hash, part),
                                   getI32(0x9E3779B1));
      hash = arith::XOrIOp::create(b, hash,
                                   arith::ShRUIOp::create(b, hash, getI32(16)));
    }
    Value isUp = arith::TruncIOp::create(b, b.getI1Type(),
                                         arith::XOrIOp::create(b, hash, seed));
    Value step = arith::MulFOp::create(
        b, size,
        arith::SelectOp::create(b, isUp, getF32(float(slack)),
                                getF32(float(-slack))));
    return arith::AddFOp::create(b, x, convert(step, x.getType()));
  }

  ImplicitLocOpBuilder b;
  Value seed;
  int32_t salt;
};

} // namespace

LogicalResult qgemm::perturb(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  context->loadDialect<arith::ArithDialect, linalg::LinalgDialect,
                       math::MathDialect, tensor::TensorDialect>();
  if (failed(function.insertArgument(function.getNumArguments(),
                                     IntegerType::get(context, 32), {},
                                     function.getLoc())))
    return failure();
  SmallVector<OpResult> inexact;
  function.walk([&](Operation *op) {
    auto matmul = dyn_cast<MatmulOp>(op);
    auto reduce = dyn_cast<BlockReduceOp>(op);
    if (matmul   ? isa<FloatType>(getElementTypeOrSelf(matmul.getLhs()))
        : reduce ? reduce.getCombiner() == Combiner::Add
                 : getSlack(op) > 0)
      llvm::append_range(inexact, op->getResults());
  });
  for (auto [salt, value] : llvm::enumerate(inexact)) {
    Operation *op = value.getOwner();
    auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
    Perturber perturber(op, function.getArguments().back(), int32_t(salt));
    auto reduce = dyn_cast<BlockReduceOp>(op);
    Value moved = isa<MatmulOp>(op) ? perturber.moveSums(value)
                  : reduce ? perturber.moveTotals(reduce)
                           : perturber.moveElements(value, getSlack(op));
    for (OpOperand *use : uses)
      use->set(moved);
  }
  return success();
}
