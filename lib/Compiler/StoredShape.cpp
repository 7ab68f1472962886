// Tells callers the shapes in which the dialect stores codes and scales.
#include "qgemm-c/Compiler.h"
#include "qgemm/Dialect/Blocks.h"
#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Runtime/Error.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Diagnostics.h"

#include <mutex>

using namespace mlir;
using namespace mlir::qgemm;

static LogicalResult computeStoredShape(SmallVector<int64_t> &shape,
                                        const int64_t *block, const char *order,
                                        int64_t perWord, MLIRContext *context) {
  auto refuse = [&] { return emitError(UnknownLoc::get(context)); };
  if (block) {
    ArrayRef<int64_t> extents(block, shape.size());
    if (failed(verifyBlock(refuse, extents, shape.size())))
      return failure();
    shape = countBlocks(shape, extents);
  }
  if (order) {
    auto attribute = dyn_cast_if_present<OrderAttr>(
        parseAttribute(("#qgemm.order<" + Twine(order) + ">").str(), context));
    if (!attribute)
      return failure();
    if (shape.size() != 2)
      return refuse() << "expected a matrix for an order, but got rank "
                      << shape.size();
    if (*llvm::max_element(shape) > kMaxExtent)
      return refuse() << "expected at most " << kMaxExtent
                      << " rows and columns, but got " << formatShape(shape);
    shape = attribute.getStoredShape(shape);
  }
  if (perWord < 1)
    return refuse() << "expected 1 or more elements in a word, but got "
                    << perWord;
  if (!shape.empty() && ShapedType::isStatic(shape.back()))
    shape.back() = llvm::divideCeilSigned(shape.back(), perWord);
  return success();
}

QGemmError *qgemmGetStoredShape(size_t rank, const int64_t *shape,
                                const int64_t *block, const char *order,
                                int64_t perWord, int64_t *stored) {
  static std::mutex mutex;
  // Never destroyed, because a thread may call while the process exits.
  static auto *context = new MLIRContext(MLIRContext::Threading::DISABLED);
  std::lock_guard lock(mutex);
  context->loadDialect<QGemmDialect>();
  std::string message;
  ScopedDiagnosticHandler handler(
      context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });

  SmallVector<int64_t> extents(shape, shape + rank);
  for (int64_t &extent : extents)
    extent = extent < 0 ? ShapedType::kDynamic : extent;
  if (failed(computeStoredShape(extents, block, order, perWord, context)))
    return new QGemmError{message};
  for (int64_t extent : extents)
    *stored++ = ShapedType::isDynamic(extent) ? -1 : extent;
  return nullptr;
}
