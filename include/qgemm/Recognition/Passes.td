#ifndef QGEMM_RECOGNITION_PASSES_TD
#define QGEMM_RECOGNITION_PASSES_TD

include "mlir/Pass/PassBase.td"

class QGemm_RaisingPass<string name> : Pass<"qgemm-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::qgemm::QGemmDialect",
    "::mlir::tensor::TensorDialect"];
}

def ClaimFunctionsPass : QGemm_RaisingPass<"claim-functions"> {
  let summary = "Decide which functions qgemm compiles";
  let description = [{
    Hides the other functions from qgemm's passes, until
    `qgemm-release-functions`. If one of them calls a function that is compiled,
    a declaration stays under that name, and its `qgemm.plan` attribute names the
    plan.
  }];
  let options = [
    Option<"claim", "claim", "::mlir::qgemm::Claim", "::mlir::qgemm::Claim::Supported",
           "Which functions to compile", "::mlir::qgemm::getClaimValues()">,
    Option<"recognize", "recognize", "bool", "true",
           "Count the ops that `qgemm-recognize` would raise as qgemm's">];
}

def ReleaseFunctionsPass : Pass<"qgemm-release-functions", "::mlir::ModuleOp"> {
  let summary = "Remove the marks of `qgemm-claim-functions`";
}

def RaiseMemRefsPass : QGemm_RaisingPass<"raise-memrefs"> {
  let summary = "Turn public functions on memrefs into functions on tensors";
  let description = [{
    Each memref argument becomes a tensor, and the last contents of those that
    are written become further results. `bufferization.alloc_tensor` becomes a
    plain tensor. A public function that qgemm then could not compile is an
    error, unless it launches kernels or has `qgemm.skip`.
  }];
}

def RaiseReshapesPass : QGemm_RaisingPass<"raise-reshapes"> {
  let summary = "Turn `tensor.reshape` into `collapse_shape` and `expand_shape`";
  let description = [{
    In a function with such an op, sizes that are computed in i64 from
    `tensor.dim` become indices, and tests for negative extents are dropped.
  }];
}

def AdaptSignaturesPass : QGemm_RaisingPass<"adapt-signatures"> {
  let summary = "Pass elements of 2 or 4 bits as bytes, and indices as i64";
  let description = [{
    The bytes are those of `qgemm.pack`. Where an `index` argument sizes the
    result of a linalg op, the op's inputs give that size instead.
  }];
}

def ExpandQuantCastsPass : QGemm_RaisingPass<"expand-quant-casts"> {
  let summary = "Rewrite the `quant` dialect to arithmetic on integers";
  let description = [{
    Replaces `quant.dcast` and `quant.qcast` by their formulas, in the expressed
    type, and each quantized type by its signless storage type, also in
    signatures. `quant.qcast` rounds to nearest even and saturates.
  }];
}

def RecognizePass : QGemm_RaisingPass<"recognize"> {
  let summary = "Raise standard IR to `qgemm.matmul`, `dequantize` and `quantize`";
  let description = [{
    Does what `qgemm-expand-quant-casts` does, and then raises contractions,
    dequantization and quantization, however they are divided among `linalg` ops
    and `arith` ops on tensors. What comes close, but would give other results,
    stays and gets a remark. So that a function stays as it is, give it the
    attribute `qgemm.as_written`.
  }];
}

#endif // QGEMM_RECOGNITION_PASSES_TD
