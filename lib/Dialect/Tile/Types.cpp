#include "qgemm/Dialect/Types.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_TYPEDEF_CLASSES
#include "qgemm/Dialect/Types.cpp.inc"

void QGemmDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "qgemm/Dialect/Types.cpp.inc"
      >();
}

int64_t qgemm::getStorageBytes(Type element) {
  unsigned bits = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  return llvm::bit_ceil(std::max(bits, 8U)) / 8;
}

Type qgemm::getStorageType(Type element) {
  unsigned bits = 8 * getStorageBytes(element);
  if (!element.isIndex() && element.getIntOrFloatBitWidth() == bits)
    return element;
  return IntegerType::get(element.getContext(), bits);
}

bool qgemm::isNarrowFloat(Type element) {
  return isa<Float4E2M1FNType, Float6E2M3FNType, Float6E3M2FNType>(element);
}

static LogicalResult verifyStored(function_ref<InFlightDiagnostic()> emitError,
                                  Type element) {
  if (element.isIntOrFloat() && getStorageBytes(element) <= 8 &&
      getStorageType(element) == element)
    return success();
  return emitError() << "expected elements of 1, 2, 4 or 8 bytes, but got "
                     << element;
}

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Type elementType, int64_t alignment) {
  if (failed(verifyStored(emitError, elementType)))
    return failure();
  if (alignment < getStorageBytes(elementType) ||
      !llvm::isPowerOf2_64(alignment))
    return emitError() << "expected an alignment that is a power of two and at "
                          "least one element, but got "
                       << alignment;
  return success();
}

Type SharedType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  int64_t run = kPlainRun;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element))
    return {};
  bool dense = false, transposed = false, paired = false;
  auto take = [&](StringRef keyword, bool &flag) {
    return flag = succeeded(parser.parseOptionalKeyword(keyword));
  };
  while (!dense && !transposed && !paired &&
         succeeded(parser.parseOptionalComma())) {
    if (!take("dense", dense) && !take("transposed", transposed) &&
        !take("paired", paired) &&
        (parser.parseKeyword("run") || parser.parseEqual() ||
         parser.parseInteger(run)))
      return {};
  }
  if (parser.parseGreater())
    return {};
  if (shape.size() != 2) {
    parser.emitError(loc) << "expected rank 2, but got " << shape.size();
    return {};
  }
  return parser.getChecked<SharedType>(loc, parser.getContext(), shape[0],
                                       shape[1], element, run, dense,
                                       transposed, paired);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << '<' << getRows() << 'x' << getColumns() << 'x' << getElementType();
  if (getRun() != kPlainRun)
    printer << ", run = " << getRun();
  if (getTransposed())
    printer << ", transposed";
  if (getPaired())
    printer << ", paired";
  printer << (getDense() ? ", dense>" : ">");
}

int64_t SharedType::getPackedBits() const {
  Type element = getElementType();
  return isNarrowFloat(element) ? element.getIntOrFloatBitWidth() : 0;
}

int64_t SharedType::getRowBytes() const {
  return getColumns() * getStorageBytes(getElementType());
}

int64_t SharedType::countCopiedBytes(int64_t bytes) const {
  return getPackedBits() ? bytes * getPackedBits() / 8 : bytes;
}

int64_t SharedType::locate(int64_t row, int64_t byte) const {
  int64_t width = getPanelBytes();
  int64_t plain = (byte / width * getRows() + row) * width + byte % width;
  return plain ^ (plain / kMaxPanelBytes * kVectorBytes % width);
}

bool SharedType::canBeDense(int64_t elements, Type element) {
  return getStorageBytes(element) >= 4 && elements > 0 &&
         elements <= kMaxDenseElements && llvm::isPowerOf2_64(elements);
}

bool SharedType::canHaveRows(int64_t columns, Type element) {
  int64_t bytes = getStorageBytes(element);
  return columns >= kVectorBytes / bytes && columns <= kMaxRowBytes / bytes &&
         (llvm::isPowerOf2_64(columns) ||
          columns * bytes % kMaxPanelBytes == 0);
}

LogicalResult TmemType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t columns, Type elementType) {
  if (columns >= 1 && columns <= kColumns &&
      (elementType.isF32() || elementType.isSignlessInteger(32)))
    return success();
  return emitError() << "expected 1 to " << kColumns
                     << " columns of f32 or i32, but got " << columns << " of "
                     << elementType;
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t rows, int64_t columns,
                                 Type elementType, int64_t run, bool dense,
                                 bool transposed, bool paired) {
  bool isPadded = isNarrowFloat(elementType);
  if (!isPadded && failed(verifyStored(emitError, elementType)))
    return failure();
  if (isPadded && (dense || transposed || columns % kPaddedCodes != 0))
    return emitError() << "expected swizzled rows of a multiple of "
                       << kPaddedCodes << " codes of " << elementType
                       << " along K, but got " << columns;
  if (transposed &&
      (dense || run != kPlainRun ||
       columns % (kMaxPanelBytes / getStorageBytes(elementType)) != 0))
    return emitError() << "expected a transposed tile of whole panels in plain "
                          "order, but got "
                       << columns << " columns of " << elementType
                       << " and a run of " << run;
  if (dense) {
    if (rows < 1 || columns < 1 ||
        !canBeDense(llvm::SaturatingMultiply<uint64_t>(rows, columns),
                    elementType))
      return emitError() << "expected up to " << kMaxDenseElements
                         << " elements of 4 or 8 bytes, and extents that are "
                            "powers of two, but got "
                         << rows << "x" << columns << "x" << elementType;
    if (run != 1 && run != kPlainRun)
      return emitError() << "expected a dense tile's run to be 1, but got "
                         << run;
    return success();
  }
  if (!canHaveRows(columns, elementType))
    return emitError() << "expected rows of 16, 32 or 64 bytes, or of a "
                          "multiple of 128 up to "
                       << kMaxRowBytes << ", but got " << columns
                       << " elements of " << elementType;
  if (run < 1 || run > 64 || !llvm::isPowerOf2_64(run))
    return emitError() << "expected a run that is a power of two from 1 to 64, "
                          "but got "
                       << run;
  bool isShort = llvm::is_contained({1, 2, 4}, rows) && run == kPlainRun &&
                 !isPadded && !transposed &&
                 columns * getStorageBytes(elementType) >= kMaxPanelBytes;
  if (!isShort && !canHaveHeight(rows, run))
    return emitError() << "expected at most 256 rows, a multiple of "
                       << getPeriod(run) << ", but got " << rows;
  return success();
}
