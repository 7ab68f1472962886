#ifndef QGEMM_DIALECT_QUANTATTRS_TD
#define QGEMM_DIALECT_QUANTATTRS_TD

include "mlir/IR/EnumAttr.td"
include "qgemm/Dialect/Dialect.td"

def QGemm_FormatAttr : QGemm_Attr<"Format", "format"> {
  let summary = "How codes, scales and zero points stand for real numbers";
  let description = [{
    An element stands for `(code - zero point) * scale * global scale + offset`.

    | Field | Values |
    | --- | --- |
    | code type | f4E2M1FN, f6E2M3FN, f6E3M2FN, f8E4M3FN, f8E5M2, or i2 to i16, signed unless `unsigned` follows |
    | `block` | per dimension, how many elements share a scale; `all` spans the dimension |
    | `scale` | f32, f16, bf16, f8E4M3FN, f8E5M2 or f8E8M0FNU |
    | `zero` | optional, for integer codes: i2 to i16, signed like the codes, or f32, f16 or bf16 |
    | `global` | optional: f32, one more scale for the whole tensor |
    | `offset` | optional, only for `qgemm.dequantize`: f32, f16 or bf16 |

    The last block of a dimension may be partial. Scales, zero points and
    offsets have one element per block; they may have rank 0 if every extent is
    `all`.

    ```mlir
    #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
    #qgemm.format<f8E4M3FN, block = [1, all], scale = f32>
    #qgemm.format<i4, unsigned, block = [1, 128], scale = f16, zero = i4>
    #qgemm.format<i4, unsigned, block = [1, 32], scale = f32, offset = f32>
    ```
  }];
  let parameters = (ins "Type":$codeType, "bool":$isUnsigned,
      ArrayRefParameter<"int64_t">:$block, "Type":$scaleType,
      OptionalParameter<"Type">:$zeroType, OptionalParameter<"Type">:$globalType,
      OptionalParameter<"Type">:$offsetType);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Whether one block spans the whole tensor.
    bool isPerTensor() const;
  }];
}

def QGemm_RecipeAttr : QGemm_Attr<"Recipe", "recipe"> {
  let summary = "The arithmetic that chooses scales, zero points and codes";
  let description = [{
    A recipe is one formula for each result of `qgemm.quantize`. A name takes
    the formulas from a table, where the format selects among the name's rows.
    Formulas that are written out replace those of the name, or of `plain`.

    ```mlir
    #qgemm.recipe<modelopt>
    #qgemm.recipe<scale = "max(amax, 1e-4) / qmax", code = "x * (1 / s)">
    ```

    | Field | Gives | May read |
    | --- | --- | --- |
    | `global` or `inverse_global` | `g` or `G` | `tmax` |
    | `scale` | `w` and `s` | `g`, `G`, `amax`, `lo`, `hi` |
    | `zero` | `z` | what `scale` may, `w`, `s` |
    | `code` | the code | what `zero` may, `z`, `x` |

    | Name | Value |
    | --- | --- |
    | `x` | the element |
    | `amax`, `tmax` | the largest magnitude in the block and in the tensor; 0 if it is empty |
    | `lo`, `hi` | the block's least and greatest element; `inf` and `-inf` if it is empty |
    | `g`, `G` | the global scale and its reciprocal; 1 if the format has none |
    | `w`, `s` | the scale before and after it is rounded to the scale type |
    | `z` | the stored zero point; 0 if the format has none |
    | `qmin`, `qmax`, `smax` | the least and greatest finite code; the greatest finite scale |
    | `qpow` | the greatest power of two that is a code |
    | `qeps`, `seps`, `xeps` | the step above 1 in the code, scale and source type |
    | `inf`, `nan`, `1e-4`, `0x1p-9` | that number, rounded to f32 |

    `amax`, `tmax`, `lo` and `hi` are NaN if any of their elements is. Every
    operation is in IEEE f32, rounds to nearest even, keeps subnormals and is
    never fused or reordered. Precedence and grouping are those of C.

    | Operation | Result |
    | --- | --- |
    | `+`, `-`, `*`, `/`, `-a`, `abs(a)` | as in IEEE 754 |
    | `a < b ? t : f`, `a == b ? t : f` | `f` if `a` or `b` is NaN |
    | `ifzero(a, b)` | `a == 0 ? b : a` |
    | `min(a, b)`, `max(a, b)` | NaN if either is; -0 is less than +0 |
    | `clamp(a, l, h)` | `min(max(a, l), h)` |
    | `rint(a)`, `round(a)` | the nearest integer, with ties to even or away from zero |
    | `floor2(a)`, `ceil2(a)` | `abs(a)` rounded down or up to a power of two from 2^-127 to 2^127; NaN stays |
    | `as_source(a)` | `a` rounded to the source type; overflow gives infinity |
    | `as_scale(a)` | `a` rounded as a scale is stored |
    | `shrink(a)` | the next f32 toward zero if `a` is finite, not zero and even in its last bit; else `a`. A later rounding then breaks ties toward zero |

    The `plain` recipe, which is the default:

    | Field | Formula |
    | --- | --- |
    | `global` | `ifzero(tmax / (qmax * smax), 1)`; with zero points, `(qmax - qmin) / 2` takes the place of `qmax` |
    | `scale` | `amax / ifzero(qmax * g, inf)` |
    | `scale`, if f8E8M0FNU | `floor2(amax / g) / qpow` |
    | `code` | `x / ifzero(s * g, inf)` |
    | `scale`, with zero points | `(max(hi, 0) - min(lo, 0)) / ifzero((qmax - qmin) * g, inf)`, inside `ceil2` if f8E8M0FNU |
    | `zero` | `qmin - min(lo, 0) / ifzero(s * g, inf)` |
    | `code`, with integer zero points | `rint(x / ifzero(s * g, inf)) + z` |
    | `code`, with float zero points | `x / ifzero(s * g, inf) + z` |
  }];
  let parameters = (ins StringRefParameter<>:$name, StringRefParameter<>:$global,
      StringRefParameter<>:$inverseGlobal, StringRefParameter<>:$scale,
      StringRefParameter<>:$zero, StringRefParameter<>:$code);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

#endif // QGEMM_DIALECT_QUANTATTRS_TD
