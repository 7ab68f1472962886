#ifndef QGEMM_DIALECT_EXCHANGEOPS_TD
#define QGEMM_DIALECT_EXCHANGEOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "qgemm/Dialect/TileBase.td"

def QGemm_ExchangeOp : QGemm_Op<"exchange", [Pure, SameOperandsAndResultType]> {
  let summary = "Internal: gives each column of a tile the elements of another";
  let description = [{
    `result[i, j]` is column `columns[j]` of row `i` of the sources, which lie side
    by side.

    ```mlir
    %other_half = qgemm.exchange %t from [2, 3, 0, 1] : tensor<128x4xf32>
    ```
  }];
  let arguments = (ins Variadic<QGemm_Tile>:$sources, DenseI64ArrayAttr:$columns);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = "$sources `from` $columns attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def QGemm_LookupOp : QGemm_Op<"lookup", [AllShapesMatch<["indices", "result"]>]> {
  let summary = "Internal: reads a small table at each element of a tile";
  let description = [{
    `result[i, j]` is `table[indices[i, j]]`. The table's `count` elements are kept
    in shared memory. A larger index gives any of them.

    ```mlir
    %values = qgemm.lookup %table[%codes] count 16
        : !qgemm.buffer<f32, 16>, tensor<64x128xi32> -> tensor<64x128xf32>
    ```
  }];
  let arguments = (ins Arg<QGemm_BufferType, "", [MemRead]>:$table,
      QGemm_TileOf<[I32]>:$indices,
      ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>:$count);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = [{
    $table `[` $indices `]` `count` $count attr-dict
    `:` qualified(type($table)) `,` type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_LoadScalarOp : QGemm_Op<"load_scalar",
    [TypesMatchWith<"result is an element of the buffer", "buffer", "result",
                    "::llvm::cast<BufferType>($_self).getElementType()">]> {
  let summary = "Internal: gives every thread one element of a buffer";
  let arguments = (ins Arg<QGemm_BufferType, "", [MemRead]>:$buffer,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$offset);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$buffer `[` $offset `]` attr-dict `:` qualified(type($buffer))";
}

def QGemm_SortedRowOp : QGemm_Op<"sorted_row", [Pure]> {
  let summary = "Internal: the row at a position of the order that `#qgemm.sorted` finds";
  let arguments = (ins I32:$position);
  let results = (outs I32:$row);
  let assemblyFormat = "$position attr-dict";
}

def QGemm_TakenStartOp : QGemm_Op<"taken_start", [Pure]> {
  let summary = "Internal: a group's first row, as a place among the indices of a take";
  let description = [{
    A copy whose window depends on the result takes each row as the first of a group of
    its own, which starts at that row's index. One that is not below `rows` copies
    nothing, and is reported to `status`.
  }];
  let arguments = (ins I32:$start, QGemm_BufferType:$indices, I32:$rows,
      QGemm_BufferType:$status);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $start `in` $indices `below` $rows `status` $status attr-dict
    `:` qualified(type($indices)) `,` qualified(type($status))
  }];
}

def QGemm_ArriveOp : QGemm_Op<"arrive"> {
  let summary = "Internal: counts this block, and tells whether it is the last of `blocks`";
  let description = [{
    All warps of the role take part, and no block waits for another. The last one
    then sees what the others had stored. Element `number` of `counters` needs no
    clearing, before or after.

    ```mlir
    %is_last = qgemm.arrive %counters[%column] of 16 : !qgemm.buffer<i64, 16>
    ```
  }];
  let arguments = (ins QGemm_BufferType:$counters, I32:$number,
      ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<255>]>:$blocks);
  let results = (outs I1:$is_last);
  let assemblyFormat = [{
    $counters `[` $number `]` `of` $blocks attr-dict `:` qualified(type($counters))
  }];
  let hasVerifier = 1;
}

def QGemm_PrefetchRowsOp : QGemm_WindowOp<"prefetch_rows"> {
  let summary = "Internal: one warp starts points of a window on their way to the L2 cache";
  let description = [{
    The window has `shape` points that are `step` apart. Those past the limits count
    as the last inside them.
  }];
  let arguments = !con((ins QGemm_BufferType:$buffer), window,
                       (ins QGemm_Step:$shape, QGemm_Step:$step));
  let assemblyFormat = "$buffer ``" # windowFormat # [{
    `shape` $shape `step` $step attr-dict `:` qualified(type($buffer))
  }];
}

#endif // QGEMM_DIALECT_EXCHANGEOPS_TD
