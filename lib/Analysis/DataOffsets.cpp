#include "qgemm/Analysis/DataOffsets.h"

#include "qgemm/Dialect/Blocks.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

/// Limits the recursion.
static constexpr int kMaxDepth = 16;

std::optional<Scalar> qgemm::findScalar(Value value) {
  Type type = value.getType();
  if (!type.isSignlessInteger() || getStorageType(type) != type)
    return std::nullopt;
  if (auto argument = dyn_cast<BlockArgument>(value))
    return Scalar{argument, 0};
  auto extract = value.getDefiningOp<tensor::ExtractOp>();
  if (!extract || !isa<BlockArgument>(extract.getTensor()) ||
      !extract.getTensor().getType().hasStaticShape())
    return std::nullopt;
  int64_t position = 0;
  for (auto [index, extent] : llvm::zip(
           extract.getIndices(), extract.getTensor().getType().getShape())) {
    int64_t at = getConstantIntValue(index).value_or(-1);
    if (at < 0 || at >= extent)
      return std::nullopt;
    position = position * extent + at;
  }
  return Scalar{cast<BlockArgument>(extract.getTensor()), position};
}

static bool collect(Value value, const Shapes &shapes, SetVector<Value> &found,
                    int depth) {
  if (found.contains(value))
    return true;
  if (!findScalar(value) && !shapes.getIndexValue(value)) {
    Operation *op = value.getDefiningOp();
    if (depth == kMaxDepth || !op ||
        !isa<arith::ArithDialect>(op->getDialect()) ||
        !value.getType().isIntOrIndex() || op->getNumResults() != 1 ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return collect(operand, shapes, found, depth + 1);
        }))
      return false;
  }
  found.insert(value);
  return true;
}

std::optional<SetVector<Value>> qgemm::findOffsetOps(Value offset,
                                                     const Shapes &shapes) {
  SetVector<Value> found;
  if (!collect(offset, shapes, found, 0))
    return std::nullopt;
  return found;
}

static int64_t findUnit(Value value, int depth) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant > -kMaxExtent && *constant < kMaxExtent
               ? std::abs(*constant)
               : 1;
  Operation *op = depth < kMaxDepth ? value.getDefiningOp() : nullptr;
  auto of = [&](unsigned operand) {
    return findUnit(op->getOperand(operand), depth + 1);
  };
  if (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
                      arith::ExtUIOp>(op))
    return of(0);
  if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MinSIOp,
                      arith::MaxSIOp>(op))
    return std::gcd(of(0), of(1));
  int64_t product = isa_and_present<arith::MulIOp>(op) ? of(0) * of(1) : 1;
  return product < kMaxExtent ? product : 1;
}

int64_t qgemm::findOffsetUnit(Value offset) {
  return std::max<int64_t>(findUnit(offset, 0), 1);
}
