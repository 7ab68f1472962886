#include "qgemm/Dialect/Blocks.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinTypeInterfaces.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

SmallVector<int64_t> qgemm::countBlocks(ArrayRef<int64_t> shape,
                                        ArrayRef<int64_t> block) {
  SmallVector<int64_t> counts;
  for (auto [extent, size] : llvm::zip_equal(shape, block)) {
    if (size == kWholeDimension)
      counts.push_back(1);
    else if (ShapedType::isDynamic(extent))
      counts.push_back(extent);
    else
      counts.push_back(llvm::divideCeilSigned(extent, size));
  }
  return counts;
}

LogicalResult qgemm::verifyBlock(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> block, size_t rank) {
  if (block.size() != rank)
    return emitError() << "expected " << rank
                       << " block extents, one per dimension, but got "
                       << block.size();
  for (int64_t extent : block)
    if (extent < 0 || extent > kMaxExtent)
      return emitError() << "expected block extents from 1 to " << kMaxExtent
                         << " or 'all', but got " << extent;
  return success();
}

LogicalResult qgemm::verifyTensorsOrVectors(Operation *op) {
  Type first = op->getOperand(0).getType();
  bool hasVectors = isa<VectorType>(first);
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (auto type : llvm::make_filter_range(types, llvm::IsaPred<ShapedType>)) {
    if (isa<VectorType>(type) != hasVectors)
      return op->emitOpError() << "expected only tensors or only vectors, but "
                                  "got "
                               << first << " and " << type;
    uint64_t count = 1;
    for (uint64_t extent : cast<ShapedType>(type).getShape())
      count = llvm::SaturatingMultiply(count, extent);
    if (hasVectors && count > kMaxVectorElements)
      return op->emitOpError() << "expected at most " << kMaxVectorElements
                               << " elements in a vector, but got " << type;
  }
  if (hasVectors && cast<VectorType>(first).getRank() == 0)
    return op->emitOpError()
           << "expected a vector of rank 1 or more, but got " << first;
  if (hasVectors && !op->getParentOfType<gpu::GPUModuleOp>())
    return op->emitOpError()
           << "expected a tensor outside of a gpu.module, but got " << first;
  return success();
}

ParseResult qgemm::parseBlockShape(AsmParser &parser,
                                   SmallVectorImpl<int64_t> &block) {
  auto parseExtent = [&]() -> ParseResult {
    int64_t &extent = block.emplace_back(kWholeDimension);
    if (succeeded(parser.parseOptionalKeyword("all")))
      return success();
    SMLoc loc = parser.getCurrentLocation();
    if (parser.parseInteger(extent))
      return failure();
    if (extent < 1 || extent > kMaxExtent)
      return parser.emitError(loc)
             << "expected a block extent from 1 to " << kMaxExtent
             << " or 'all', but got " << extent;
    return success();
  };
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        parseExtent);
}

void qgemm::printBlockShape(AsmPrinter &printer, ArrayRef<int64_t> block) {
  printer << '[';
  llvm::interleaveComma(block, printer, [&](int64_t extent) {
    if (extent == kWholeDimension)
      printer << "all";
    else
      printer << extent;
  });
  printer << ']';
}

std::string qgemm::formatShape(ArrayRef<int64_t> shape) {
  if (shape.empty())
    return "[]";
  return llvm::join(llvm::map_range(shape,
                                    [](int64_t extent) -> std::string {
                                      if (ShapedType::isDynamic(extent))
                                        return "?";
                                      return std::to_string(extent);
                                    }),
                    "x");
}
