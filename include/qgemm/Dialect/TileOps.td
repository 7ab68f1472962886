#ifndef QGEMM_DIALECT_TILEOPS_TD
#define QGEMM_DIALECT_TILEOPS_TD

include "qgemm/Dialect/GraphAttrs.td"
include "qgemm/Dialect/TileBase.td"

def QGemm_ForTilesOp : QGemm_Op<"for_tiles",
    [AttrSizedOperandSegments, RecursiveMemoryEffects, SingleBlock, NoTerminator]> {
  let summary = "Internal: runs its body once for each tile, in any order";
  let description = [{
    Tiles of `shape` cover `extents`, and `distribution` deals them out to blocks.
    Clusters may add tiles that lie wholly outside. The body works on `parts` equal
    column ranges of a tile, and receives, all as i32:

    - the tile's first row and column;
    - if the distribution has groups, the group's first row, its count of rows and
      its number. The tile's own row counts from that first row;
    - if `steps` is given, the first of the tile's steps along K that this block
      takes and the one after its last, then its place among the blocks that share
      the tile, and how many they are.

    With two `turns`, the halves of the warps run what follows their MMAs in turn.

    ```mlir
    qgemm.for_tiles(%m) within affine_map<()[s0] -> (s0, 2048)> shape [128, 256]
        by #qgemm.persistent<multicast = 2, band = 8> {
    ^bb0(%i: i32, %j: i32):
    }
    ```
  }];
  let arguments = (ins Variadic<I32>:$symbols, AffineMapAttr:$extents,
      QGemm_Step:$shape, QGemm_WorkDistribution:$distribution,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$parts,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$steps,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<2>]>, "1">:$turns,
      Optional<QGemm_BufferType>:$groups, Optional<QGemm_BufferType>:$status);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $symbols `)` `within` $extents `shape` $shape (`parts` $parts^)?
    (`steps` $steps^)? (`turns` $turns^)? `by` $distribution
    (`groups` `(` $groups^ `:` qualified(type($groups)) `)`)?
    (`status` `(` $status^ `:` qualified(type($status)) `)`)?
    attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    Dealing getDealing() { return getDistribution().getDealing(); }
    Extents getPartShape() { return {getShape()[0], getShape()[1] / int64_t(getParts())}; }
    /// The rows and columns of tiles that cover `extents`, in whole clusters.
    std::array<AffineExpr, 2> countTiles();
    /// The body's last four arguments, if there are `steps`.
    Share getShare();
  }];
  let hasVerifier = 1;
}

def QGemm_Offsets {
  dag operands = (ins Optional<QGemm_TileOf<[I64]>>:$offsets,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$multiple);
}

def QGemm_LoadOp : QGemm_WindowOp<"load", [AttrSizedOperandSegments]> {
  let summary = "Internal: reads a tile from global memory into registers";
  let description = [{
    `map` gives each point's offset in the buffer. Points outside the limits
    read some element inside them, so the limits must not be empty. With `side`,
    the window's rows are those of that operand of an MMA, and its columns are K.

    `offsets` is a tile, perhaps a coarser one, of multiples of `multiple` that
    are added to `map`. Where it is negative, nothing is read and the result is 0.

    ```mlir
    %bias = qgemm.load %b[%i, %j] (%m) at affine_map<(i, j)[m] -> (j)>
        within affine_map<()[m] -> (m, 2048)> step [128, 1]
        : !qgemm.buffer<f32, 16> -> tensor<1x128xf32>
    ```
  }];
  let arguments = !con((ins Arg<QGemm_BufferType, "", [MemRead]>:$buffer), window,
                       (ins QGemm_Step:$step,
                            OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1>]>>:$side),
                       QGemm_Offsets.operands);
  let results = (outs QGemm_Tile:$result);
  let builders = [
    OpBuilder<(ins "Type":$result, "Value":$buffer, "Value":$row, "Value":$column,
        "ValueRange":$symbols, "AffineMap":$map, "AffineMap":$limits,
        "ArrayRef<int64_t>":$step, "IntegerAttr":$side), [{
      build($_builder, $_state, result, buffer, row, column, symbols, map, limits, step,
            side, Value());
    }]>
  ];
  let assemblyFormat = "$buffer ``" # windowFormat # [{
    `step` $step (`side` $side^)? (`offsets` `(` $offsets^ `:` type($offsets) `)`)?
    attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
}

def QGemm_StoreOp : QGemm_WindowOp<"store", [AttrSizedOperandSegments]> {
  let summary = "Internal: writes a tile to global memory";
  let description = [{
    `map` gives each point's offset in the buffer. Points outside the limits are
    not written. `offsets` and `multiple` are those of `qgemm.load`; where an
    offset is negative, nothing is written.
  }];
  let arguments = !con((ins QGemm_Tile:$value,
                            Arg<QGemm_BufferType, "", [MemWrite]>:$buffer),
                       window, (ins QGemm_Step:$step), QGemm_Offsets.operands);
  let builders = [
    OpBuilder<(ins "Value":$value, "Value":$buffer, "Value":$row, "Value":$column,
        "ValueRange":$symbols, "AffineMap":$map, "AffineMap":$limits,
        "ArrayRef<int64_t>":$step), [{
      build($_builder, $_state, value, buffer, row, column, symbols, map, limits, step,
            Value());
    }]>
  ];
  let assemblyFormat = "$value `,` $buffer ``" # windowFormat # [{
    `step` $step (`offsets` `(` $offsets^ `:` type($offsets) `)`)?
    attr-dict `:` type($value) `,` qualified(type($buffer))
  }];
}

def QGemm_ReportOp : QGemm_Op<"report"> {
  let summary = "Internal: stores `code` in `status` if any element is true";
  let arguments = (ins QGemm_TileOf<[I1]>:$condition,
                       Arg<QGemm_BufferType, "", [MemWrite]>:$status, I32Attr:$code);
  let assemblyFormat = [{
    $code `if` $condition `to` $status attr-dict
    `:` type($condition) `,` qualified(type($status))
  }];
  let hasVerifier = 1;
}

def QGemm_IndexOp : QGemm_Op<"index", [Pure]> {
  let summary = "Internal: the value of `map` at each point of a window";
  let arguments = (ins I32:$row, I32:$column, Variadic<I32>:$symbols,
                       AffineMapAttr:$map, QGemm_Step:$step);
  let results = (outs QGemm_TileOf<[Index]>:$result);
  let assemblyFormat = [{
    `[` $row `,` $column `]` `(` $symbols `)` `at` $map `step` $step attr-dict
    `:` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_StageOp : QGemm_WindowOp<"stage"> {
  let summary = "Internal: reads a tile from global into shared memory";
  let description = [{
    `map` gives each point's offset in the buffer, with a step of 1. Points
    outside the limits are zero. `multicast` says that all blocks of a cluster
    stage the same tile. The columns of a padded tile count codes, and `map` only
    tells at which byte each row starts.
  }];
  let arguments = !con((ins Arg<QGemm_BufferType, "", [MemRead]>:$buffer), window,
                       (ins UnitAttr:$multicast));
  let results = (outs QGemm_SharedType:$result);
  let assemblyFormat = "$buffer ``" # windowFormat # [{
    (`multicast` $multicast^)? attr-dict `:` qualified(type($buffer))
    `->` qualified(type($result))
  }];
}

// A block's tile, or a matrix that a warp holds together.
def QGemm_MmaSums : AnyTypeOf<[QGemm_TileOf<[F32, I32]>,
    FixedVectorOfRankAndType<[2], [F32, I32]>], "", "::mlir::ShapedType">;
def QGemm_MmaFactor : AnyTypeOf<[QGemm_MmaOperand,
    FixedVectorOfRankAndType<[2], [AnyFloat, AnyInteger]>]>;

def QGemm_MmaOp : QGemm_Op<"mma", [Pure, AttrSizedOperandSegments,
    OptionalTypesMatchWith<"accumulator has the result's type", "result",
                           "accumulator", "$_self">]> {
  let summary = "Multiplies two tiles on the tensor cores";
  let description = [{
    `result[m, n]` is `accumulator[m, n]`, or 0 without one, plus the sum over
    `k` of `lhs[m, from + k] * rhs[n, k]`. Products are exact. The order and the
    precision of the sum are the instruction's. Two f16 or two bf16 operands are
    summed in f32, and two signed i8 operands modulo 2^32 in i32. `wgmma` also
    takes any two of f8E4M3FN and f8E5M2, and keeps about 13 fraction bits.

    Without an atom, the op is for your own kernels; see `docs/guide/mma.md`. It takes
    vectors of M x K and N x K that the 32 threads of a warp hold together. M and
    K are multiples of 16, and N of 8. FP8 operands are widened to f16. A result
    may become either operand of the next `qgemm.mma`.

    ```mlir
    %d = qgemm.mma %a, %b into %c
        : vector<16x32xf16>, vector<8x32xf16> -> vector<16x8xf32>
    ```

    With an atom, it is internal, and takes the tiles of a block.

    | Atom | `lhs` | `rhs` |
    | --- | --- | --- |
    | `wgmma`, `wgmma_transposed`, `tcgen05`, `tcgen05_scaled` | shared | shared |
    | `wgmma_swapped` | shared, and may have further columns | registers |
    | `mma_sync`, `mma_sync_scaled`, `wmma`, `dp4a` | registers | registers |

    The scaled atoms take the `scales` of both sides as `qgemm.product` does.

    ```mlir
    %d = qgemm.mma wgmma %a, %b into %c
        : !qgemm.shared<128x64xbf16>, !qgemm.shared<256x64xbf16>
        -> tensor<128x256xf32>
    ```
  }];
  let arguments = (ins OptionalAttr<QGemm_MmaAtom>:$atom,
      QGemm_MmaFactor:$lhs, QGemm_MmaFactor:$rhs, Optional<QGemm_MmaSums>:$accumulator,
      DefaultValuedAttr<I64Attr, "0">:$from, Variadic<QGemm_TileOf<[I8]>>:$scales);
  let results = (outs QGemm_MmaSums:$result);
  let assemblyFormat = [{
    `` custom<Atom>($atom) $lhs (`from` $from^)? `,` $rhs (`into` $accumulator^)?
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// Whether it names no atom, and so multiplies a warp's vectors.
    bool isWarpForm() { return !getAtomAttr(); }
  }];
  let hasVerifier = 1;
}

def QGemm_AccumulateOp : QGemm_Op<"accumulate",
    [Pure, AttrSizedOperandSegments, AllTypesMatch<["sum", "result"]>]> {
  let summary = "Internal: adds one step of a `qgemm.product` to its sum";
  let description = [{
    Takes `depth` columns of both operands, starting at `from`. With `promote`, each
    so many of them are summed on their own, multiplied by their scales and added in
    f32, and `rhs_offsets` add that much to each element of `rhs`. Factors have a
    column for each such sum. But those of an operand in shared memory that holds
    only one are already a column (lhs) or a row (rhs) of the result, and so are
    both operands of an elementwise atom. `strict` is as for `qgemm.matmul`.

    ```mlir
    %next = qgemm.accumulate wgmma %a, %b into %sum from 0 depth 128 promote 128
        lhs_scales(%s : tensor<128x1xf32>)
        : !qgemm.shared<128x128xf8E4M3FN>, !qgemm.shared<128x128xf8E4M3FN>
        -> tensor<128x128xf32>
    ```
  }];
  let arguments = (ins QGemm_MmaAtom:$atom,
      AnyTypeOf<[QGemm_SharedType, QGemm_Tile]>:$lhs,
      AnyTypeOf<[QGemm_SharedType, QGemm_Tile]>:$rhs, QGemm_TileOf<[F32, I32]>:$sum,
      Optional<QGemm_TileOf<[F32, I8]>>:$lhs_scales, Optional<QGemm_TileOf<[F32, I8]>>:$rhs_scales,
      Optional<QGemm_TileOf<[F32]>>:$rhs_offsets,
      ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1024>]>:$from,
      ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$depth,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$promote,
      UnitAttr:$strict);
  let results = (outs QGemm_TileOf<[F32, I32]>:$result);
  let assemblyFormat = [{
    `` custom<Atom>($atom) $lhs `,` $rhs `into` $sum `from` $from `depth` $depth
    (`promote` $promote^)? (`strict` $strict^)?
    (`lhs_scales` `(` $lhs_scales^ `:` type($lhs_scales) `)`)?
    (`rhs_scales` `(` $rhs_scales^ `:` type($rhs_scales) `)`)?
    (`rhs_offsets` `(` $rhs_offsets^ `:` type($rhs_offsets) `)`)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_GatherOp : QGemm_Op<"gather", [MemoryEffects<[MemRead]>]> {
  let summary = "Internal: reads a staged tile into registers";
  let description = [{
    `result[r, c]` is `tile[r, columns(c)]`. The map may only permute and drop
    the bits of `c`, which is what unpacking and storage orders come to.

    A row of the tile may hold a band of `n` rows of the result. Those are then
    `tile[r / n, columns(c, r % n)]`. `first` is added to all columns, and has none
    of the bits that the map sets.

    ```mlir
    %bytes = qgemm.gather %tile at affine_map<(c) -> (c floordiv 2)>
        : !qgemm.shared<64x128xi8> -> tensor<64x256xi8>
    ```
  }];
  let arguments = (ins QGemm_SharedType:$tile, AffineMapAttr:$columns, Optional<I32>:$first);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = [{
    $tile `at` $columns (`from` $first^)? attr-dict
    `:` qualified(type($tile)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_ColumnOp : QGemm_Op<"column", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Internal: one column of an operand's tile, as a row or a column";
  let description = [{
    Brings a step's scales to the accumulator. No element changes threads.
  }];
  let arguments = (ins QGemm_Tile:$source, ConfinedAttr<I64Attr, [IntNonNegative]>:$number);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = "$source `[` $number `]` attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def QGemm_TeamOp : QGemm_Op<"team", [Pure]> {
  let summary = "Internal: this warp's team, and how many teams there are";
  let description = [{
    A kernel's `qgemm.teams` share the steps along K, each with sums of its own.
    Other roles serve all of them, so to those there is one.
  }];
  let results = (outs I32:$number, I32:$count);
  let assemblyFormat = "attr-dict";
}

def QGemm_CombineOp : QGemm_Op<"combine",
    [AttrSizedOperandSegments, SingleBlock, NoTerminator]> {
  let summary = "Internal: combines the tiles of those who share a K loop";
  let description = [{
    One of them, the owner, runs the body with the combined tiles, and the others
    skip it. Values are combined in a fixed order, whoever comes first.

    | Scope | Who takes part | Where they meet |
    | --- | --- | --- |
    | `warps` | The block's teams | Shared memory |
    | `cluster` | The teams of all blocks of the cluster | Shared memory |
    | `grid` | The blocks that share the enclosing tile | `partials`, which holds the tiles twice for each block, and one of the `counters` |

    In a grid no block waits for another, as the last to arrive is the owner. The
    contents of both buffers do not matter before a launch.

    ```mlir
    qgemm.combine <cluster> add(%sum : tensor<16x64xf32>) {
    ^bb0(%total: tensor<16x64xf32>):
    }
    ```
  }];
  let arguments = (ins QGemm_ScopeAttr:$scope, QGemm_CombinerAttr:$combiner,
      Variadic<QGemm_TileOf<[F32, I32]>>:$values,
      Optional<QGemm_BufferType>:$partials, Optional<QGemm_BufferType>:$counters);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ` ` `<` $scope `>` $combiner `` `(` $values `:` type($values) `)`
    (`partials` `(` $partials^ `:` qualified(type($partials)) `)`)?
    (`counters` `(` $counters^ `:` qualified(type($counters)) `)`)?
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def QGemm_ConstantBufferOp : QGemm_Op<"constant_buffer", [Pure]> {
  let summary = "Internal: a read-only buffer of constant elements";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs QGemm_BufferType:$result);
  let assemblyFormat = "`(` $value `)` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_TILEOPS_TD
