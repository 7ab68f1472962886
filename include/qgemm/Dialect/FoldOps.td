#ifndef QGEMM_DIALECT_FOLDOPS_TD
#define QGEMM_DIALECT_FOLDOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qgemm/Dialect/Dialect.td"

def QGemm_BlockFoldOp : QGemm_Op<"block_fold", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Internal: a `qgemm.block_reduce` of several tensors, by any combiner";
  let description = [{
    The body takes one element of each source, then a later one of each, and joins
    them. It must be associative, and leave the others as they are beside
    `identities`. If it is `ordered`, it need not commute, and blocks extend in one
    dimension.

    ```mlir
    %bits = qgemm.block_fold %x [1, all] identities [0 : i32]
        : tensor<?x512xi32> -> tensor<?x1xi32> {
    ^bb0(%a: i32, %b: i32):
      %c = arith.ori %a, %b : i32
      qgemm.block_fold.yield %c : i32
    }
    ```
  }];
  let arguments = (ins Variadic<RankedTensorOf<[AnyFloat, AnySignlessIntegerOrIndex]>>:$sources,
      DenseI64ArrayAttr:$block, ArrayAttr:$identities, UnitAttr:$ordered);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sources custom<Block>($block) `identities` $identities (`ordered` $ordered^)?
    `:` type($sources) `->` type($results) attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def QGemm_FoldYieldOp : QGemm_Op<"block_fold.yield",
    [Pure, Terminator, HasParent<"BlockFoldOp">]> {
  let summary = "Internal: gives what the body of a `qgemm.block_fold` has joined";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // QGEMM_DIALECT_FOLDOPS_TD
