#ifndef QGEMM_DIALECT_QUANTOPS_TD
#define QGEMM_DIALECT_QUANTOPS_TD

include "mlir/Dialect/Arith/IR/ArithBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qgemm/Dialect/QuantAttrs.td"

def QGemm_Reals : QGemm_TensorOrVectorOf<[F32, F16, BF16]>;
def QGemm_Stored : QGemm_TensorOrVectorOf<[AnyType]>;
def QGemm_GlobalScale : AnyTypeOf<[0DTensorOf<[F32]>, F32]>;

class QGemm_GlobalScaleOf<string values, string scale> : OptionalTypesMatchWith<
    "'" # scale # "' is a tensor<f32> for tensors, and an f32 for vectors",
    values, scale, "::mlir::qgemm::getGlobalScaleType($_self)">;

def QGemm_QuantizeOp : QGemm_Op<"quantize",
    [Pure, AttrSizedOperandSegments, InferTypeOpAdaptor,
     QGemm_GlobalScaleOf<"source", "global">,
     QGemm_GlobalScaleOf<"source", "inverse_global">]> {
  let summary = "Encodes real numbers as codes and scales";
  let description = [{
    Widens `source` to f32 and evaluates the formulas of the `#qgemm.recipe`:

    1. If the format has a global scale, `g` is the `global` operand, or `G` is
       the `inverse_global` operand, or the recipe computes one of the two. The
       other is 1 divided by it.
    2. Per block, `w` is the `scale` formula. It is stored as the scale, and `s`
       is the stored value. If `scales` is given, `w` and `s` are both that.
    3. Per block, if the format has zero points and they are not given, the
       `zero` formula is stored. `z` is the stored value.
    4. Per element, the `code` formula is stored as the code.

    An f32 is stored as it is. Anything else is stored by `qgemm.convert` with
    `saturate`, to nearest even, so a NaN becomes the integer 0, the f4E2M1FN +6
    or a NaN of either sign.

    The results are the codes, then whichever of the scales, the zero points
    and `g` the format has and the operands do not give. `qgemm.pack` puts them
    in bytes and in other orders. The format must have no `offset`.

    With the `plain` recipe, a block of zeros has a finite scale and decodes to
    zeros, float codes keep the sign of zero, and a block with a NaN has a NaN
    scale. An infinity saturates a narrow scale and its own code; an f32 scale
    becomes infinite, and the block decodes to NaN.

    With both `arcp` and `afn` among the `fastmath` flags, a division may
    multiply by an approximate reciprocal, and a divisor may count as zero if it
    is subnormal, or as infinite if it is above 2^126. Other flags do nothing.

    In a `gpu.module`, a vector may take the place of the tensor. The global
    scale is then an f32.

    ```mlir
    %q, %s = qgemm.quantize %x global(%g) format(#nvfp4) : tensor<?x2048xf32>
    %q, %s, %g = qgemm.quantize %x format(#nvfp4)
        recipe(#qgemm.recipe<modelopt>) : tensor<?x2048xbf16>
    %q, %s = qgemm.quantize %x format(#fp8) fastmath<arcp, afn> : tensor<?x2048xf32>
    %q = qgemm.quantize %x scales(%s : tensor<f32>) zero(%z : tensor<i8>)
        format(#uint8) : tensor<?x2048xf32>
    ```
  }];
  let arguments = (ins QGemm_Reals:$source,
      Optional<QGemm_Stored>:$scales, Optional<QGemm_Stored>:$zero_points,
      Optional<QGemm_GlobalScale>:$global, Optional<QGemm_GlobalScale>:$inverse_global,
      QGemm_FormatAttr:$format, OptionalAttr<QGemm_RecipeAttr>:$recipe,
      DefaultValuedAttr<Arith_FastMathAttr, "::mlir::arith::FastMathFlags::none">:$fastmath);
  let results = (outs QGemm_Stored:$codes,
      Variadic<AnyTypeOf<[QGemm_Stored, F32]>>:$computed);
  let assemblyFormat = [{
    $source (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`zero` `(` $zero_points^ `:` type($zero_points) `)`)?
    (`global` `(` $global^ `)`)? (`inverse_global` `(` $inverse_global^ `)`)?
    `format` `(` qualified($format) `)` (`recipe` `(` qualified($recipe)^ `)`)?
    (`fastmath` `` $fastmath^)? attr-dict `:` type($source)
  }];
  let extraClassDeclaration = [{
    /// The recipe's formulas for this format. Fails only if the op is invalid.
    FailureOr<Recipe> resolveRecipe();
  }];
  let hasVerifier = 1;
}

def QGemm_DequantizeOp : QGemm_Op<"dequantize",
    [Pure, AttrSizedOperandSegments, QGemm_GlobalScaleOf<"codes", "global">]> {
  let summary = "Decodes codes and scales";
  let description = [{
    Widens everything to f32, which is exact, and computes
    `((code - zero point) * scale) * global + offset`, leaving out what the
    format lacks. Each operation is in IEEE f32 and keeps subnormals. The value
    is then rounded to the result type, to nearest even; overflow gives infinity.

    Scales, zero points and offsets that are quantized themselves are the
    results of another `qgemm.dequantize`.

    ```mlir
    %x = qgemm.dequantize %q, %s global(%g) format(#nvfp4)
        : tensor<?x2048xf4E2M1FN>, tensor<?x128xf8E4M3FN> -> tensor<?x2048xf32>
    %w = qgemm.dequantize %q, %s zero(%z : tensor<64x2xi4>) format(#uint4)
        : tensor<64x256xi4>, tensor<64x2xf16> -> tensor<64x256xf16>
    %w = qgemm.dequantize %q, %s offset(%m : tensor<64x8xf32>) format(#shifted)
        : tensor<64x256xi4>, tensor<64x8xf32> -> tensor<64x256xf32>
    ```
  }];
  let arguments = (ins QGemm_Stored:$codes, QGemm_Stored:$scales,
      Optional<QGemm_Stored>:$zero_points, Optional<QGemm_GlobalScale>:$global,
      Optional<QGemm_Stored>:$offsets, QGemm_FormatAttr:$format);
  let results = (outs QGemm_Reals:$result);
  let assemblyFormat = [{
    $codes `,` $scales (`zero` `(` $zero_points^ `:` type($zero_points) `)`)?
    (`global` `(` $global^ `)`)? (`offset` `(` $offsets^ `:` type($offsets) `)`)?
    `format` `(` qualified($format) `)` attr-dict
    `:` type($codes) `,` type($scales) `->` type($result)
  }];
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_QUANTOPS_TD
