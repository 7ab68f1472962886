#ifndef QGEMM_UTILS_PASSBASE_TD
#define QGEMM_UTILS_PASSBASE_TD

include "mlir/Pass/PassBase.td"

// A pass on the whole module that touches only tensor functions, or the kernels
// and plans made from them.
class QGemm_Pass<string name, list<string> dialects = []>
    : Pass<"qgemm-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = dialects # [
    "::mlir::affine::AffineDialect", "::mlir::gpu::GPUDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::qgemm::QGemmDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect"];
}

class QGemm_ChipPass<string name, list<string> dialects = []> : QGemm_Pass<name, dialects> {
  let options = [
    Option<"chip", "chip", "std::string", "::mlir::qgemm::kDefaultChip.str()",
           "GPU to compile for">];
}

#endif // QGEMM_UTILS_PASSBASE_TD
