#include "qgemm/Dialect/Constants.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

DenseIntOrFPElementsAttr qgemm::getDenseNumbers(Attribute value) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return dyn_cast<DenseIntOrFPElementsAttr>(value);
  ShapedType type = resource.getType();
  Type element = type.getElementType();
  size_t bits = element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 0;
  if (bits == 0 || bits % 8 != 0 || !type.hasStaticShape())
    return {};
  uint64_t bytes = bits / 8;
  for (int64_t extent : type.getShape())
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, extent);
  ArrayRef<char> data = resource.getData();
  if (data.size() != bytes)
    return {};
  return cast<DenseIntOrFPElementsAttr>(
      DenseElementsAttr::getFromRawBuffer(type, data));
}
