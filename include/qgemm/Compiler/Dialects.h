// The dialects that the tools read.
#ifndef QGEMM_COMPILER_DIALECTS_H
#define QGEMM_COMPILER_DIALECTS_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::qgemm {

/// `registerDialects`, and the upstream ones that front ends' files also hold,
/// which only pass through. A compiler that embeds qgemm registers its own.
void registerReadDialects(DialectRegistry &registry);

} // namespace mlir::qgemm

#endif // QGEMM_COMPILER_DIALECTS_H
