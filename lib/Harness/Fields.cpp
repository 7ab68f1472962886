#include "Fields.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

Fields::Fields(Type type, bool isPacked)
    : real(dyn_cast<FloatType>(type)),
      width(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()),
      isPacked(isPacked),
      isUnsigned(type.isUnsignedInteger() || type.isInteger(1)) {
  constexpr unsigned kMaxTableWidth = 16;
  for (uint64_t bits = 0; real && width <= kMaxTableWidth && !(bits >> width);
       ++bits) {
    APFloat number(real.getFloatSemantics(), APInt(width, bits));
    table.push_back(number.isNaN() ? NAN : number.convertToDouble());
  }
}

Fields Fields::of(Value result) {
  bool isPacked = false;
  while (Operation *op = result.getDefiningOp()) {
    isPacked |= isa<PackOp>(op);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured)
      result = structured.getBlock()->back().getOperand(
          cast<OpResult>(result).getResultNumber());
    else if (isa<PackOp, ScatterOp, TakeOp, arith::BitcastOp, tensor::CastOp,
                 tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                 tensor::ExtractSliceOp>(op))
      result = op->getOperand(0);
    else
      break;
    // A body may only copy its input.
    auto argument = dyn_cast<BlockArgument>(result);
    if (auto owner = dyn_cast_if_present<linalg::LinalgOp>(
            argument ? argument.getOwner()->getParentOp() : nullptr))
      result = owner.getMatchingOpOperand(argument)->get();
  }
  return Fields(getElementTypeOrSelf(result), isPacked);
}

uint64_t Fields::read(const Array &array, size_t index) const {
  size_t perElement = countPerElement(array);
  uint64_t bits = perElement == 1 ? array.getBits(index)
                                  : array.getBits(index / perElement) >>
                                        index % perElement * width;
  return bits & llvm::maskTrailingOnes<uint64_t>(width);
}

double Fields::decode(uint64_t bits) const {
  if (!real)
    return isUnsigned ? double(bits) : double(llvm::SignExtend64(bits, width));
  if (!table.empty())
    return table[bits];
  return width == 32 ? llvm::bit_cast<float>(uint32_t(bits))
                     : llvm::bit_cast<double>(bits);
}

bool Fields::isBetween(uint64_t bits, uint64_t from, uint64_t to) const {
  if (!real) {
    // Short distances are the same whether the integers are signed or not.
    int64_t own = llvm::SignExtend64(bits - from, width);
    int64_t most = llvm::SignExtend64(to - from, width);
    return std::min<int64_t>(most, 0) <= own &&
           own <= std::max<int64_t>(most, 0);
  }
  double x = decode(bits), a = decode(from), b = decode(to);
  if (std::isnan(x))
    return std::isnan(a) || std::isnan(b);
  return x == a || x == b || (a < x && x < b) || (b < x && x < a);
}
