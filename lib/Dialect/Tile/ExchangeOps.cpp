#include "qgemm/Dialect/ExchangeOps.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/ExchangeOps.cpp.inc"

LogicalResult ExchangeOp::verify() {
  auto type = cast<ShapedType>(getResult().getType());
  int64_t width = type.getDimSize(1), all = width * getSources().size();
  if (int64_t(getColumns().size()) != width ||
      llvm::any_of(getColumns(),
                   [&](int64_t column) { return column < 0 || column >= all; }))
    return emitOpError() << "expected " << width << " columns below " << all
                         << ", but got " << getColumnsAttr();
  if (!type.getElementType().isIntOrFloat() ||
      type.getElementTypeBitWidth() > 32)
    return emitOpError() << "expected elements of at most 32 bits, but got "
                         << type;
  return success();
}

LogicalResult LookupOp::verify() {
  Type stored = getTable().getType().getElementType();
  if (stored != getType().getElementType() || getStorageBytes(stored) > 4)
    return emitOpError() << "expected a table of the result's elements, of at "
                            "most 32 bits, but got "
                         << stored;
  return success();
}

LogicalResult ArriveOp::verify() {
  BufferType type = getCounters().getType();
  if (type.getElementType().isInteger(64) && type.getAlignment() >= 8)
    return success();
  return emitOpError() << "expected aligned counters of i64, but got " << type;
}

LogicalResult PrefetchRowsOp::verify() {
  constexpr int64_t kMostRows = 1024, kMostColumns = 16;
  if (getShape()[0] > kMostRows || getShape()[1] > kMostColumns ||
      *llvm::max_element(getStep()) > INT32_MAX)
    return emitOpError() << "expected a shape of up to " << kMostRows << "x"
                         << kMostColumns << ", and steps that fit 32 bits";
  return verifyWindow(*this, getSymbols(), getMap(), getLimits());
}
