#ifndef QGEMM_DIALECT_EXCHANGEOPS_TD
#define QGEMM_DIALECT_EXCHANGEOPS_TD

include "qgemm/Dialect/TileBase.td"

def QGemm_ExchangeOp : QGemm_Op<"exchange",
    [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Internal: gives each column of a tile the elements of another";
  let description = [{
    `result[i, j]` is `source[i, (j & ~clear) ^ flip]`. The tile must consist of
    whole blocks of the power of two above those bits.

    ```mlir
    %other_half = qgemm.exchange %t clear 0 flip 64 : tensor<128x256xf32>
    ```
  }];
  let arguments = (ins QGemm_Tile:$source,
      ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1023>]>:$clear,
      ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1023>]>:$flip);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = [{
    $source `clear` $clear `flip` $flip attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_EXCHANGEOPS_TD
