#include "qgemm/Dialect/QuantOps.h"

#include "QuantRecipes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/QuantOps.cpp.inc"

void QGemmDialect::registerQuantOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/QuantOps.cpp.inc"
      >();
}

Type qgemm::getGlobalScaleType(Type values) {
  Type scale = Float32Type::get(values.getContext());
  return isa<VectorType>(values) ? scale : RankedTensorType::get({}, scale);
}

/// Checks that an operand is given if, and only if, the format has its type.
static LogicalResult verifyPresence(Operation *op, StringRef operand,
                                    bool isGiven, Type formatType) {
  if (formatType && !isGiven)
    return op->emitOpError()
           << "expected a '" << operand
           << "' operand, because the format has that field, but got none";
  if (!formatType && isGiven)
    return op->emitOpError()
           << "expected no '" << operand
           << "' operand, because the format lacks that field, but got one";
  return success();
}

static LogicalResult verifyElementType(Operation *op, StringRef what,
                                       Value tensor, Type expected) {
  Type found = getElementTypeOrSelf(tensor);
  if (found == expected)
    return success();
  InFlightDiagnostic error = op->emitOpError()
                             << "expected " << what << " of the format's type "
                             << expected << ", but got " << found;
  if (found.isInteger() &&
      found.getIntOrFloatBitWidth() >= expected.getIntOrFloatBitWidth())
    error.attachNote() << "qgemm.unpack takes elements out of bytes and words";
  return error;
}

/// Checks the scales, zero points or offsets, if any, of a tensor of `shape`.
static LogicalResult verifyPerBlock(Operation *op, StringRef what, Value tensor,
                                    Type elementType, FormatAttr format,
                                    ArrayRef<int64_t> shape) {
  if (!tensor)
    return success();
  if (failed(verifyElementType(op, what, tensor, elementType)))
    return failure();
  ArrayRef<int64_t> found = cast<ShapedType>(tensor.getType()).getShape();
  SmallVector<int64_t> expected = countBlocks(shape, format.getBlock());
  if ((found.empty() && format.isPerTensor()) ||
      succeeded(verifyCompatibleShape(expected, found)))
    return success();
  InFlightDiagnostic error = op->emitOpError()
                             << "expected " << what << " of shape "
                             << formatShape(expected) << ", one per block of "
                             << formatShape(shape) << " elements, but got "
                             << formatShape(found);
  error.attachNote() << "the format is " << format;
  return error;
}

/// Checks the operands that decode a tensor of `shape`.
static LogicalResult verifyParameters(Operation *op, FormatAttr format,
                                      ArrayRef<int64_t> shape, Value scales,
                                      Value zeroPoints, bool hasGlobal) {
  return failure(
      failed(verifyBlock([&] { return op->emitOpError(); }, format.getBlock(),
                         shape.size())) ||
      failed(verifyPresence(op, "zero", !!zeroPoints, format.getZeroType())) ||
      failed(verifyPresence(op, "global", hasGlobal, format.getGlobalType())) ||
      failed(verifyPerBlock(op, "scales", scales, format.getScaleType(), format,
                            shape)) ||
      failed(verifyPerBlock(op, "zero points", zeroPoints, format.getZeroType(),
                            format, shape)));
}

LogicalResult QuantizeOp::inferReturnTypes(MLIRContext *,
                                           std::optional<Location> loc,
                                           Adaptor adaptor,
                                           SmallVectorImpl<Type> &types) {
  // The parser calls this before anything is verified.
  FormatAttr format = adaptor.getFormat();
  auto source = dyn_cast<ShapedType>(adaptor.getSource().getType());
  if (!isa_and_present<RankedTensorType, FixedVectorType>(source))
    return emitOptionalError(
        loc, "expected a ranked tensor or a vector to quantize, but got ",
        adaptor.getSource().getType());
  if (source.getShape().size() != format.getBlock().size())
    return emitOptionalError(loc, "expected ", source.getRank(),
                             " block extents, one per dimension, but got ",
                             format.getBlock().size());

  types.push_back(source.clone(format.getCodeType()));
  if (adaptor.getScales())
    return success();
  SmallVector<int64_t> blocks =
      countBlocks(source.getShape(), format.getBlock());
  types.push_back(source.clone(blocks, format.getScaleType()));
  if (format.getZeroType())
    types.push_back(source.clone(blocks, format.getZeroType()));
  if (format.getGlobalType() && !adaptor.getGlobal() &&
      !adaptor.getInverseGlobal())
    types.push_back(getGlobalScaleType(source));
  return success();
}

FailureOr<Recipe> QuantizeOp::resolveRecipe() {
  return qgemm::resolveRecipe([&] { return emitOpError(); }, getRecipeAttr(),
                              getFormat(), getElementTypeOrSelf(getSource()));
}

LogicalResult QuantizeOp::verify() {
  if (failed(verifyTensorsOrVectors(*this)))
    return failure();
  if (getFormat().getOffsetType()) {
    InFlightDiagnostic error = emitOpError()
                               << "expected a format without 'offset', but got "
                               << getFormat();
    error.attachNote() << "recipes choose no offsets; zero points of a float "
                          "type shift a block as freely";
    return error;
  }
  if (getGlobal() && getInverseGlobal())
    return emitOpError("expected 'global' or 'inverse_global', but got both");
  bool hasGlobal = getGlobal() || getInverseGlobal();
  if (getScales()) {
    if (failed(verifyParameters(*this, getFormat(),
                                getSource().getType().getShape(), getScales(),
                                getZeroPoints(), hasGlobal)))
      return failure();
  } else if (getZeroPoints()) {
    return emitOpError("expected 'scales' next to 'zero', but got none");
  } else if (hasGlobal && failed(verifyPresence(*this, "global", hasGlobal,
                                                getFormat().getGlobalType()))) {
    return failure();
  }
  return resolveRecipe();
}

LogicalResult DequantizeOp::verify() {
  ArrayRef<int64_t> shape = getCodes().getType().getShape();
  if (failed(verifyTensorsOrVectors(*this)) ||
      failed(verifyElementType(*this, "codes", getCodes(),
                               getFormat().getCodeType())))
    return failure();
  if (shape != getType().getShape())
    return emitOpError() << "expected a result of the codes' shape "
                         << formatShape(shape) << ", but got "
                         << formatShape(getType().getShape());
  Type offsetType = getFormat().getOffsetType();
  return failure(
      failed(verifyParameters(*this, getFormat(), shape, getScales(),
                              getZeroPoints(), !!getGlobal())) ||
      failed(verifyPresence(*this, "offset", !!getOffsets(), offsetType)) ||
      failed(verifyPerBlock(*this, "offsets", getOffsets(), offsetType,
                            getFormat(), shape)));
}
