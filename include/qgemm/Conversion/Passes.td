#ifndef QGEMM_CONVERSION_PASSES_TD
#define QGEMM_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def QGemm_ChipOption : Option<"chip", "chip", "std::string",
                              "kDefaultChip.str()", "GPU to compile for">;

def AttachTargetPass : Pass<"qgemm-attach-target", "ModuleOp"> {
  let summary = "Gives every GPU module its `#nvvm.target`";
  let description = [{
    Replaces the targets of each `gpu.module`. Fails on an unknown chip, and on
    any op, intrinsic or inline instruction that the chip lacks.
  }];
  let options = [QGemm_ChipOption];
  let dependentDialects = ["NVVM::NVVMDialect"];
}

def ExpandNarrowFloatsPass : Pass<"qgemm-expand-narrow-floats"> {
  let summary = "Rewrites `arith` and `math` on FP8 and FP4 to `qgemm.convert`";
  let description = [{
    A cast to or from a float of under 16 bits becomes `qgemm.convert`. Other
    ops widen their operands to f32 and round their results once. Constants,
    selects and bitcasts only move bits, and stay.

    Run it before anything that folds: the folders of `arith.truncf` and
    `arith.extf` get infinities, NaN and negative scales wrong.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect",
                           "QGemmDialect"];
}

def LowerConversionsPass : Pass<"qgemm-lower-conversions"> {
  let summary = "Lowers number conversions to exact instruction sequences";
  let description = [{
    Lowers `qgemm.convert` and the float casts of `arith`, on scalars and
    vectors, after doing what `qgemm-expand-narrow-floats` does. It uses the
    chip's conversions where there are any. A rounding op in front of a cast to
    an integer joins that cast.

    Vectors of narrow elements are read and built as 32-bit words, with one
    bitcast at either end.
  }];
  let options = [QGemm_ChipOption];
  let dependentDialects = ["arith::ArithDialect", "LLVM::LLVMDialect",
                           "math::MathDialect", "QGemmDialect",
                           "vector::VectorDialect"];
}

def LowerMathPass : Pass<"qgemm-lower-math"> {
  let summary = "Expands math functions, so that no library is needed";
  let description = [{
    Rewrites the `math` ops that are not single instructions, and `arith.remf`,
    on scalars and vectors. Narrower floats are computed in f32. With the `afn`
    flag, approximate instructions are used where there are any; a division
    with `arcp` and `afn` multiplies by an approximate reciprocal.
  }];
  let options = [QGemm_ChipOption];
  let dependentDialects = ["arith::ArithDialect", "LLVM::LLVMDialect",
                           "math::MathDialect", "QGemmDialect",
                           "vector::VectorDialect"];
}

def LowerWarpMmaPass : Pass<"qgemm-lower-warp-mma", "gpu::GPUModuleOp"> {
  let summary = "Lowers a hand-written `qgemm.mma` and the matrices around it";
  let description = [{
    A `qgemm.mma` without an atom multiplies vectors that a warp holds together.
    This pass replaces them, and the vectors that are connected to them, by one
    thread's shares, and the op by the chip's instructions. Other vectors stay
    as they are. `docs/guide/mma.md` lists the ops that may be connected.
  }];
  let options = [QGemm_ChipOption];
  let dependentDialects = ["arith::ArithDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect", "NVVM::NVVMDialect",
                           "QGemmDialect", "scf::SCFDialect",
                           "vector::VectorDialect"];
}

def LowerBlocksPass : Pass<"qgemm-lower-blocks", "gpu::GPUModuleOp"> {
  let summary = "Lowers the ops on the blocks and words of one thread's vectors";
  let description = [{
    Rewrites `qgemm.block_reduce`, `block_broadcast`, `pack` and `unpack` on
    vectors to shuffles, bitcasts and arithmetic. Run `qgemm-lower-warp-mma`
    first, which lowers those on a warp's matrices.
  }];
  let dependentDialects = ["arith::ArithDialect", "vector::VectorDialect"];
}

def ThreadsToLLVMPass : Pass<"qgemm-threads-to-llvm", "gpu::GPUModuleOp"> {
  let summary = "Converts a GPU module to the LLVM and NVVM dialects";
  let description = [{
    Applies upstream's patterns for `affine`, `arith`, `cf`, `func`, `gpu`,
    `index`, `math`, `memref`, `scf`, `ub` and `vector`, but for those that call
    libdevice. Ops without a pattern stay, and `index` has 64 bits.

    Kernels keep their argument attributes. An argument that is `llvm.byval`
    and `llvm.readonly`, such as a tensor map, becomes `nvvm.grid_constant`.
  }];
  let dependentDialects = ["affine::AffineDialect", "arith::ArithDialect",
                           "cf::ControlFlowDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect", "NVVM::NVVMDialect",
                           "scf::SCFDialect", "ub::UBDialect",
                           "vector::VectorDialect"];
}

def VerifyLoweredPass : Pass<"qgemm-verify-lowered", "ModuleOp"> {
  let summary = "Checks that every GPU module can become PTX";
  let description = [{
    Reports ops that are not lowered, symbols that nothing defines, malformed
    inline assembly, and instructions that the module's target lacks.
  }];
}

#endif // QGEMM_CONVERSION_PASSES_TD
