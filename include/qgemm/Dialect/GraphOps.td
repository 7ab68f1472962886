#ifndef QGEMM_DIALECT_GRAPHOPS_TD
#define QGEMM_DIALECT_GRAPHOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qgemm/Dialect/GraphAttrs.td"

def QGemm_Matrices : TensorRankOf<[AnyFloat, AnySignlessInteger], [2, 3]>;
def QGemm_Indices : RankedTensorOf<[I32, I64]>;
def QGemm_Tensor : RankedTensorOf<[AnyFloat, AnySignlessIntegerOrIndex]>;
def QGemm_Elements : QGemm_TensorOrVectorOf<[AnyFloat, AnySignlessIntegerOrIndex]>;
def QGemm_Numbers : TypeOrValueSemanticsContainer<
    AnyTypeOf<[AnyFloat, AnySignlessInteger]>, "numbers">;

def QGemm_MatmulOp : QGemm_Op<"matmul", [Pure]> {
  let summary = "Multiplies two matrices that both have K last";
  let description = [{
    `result[m, n]` is the sum over `k` of `lhs[m, k] * rhs[n, k]`, accumulated
    in f32 and rounded once to the result type. K = 0 gives zeros.

    The sum may be taken in any order, and the scales of an operand that is a
    `qgemm.dequantize` to f32 may be factored out of it. Operands are never
    narrowed. Hopper's FP8 tensor cores keep fewer bits than f32, so there each
    run of 128 products is summed by the hardware and the runs are added in f32.

    `strict` takes float operands as they are, with no scale factored out, and
    carries the rounding error of each product and addition along in a second
    f32. Before it is rounded, the sum is then as good as one in twice the
    precision. It does not use tensor cores.

    Integer operands have 2 to 32 bits and are signed. Their products are summed
    in i32, modulo 2^32, and an f32 result is that i32 rounded to nearest even.
    The sum of two i8 operands cannot wrap if K is below 2^17. Write unsigned
    codes and zero points in front, with `arith.extui` and `arith.subi`.

    With `groups`, `rhs` is `[E, N, K]`, and each row is multiplied by the matrix
    of its group. `lhs` has the rows of the `#qgemm.grouping` and then K, and the
    result those rows and then N. For `indices`, `lhs` may also be `[M, K]`: the
    S rows of a token then share one row of `lhs`.

    ```mlir
    %c = qgemm.matmul %a, %w
        : tensor<?x7168xf32>, tensor<4096x7168xf32> -> tensor<?x4096xf32>
    %i = qgemm.matmul %p, %q
        : tensor<?x7168xi8>, tensor<4096x7168xi8> -> tensor<?x4096xi32>
    %g = qgemm.matmul %a, %e groups(%n : tensor<8xi32>, #qgemm.grouping<counts>)
        : tensor<?x7168xf32>, tensor<8x4096x7168xf32> -> tensor<?x4096xf32>
    ```
  }];
  let arguments = (ins QGemm_Matrices:$lhs, QGemm_Matrices:$rhs,
      Optional<QGemm_Indices>:$groups, OptionalAttr<QGemm_GroupingAttr>:$grouping,
      UnitAttr:$strict);
  let results = (outs QGemm_Matrices:$result);
  let builders = [
    OpBuilder<(ins "Type":$result, "Value":$lhs, "Value":$rhs), [{
      build($_builder, $_state, result, lhs, rhs, Value(), GroupingAttr());
    }]>
  ];
  let assemblyFormat = [{
    $lhs `,` $rhs (`strict` $strict^)?
    (`groups` `(` $groups^ `:` type($groups) `,` qualified($grouping) `)`)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_PerGroupOp : QGemm_Op<"per_group",
    [Pure, AllElementTypesMatch<["values", "result"]>]> {
  let summary = "Gives each row its group's slice of a tensor";
  let description = [{
    `values` is `[E, ...]`, and the result has the rows of the `#qgemm.grouping`
    in place of E. `sizes` gives a dynamic count of rows; `indices` need none.

    ```mlir
    %bias = qgemm.per_group %b groups(%n : tensor<8xi32>, #qgemm.grouping<counts>)
        sizes(%m) : tensor<8x4096xf32> -> tensor<?x4096xf32>
    ```
  }];
  let arguments = (ins QGemm_Tensor:$values, QGemm_Indices:$groups,
                       QGemm_GroupingAttr:$grouping, Variadic<Index>:$sizes);
  let results = (outs QGemm_Tensor:$result);
  let assemblyFormat = [{
    $values `groups` `(` $groups `:` type($groups) `,` qualified($grouping) `)`
    (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($values) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_TakeOp : QGemm_Op<"take",
    [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Reads slices of a tensor at indices that are data";
  let description = [{
    `result[i..., j...]` is `source[indices[i...], j...]`. An index that is out
    of range reads nothing, leaves its slice unspecified, and makes the call
    report an error.

    ```mlir
    %rows = qgemm.take %y[%at]
        : tensor<?x7168xbf16>, tensor<?x8xi32> -> tensor<?x8x7168xbf16>
    ```
  }];
  let arguments = (ins QGemm_Tensor:$source, QGemm_Indices:$indices);
  let results = (outs QGemm_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` attr-dict
    `:` type($source) `,` type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_ScatterOp : QGemm_Op<"scatter",
    [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Writes slices of a tensor at indices that are data";
  let description = [{
    `result[indices[i...], j...]` is `source[i..., j...]`. A slice of the result
    that no index names is zero, unless the function has `qgemm.skip_unused_rows`.
    One that several name is unspecified. An index out of range writes nothing, and
    makes the call report an error. `sizes` gives a dynamic first extent of the result.

    ```mlir
    %sorted = qgemm.scatter %x[%at] sizes(%rows)
        : tensor<?x8x7168xbf16>, tensor<?x8xi32> -> tensor<?x7168xbf16>
    ```
  }];
  let arguments = (ins QGemm_Tensor:$source, QGemm_Indices:$indices,
                       Variadic<Index>:$sizes);
  let results = (outs QGemm_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` (`sizes` `(` $sizes^ `)`)? attr-dict
    `:` type($source) `,` type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_PackOp : QGemm_Op<"pack", [Pure]> {
  let summary = "Stores elements in wider integers, in another order, or both";
  let description = [{
    With an `order`, the matrix is first padded with zero bits and rearranged.
    If the element type changes, neighbours along the last dimension then share
    one i8, i16 or i32, the first in the lowest bits. The last word of a row is
    filled with zero bits.

    Four elements of 6 bits share three i8 in the same way. They take no order, and
    must be a tensor whose last extent is a static multiple of 4.

    ```mlir
    %bytes = qgemm.pack %codes : tensor<?x2048xf4E2M1FN> -> tensor<?x1024xi8>
    %tiled = qgemm.pack %scales order(#qgemm.order<tiled_128x4>)
        : tensor<?x126xf8E4M3FN> -> tensor<?x128xf8E4M3FN>
    ```
  }];
  let arguments = (ins QGemm_Elements:$source, OptionalAttr<QGemm_OrderAttr>:$order);
  let results = (outs QGemm_Elements:$result);
  let assemblyFormat = [{
    $source (`order` `(` qualified($order)^ `)`)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    int64_t getElementsPerWord();
    /// Whether four elements share three bytes, so that no word holds a whole number.
    bool straddlesWords();
  }];
  let hasVerifier = 1;
}

def QGemm_UnpackOp : QGemm_Op<"unpack", [Pure]> {
  let summary = "Undoes `qgemm.pack`";
  let description = [{
    Gives the tensor that packs to `source`; padding is ignored. The stored
    shape does not tell how much is padding, so `sizes` gives each dynamic
    extent of the result. Without `sizes`, dynamic extents have no padding.

    ```mlir
    %codes = qgemm.unpack %bytes : tensor<?x1024xi8> -> tensor<?x2048xf4E2M1FN>
    %scales = qgemm.unpack %tiled order(#qgemm.order<tiled_128x4>) sizes(%m)
        : tensor<?x128xf8E4M3FN> -> tensor<?x126xf8E4M3FN>
    ```
  }];
  let arguments = (ins QGemm_Elements:$source, OptionalAttr<QGemm_OrderAttr>:$order,
                       Variadic<Index>:$sizes);
  let results = (outs QGemm_Elements:$result);
  let assemblyFormat = [{
    $source (`order` `(` qualified($order)^ `)`)? (`sizes` `(` $sizes^ `)`)?
    attr-dict `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    int64_t getElementsPerWord();
    /// Whether four elements share three bytes, so that no word holds a whole number.
    bool straddlesWords();
  }];
  let hasVerifier = 1;
}

def QGemm_ConvertOp : QGemm_Op<"convert",
    [Pure, SameOperandsAndResultShape] # ElementwiseMappable.traits> {
  let summary = "Converts numbers with one rounding and explicit saturation";
  let description = [{
    Converts between float types, or between a float and an integer type of 2
    to 32 bits, which is signed unless `unsigned` is given. The exact value is
    rounded once, to nearest even by default. Other directions are for integer
    and f8E8M0FNU results.

    | Result | Out of range, `saturate` | Otherwise | NaN |
    | --- | --- | --- | --- |
    | Integer | the nearer limit | unspecified | 0 with `saturate` |
    | f32, f16, bf16, f8E5M2 | the largest finite value | infinity | NaN |
    | f8E4M3FN | 448 | NaN | NaN |
    | f4E2M1FN | 6 | 6 | +6 |
    | f6E2M3FN | 7.5 | 7.5 | +7.5 |
    | f6E3M2FN | 28 | 28 | +28 |
    | f8E8M0FNU | 2^127 | NaN | NaN |

    Infinities count as out of range, and signs are kept, also of zero.
    f8E8M0FNU takes the magnitude, gives 2^-127 for anything smaller, and rounds
    ties up.

    ```mlir
    %fp8 = qgemm.convert %x saturate : f32 -> f8E4M3FN
    %u4 = qgemm.convert %v rounding(down) saturate unsigned
        : vector<8xbf16> -> vector<8xi4>
    ```
  }];
  let arguments = (ins QGemm_Numbers:$source,
      DefaultValuedAttr<QGemm_RoundingAttr, "Rounding::NearestEven">:$rounding,
      UnitAttr:$saturate, UnitAttr:$is_unsigned);
  let results = (outs QGemm_Numbers:$result);
  let assemblyFormat = [{
    $source oilist(`rounding` `(` $rounding `)` | `saturate` $saturate
                   | `unsigned` $is_unsigned)
    attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_StochasticRoundOp : QGemm_Op<"stochastic_round",
    [Pure, SameOperandsAndResultShape] # ElementwiseMappable.traits> {
  let summary = "Rounds an f32 to either of its neighbours, by random bits";
  let description = [{
    Let the magnitude lie at the fraction `f` of the way from one number of the
    result type to the next. It goes to the next if `f + random / 65536 >= 1`, where
    `random` is unsigned. With uniform bits, that has the probability `f`, cut to
    16 bits. All chips give the same result, unless it is `approximate`: a chip's own
    instruction may then take the bits of nearby elements, and fewer of them.

    The result is any float type of `qgemm.convert` but f32 and f8E8M0FNU. Signs,
    NaN and what is out of range are as there with `saturate`.

    ```mlir
    %code = qgemm.stochastic_round %x, %bits : f32, i16 -> f4E2M1FN
    ```
  }];
  let arguments = (ins TypeOrValueSemanticsContainer<F32, "f32 numbers">:$source,
                       TypeOrValueSemanticsContainer<I16, "i16 numbers">:$random,
                       UnitAttr:$approximate);
  let results = (outs QGemm_Numbers:$result);
  let assemblyFormat = [{
    $source `,` $random (`approximate` $approximate^)? attr-dict
    `:` type($source) `,` type($random) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_BlockReduceOp : QGemm_Op<"block_reduce", [Pure]> {
  let summary = "Combines each block of floats into one element";
  let description = [{
    The last block of a dimension may be partial, and `all` spans a dimension.
    `maximum` and `minimum` propagate NaN; `maxnum` and `minnum` skip it. `add`
    sums in an unspecified but repeatable order. An empty block gives the
    identity: 0 or an infinity.

    ```mlir
    %amax = qgemm.block_reduce maximum %magnitudes [1, 16]
        : tensor<?x2048xf32> -> tensor<?x128xf32>
    ```
  }];
  let arguments = (ins QGemm_CombinerAttr:$combiner,
      QGemm_TensorOrVectorOf<[F32]>:$source, DenseI64ArrayAttr:$block);
  let results = (outs QGemm_TensorOrVectorOf<[F32]>:$result);
  let builders = [
    OpBuilder<(ins "Combiner":$combiner, "Value":$source, "ArrayRef<int64_t>":$block)>
  ];
  let assemblyFormat = [{
    $combiner $source custom<Block>($block) attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_BlockBroadcastOp : QGemm_Op<"block_broadcast",
    [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Repeats each element over a block";
  let description = [{
    `result[i, j]` is `source[i / block[0], j / block[1]]`, and likewise at other
    ranks. `sizes` gives each dynamic extent of the result.

    ```mlir
    %each = qgemm.block_broadcast %scales [1, 16] sizes(%m)
        : tensor<?x128xf32> -> tensor<?x2048xf32>
    ```
  }];
  let arguments = (ins QGemm_Elements:$source, DenseI64ArrayAttr:$block,
                       Variadic<Index>:$sizes);
  let results = (outs QGemm_Elements:$result);
  let assemblyFormat = [{
    $source custom<Block>($block) (`sizes` `(` $sizes^ `)`)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_GRAPHOPS_TD
