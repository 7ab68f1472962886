#ifndef QGEMM_DIALECT_MEMORYOPS_TD
#define QGEMM_DIALECT_MEMORYOPS_TD

include "qgemm/Dialect/TileBase.td"

def QGemm_ScratchOp : QGemm_Op<"scratch"> {
  let summary = "Internal: a pointer to shared memory";
  let description = [{
    The area lives until its `qgemm.scratch.free`, or to the end of the kernel, and
    may take the place of those that have ended. It is `synchronized` if the role's
    warps meet at a barrier before they write it.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<16777216>]>:$bytes,
      ConfinedAttr<I64Attr, [IntPositive, IntPowerOf2, IntMaxValue<1024>]>:$alignment,
      UnitAttr:$synchronized);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $bytes `align` $alignment (`synchronized` $synchronized^)? attr-dict `:` type($result)
  }];
}

def QGemm_ScratchFreeOp : QGemm_Op<"scratch.free"> {
  let summary = "Internal: nothing uses the area once this role's warps have come here";
  let arguments = (ins AnyType:$area);
  let assemblyFormat = "$area attr-dict `:` type($area)";
}

def QGemm_LocalAllocOp : QGemm_Op<"local_alloc", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Internal: a tile of shared memory that lasts to the end of the kernel";
  let results = (outs QGemm_SharedType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def QGemm_LocalBufferOp : QGemm_Op<"local_buffer", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Internal: a buffer in shared memory that lasts to the end of the kernel";
  let description = [{
    Only `qgemm.load` and `qgemm.store` take it. It has `rows` of `length` elements
    that start `pitch` apart, and their maps count the gaps.

    ```mlir
    %rows = qgemm.local_buffer rows 8 length 4096 pitch 4128 : !qgemm.buffer<bf16, 16>
    ```
  }];
  defvar extent = ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1048576>]>;
  let arguments = (ins extent:$rows, extent:$length, extent:$pitch);
  let results = (outs QGemm_BufferType:$result);
  let assemblyFormat = [{
    `rows` $rows `length` $length `pitch` $pitch attr-dict `:` qualified(type($result))
  }];
  let extraClassDeclaration = [{
    int64_t getBytes() {
      return int64_t(getRows() * getPitch()) * getStorageBytes(getType().getElementType());
    }
  }];
  let hasVerifier = 1;
}

def QGemm_PrologueOp : QGemm_Op<"prologue",
    [RecursiveMemoryEffects, NoRegionArguments, SingleBlock, NoTerminator]> {
  let summary = "Internal: runs its body, whose tiles lie in a domain of their own";
  let description = [{
    They take their layouts from a coalesced tile of `shape`, in which a thread holds
    `run` neighbours. The windows in the body start inside their limits.

    ```mlir
    qgemm.prologue shape [1, 4096] run 8 {
    }
    ```
  }];
  let arguments = (ins QGemm_Step:$shape,
      ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$run);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`shape` $shape `run` $run attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def QGemm_LocalStoreOp : QGemm_Op<"local_store"> {
  let summary = "Internal: writes a tile from registers to shared memory";
  let arguments = (ins QGemm_Tile:$value, QGemm_SharedType:$tile);
  let assemblyFormat = "$value `,` $tile attr-dict `:` type($value) `,` qualified(type($tile))";
  let hasVerifier = 1;
}

def QGemm_ShareOp : QGemm_Op<"share", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Internal: hands a tile from registers to an MMA that reads shared memory";
  let description = [{
    It writes two places in turn, so the MMAs that read its last result but one
    must have ended.

    ```mlir
    %weights = qgemm.share %decoded : tensor<128x64xbf16> -> !qgemm.shared<128x64xbf16>
    ```
  }];
  let arguments = (ins QGemm_Tile:$value);
  let results = (outs QGemm_SharedType:$result);
  let assemblyFormat = "$value attr-dict `:` type($value) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def QGemm_CopyOutOp : QGemm_WindowOp<"copy_out"> {
  let summary = "Internal: starts to write a shared tile to global memory";
  let description = [{
    `map` gives each point's offset in the buffer, with a step of 1. Points outside
    the limits are not written. The role's first thread starts the copy.
  }];
  let arguments = !con((ins QGemm_SharedType:$tile, QGemm_BufferType:$buffer), window);
  let assemblyFormat = "$tile `,` $buffer ``" # windowFormat # [{
    attr-dict `:` qualified(type($tile)) `,` qualified(type($buffer))
  }];
}

def QGemm_CopyOutBoxOp : QGemm_Op<"copy_out.box"> {
  let summary = "Internal: a `qgemm.copy_out` through a tensor map, a box for each panel";
  let arguments = (ins QGemm_SharedType:$tile, QGemm_TensorMapType:$target,
                       Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $tile `,` $target `[` $coordinates `]` attr-dict `:` qualified(type($tile))
  }];
  let hasVerifier = 1;
}

def QGemm_CopyOutWaitOp : QGemm_Op<"copy_out.wait"> {
  let summary = "Internal: waits until at most `pending` copies still read their tiles";
  let description = [{
    Only the thread that started them waits, so a barrier must tell the others.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<63>]>:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

def QGemm_TmemAllocOp : QGemm_Op<"tmem.alloc", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Internal: tensor memory that lives until its last use";
  let description = [{
    `qgemm-allocate-tensor-memory` gives it its first `column`.

    With `stages`, it is a queue of that many copies from one warp to a role. The
    warp takes them in turn: `tmem.acquire`, MMAs, `tmem.commit`. All warps of the
    role follow: `tmem.wait`, `tmem.load`, `tmem.release`.
  }];
  let arguments = (ins OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<511>]>>:$column,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<8>]>>:$stages);
  let results = (outs QGemm_TmemType:$result);
  let assemblyFormat = [{
    (`stages` $stages^)? (`at` $column^)? attr-dict `:` qualified(type($result))
  }];
}

class QGemm_TmemStageOp<string mnemonic, string text> : QGemm_Op<"tmem." # mnemonic> {
  let summary = "Internal: " # text;
  let arguments = (ins QGemm_TmemType:$memory);
  let assemblyFormat = "$memory attr-dict `:` qualified(type($memory))";
}

def QGemm_TmemAcquireOp : QGemm_TmemStageOp<"acquire",
    "waits until the next stage is free, which the next MMA takes for zeros">;
def QGemm_TmemCommitOp : QGemm_TmemStageOp<"commit",
    "hands the acquired stage to the readers once its MMAs have ended">;
def QGemm_TmemWaitOp : QGemm_TmemStageOp<"wait", "waits until the next stage has its sums">;
def QGemm_TmemReleaseOp : QGemm_TmemStageOp<"release", "frees the stage that was waited for">;

def QGemm_TmemStoreOp : QGemm_Op<"tmem.store"> {
  let summary = "Internal: writes sums from registers to tensor memory";
  let arguments = (ins QGemm_Accumulator:$value, QGemm_TmemType:$memory);
  let assemblyFormat = "$value `,` $memory attr-dict `:` type($value) `,` qualified(type($memory))";
}

def QGemm_TmemLoadOp : QGemm_Op<"tmem.load"> {
  let summary = "Internal: reads sums from tensor memory, once no MMA works on them";
  let arguments = (ins QGemm_TmemType:$memory);
  let results = (outs QGemm_Accumulator:$result);
  let assemblyFormat = "$memory attr-dict `:` qualified(type($memory)) `->` type($result)";
}

#endif // QGEMM_DIALECT_MEMORYOPS_TD
