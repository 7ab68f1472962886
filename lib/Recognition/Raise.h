// The rewrites that make up recognition.
#ifndef QGEMM_LIB_RECOGNITION_RAISE_H
#define QGEMM_LIB_RECOGNITION_RAISE_H

#include "Grid.h"

#include "qgemm/Recognition/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qgemm::recognition {

/// Reports why something was not raised to the op `target`.
struct NearMiss {
  const NearMissHandler &handler;
  StringRef target;

  /// Returns null, as a rewrite does that builds nothing.
  template <typename... Parts>
  Value operator()(Operation *at, const Parts &...parts) const {
    std::string message;
    llvm::raw_string_ostream stream(message);
    ((stream << "not raised to " << target << ": ") << ... << parts);
    if (handler)
      handler(at->getLoc(), message);
    return nullptr;
  }
};

// Each builds a replacement for a result, or builds nothing and returns null.
Value raiseContraction(ImplicitLocOpBuilder &builder, OpResult result,
                       const NearMissHandler &handler);
Value raiseDequantize(ImplicitLocOpBuilder &builder, const Domain &domain,
                      const Element &result, const NearMissHandler &handler);
Value raiseQuantize(ImplicitLocOpBuilder &builder, const Domain &domain,
                    const Element &result, const NearMissHandler &handler);

/// Whether `element` scales codes, even if it rounds as no format does.
bool decodesCodes(const Domain &domain, const Element &element);

/// Moves transposes and reshapes from between a `qgemm.dequantize` and a
/// `qgemm.matmul` to the codes and scales.
void populateSinkViewsPatterns(RewritePatternSet &patterns);

/// Whether `qgemm-recognize` would raise anything. If not, it gives the
/// remarks.
bool canRecognize(func::FuncOp function);

/// What `qgemm-expand-quant-casts` does.
void expandQuantCasts(ModuleOp module);

} // namespace mlir::qgemm::recognition

#endif // QGEMM_LIB_RECOGNITION_RAISE_H
