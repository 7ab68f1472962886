#ifndef QGEMM_DIALECT_FUSIONOPS_TD
#define QGEMM_DIALECT_FUSIONOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qgemm/Dialect/GraphAttrs.td"
include "qgemm/Dialect/TileAttrs.td"

def QGemm_FusionOp : QGemm_Op<"fusion",
    [RecursiveMemoryEffects, NoRegionArguments, SingleBlock]> {
  let summary = "Internal: the ops of one launch";
  let description = [{
    Means what its body means. Tensors that the body takes from outside are read
    from memory, and the results are written to memory.

    ```mlir
    %y = qgemm.fusion -> tensor<?x64xf32> {
      %0 = math.exp %x : tensor<?x64xf32>
      qgemm.yield %0 : tensor<?x64xf32>
    }
    ```
  }];
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`->` type($results) attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def QGemm_YieldOp : QGemm_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "Internal: gives the results of a `qgemm.fusion`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def QGemm_ProductOp : QGemm_Op<"product", [Pure, AttrSizedOperandSegments]> {
  let summary = "Internal: a matmul in the form that an atom can run";
  let description = [{
    K is taken in steps of `depth`. `result[m, n]` is the sum over the steps `s`
    of `lhs_scales[m, s] * rhs_scales[n, s]` times that step's sum of
    `lhs[m, k] * rhs[n, k]`. Scales that are left out are 1, and integers are
    signed. `rhs_offsets[n, s]` adds that much to each scaled element of `rhs`.
    A result of i32 has no scales, and is summed modulo 2^32. `strict` is as
    for `qgemm.matmul`.

    An atom that takes scales has one for each `block` along K instead, as its
    bits, and each of its i8 elements is two codes of E2M1. Scales are E8M0, but
    E4M3 for a block of 8 bytes; a negative one counts as NaN. With `lhs_codes` or
    `rhs_codes`, that side's i8 elements are instead FP4 or FP6 as `qgemm.pack` stores
    them, and K, `depth` and `block` count codes.

    An atom that reads `rhs` from shared memory needs it stored, unless the product
    `decodes` it on the way there. A step whose sum is scaled may then be twice as deep.

    ```mlir
    %c = qgemm.product wgmma %a, %w depth 128 lhs_scales(%s : tensor<?x2xf32>)
        : tensor<?x256xf8E4M3FN>, tensor<64x256xf8E4M3FN> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins QGemm_AtomAttr:$atom,
      2DTensorOf<[AnyFloat, I8, I32]>:$lhs, RankedTensorOf<[AnyFloat, I8, I32]>:$rhs,
      ConfinedAttr<I64Attr, [IntPositive]>:$depth,
      Optional<2DTensorOf<[F32, I8]>>:$lhs_scales,
      Optional<RankedTensorOf<[F32, I8]>>:$rhs_scales,
      Optional<RankedTensorOf<[F32]>>:$rhs_offsets,
      Optional<RankedTensorOf<[I32, I64]>>:$groups,
      OptionalAttr<QGemm_GroupingAttr>:$grouping,
      OptionalAttr<TypeAttr>:$lhs_codes, OptionalAttr<TypeAttr>:$rhs_codes,
      DefaultValuedAttr<I64Attr, "1">:$repeat, UnitAttr:$strict,
      DefaultValuedAttr<I64Attr, "0">:$block, UnitAttr:$decodes);
  let results = (outs 2DTensorOf<[F32, I32]>:$result);
  let builders = [
    OpBuilder<(ins "Type":$result, "Atom":$atom, "Value":$lhs, "Value":$rhs,
        "uint64_t":$depth, "Value":$lhsScales, "Value":$rhsScales, "Value":$rhsOffsets), [{
      build($_builder, $_state, result, atom, lhs, rhs, depth, lhsScales, rhsScales,
            rhsOffsets, Value(), GroupingAttr(), TypeAttr(), TypeAttr());
    }]>
  ];
  let assemblyFormat = [{
    $atom $lhs `,` $rhs `depth` $depth (`block` $block^)? (`strict` $strict^)?
    (`decodes` $decodes^)? (`lhs_codes` `(` $lhs_codes^ `)`)? (`rhs_codes` `(` $rhs_codes^ `)`)?
    (`lhs_scales` `(` $lhs_scales^ `:` type($lhs_scales) `)`)?
    (`rhs_scales` `(` $rhs_scales^ `:` type($rhs_scales) `)`)?
    (`rhs_offsets` `(` $rhs_offsets^ `:` type($rhs_offsets) `)`)?
    (`groups` `(` $groups^ `:` type($groups) `,` qualified($grouping) `)`)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    MmaAtom getMmaAtom() { return MmaAtom::get(getContext(), getAtom()); }
    /// Whether each step's sum is formed on its own and then added in f32.
    bool promotesEachStep();
    /// The elements of K that one scale or offset covers.
    int64_t getFactorDepth() { return getBlock() ? getBlock() : getDepth(); }
    /// The codes that a side's bytes are packed with; null if they are not.
    Type getPackedCodes(unsigned side);
    /// What the atom multiplies on a side.
    Type getCodeType(unsigned side);
    /// How much of K lies in so many `columns` of a side.
    AffineExpr countCodes(unsigned side, AffineExpr columns);
    /// What the atom sums in.
    Type getSumType();
    /// The scales and offsets of side 0 (lhs) or 1 (rhs).
    SmallVector<Value, 2> getFactors(unsigned side);
  }];
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_FUSIONOPS_TD
