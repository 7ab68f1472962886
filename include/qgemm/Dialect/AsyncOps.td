#ifndef QGEMM_DIALECT_ASYNCOPS_TD
#define QGEMM_DIALECT_ASYNCOPS_TD

include "qgemm/Dialect/TileBase.td"

def QGemm_RingCreateOp : QGemm_Op<"ring.create", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Internal: a queue in shared memory from a writer to readers";
  let description = [{
    One warp fills the `depth` slots in turn: `ring.acquire`, a `copy` or
    `copy_elements` per tile, `ring.commit`. Every consuming warp reads them in the same order:
    `ring.wait`, then `ring.release`. The ring's producer and consumers are the
    roles that hold those ops. Up to four `blocks` of a cluster may share a ring: a slot is free
    when all of them have released it. Every thread of the block runs `ring.create`.

    That is with the copy `engine`. If `filler` is `async` or `registers`, each
    team of computing warps fills its own share of the slots, all but one of them
    ahead of the one that it reads. Nothing is acquired or released then, as
    `ring.wait` is a barrier of the team. Each wait is followed by one commit.

    ```mlir
    %ring = qgemm.ring.create depth 4 : !qgemm.ring<<128x64xbf16>, <256x64xbf16>>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$depth,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<4>]>, "1">:$blocks,
                       DefaultValuedAttr<QGemm_FillerAttr, "Filler::Engine">:$filler);
  let results = (outs QGemm_RingType:$ring);
  let assemblyFormat = [{
    `depth` $depth (`blocks` $blocks^)? (`filler` $filler^)? attr-dict
    `:` qualified(type($ring))
  }];
}

class QGemm_RingOp<string mnemonic, string text> : QGemm_Op<"ring." # mnemonic> {
  let summary = "Internal: " # text;
  let arguments = (ins QGemm_RingType:$ring);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def QGemm_RingAcquireOp : QGemm_RingOp<"acquire", "waits until the next slot is free">;
def QGemm_RingCommitOp : QGemm_RingOp<"commit",
    "hands the acquired slot to the readers once its copies have arrived"> {
  let description = [{
    Dense tiles are `stored` if their elements were widened, and so passed through registers.
  }];
  let arguments = (ins QGemm_RingType:$ring, UnitAttr:$stored);
  let assemblyFormat = "$ring (`stored` $stored^)? attr-dict `:` qualified(type($ring))";
}
def QGemm_RingDrainOp : QGemm_RingOp<"drain",
    "waits until every slot is free, so that no other block uses this one's">;

def QGemm_RingPeekOp : QGemm_RingOp<"peek",
    "waits until the next slot is filled, but stays with the last">;

def QGemm_RingWaitOp : QGemm_RingOp<"wait",
    "goes on to the next slot once it is filled, or at once if it was `peeked`"> {
  let arguments = (ins QGemm_RingType:$ring, UnitAttr:$peeked);
  let assemblyFormat = "$ring (`peeked` $peeked^)? attr-dict `:` qualified(type($ring))";
}

def QGemm_RingReleaseOp : QGemm_RingOp<"release",
    "frees the slot that was waited for `lag` waits before the latest"> {
  let description = [{
    One lane speaks for its warp. With `sync`, it first waits for the others' reads.
    If `deferred`, the warp goes on, and the slot is free once the MMAs that it has
    started into tensor memory have ended.
  }];
  let arguments = (ins QGemm_RingType:$ring,
      ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<63>]>:$lag, UnitAttr:$sync,
      UnitAttr:$deferred);
  let assemblyFormat = [{
    $ring `lag` $lag (`sync` $sync^)? (`deferred` $deferred^)? attr-dict
    `:` qualified(type($ring))
  }];
}

def QGemm_CopyOp : QGemm_WindowOp<"copy"> {
  let summary = "Internal: starts a `qgemm.stage` into a tile of the acquired slot";
  let description = [{
    Rows past the limit may hold anything instead of zeros.
  }];
  let arguments = !con((ins QGemm_BufferType:$buffer, QGemm_RingType:$ring), window,
      (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$tile, UnitAttr:$multicast));
  let assemblyFormat = "$buffer ``" # windowFormat # [{
    `to` $ring `[` $tile `]` (`multicast` $multicast^)? attr-dict
    `:` qualified(type($buffer)) `,` qualified(type($ring))
  }];
}

def QGemm_CopyBoxOp : QGemm_Op<"copy_box", [AttrSizedOperandSegments]> {
  let summary = "Internal: one panel of a `qgemm.copy`, or a short tile, through a tensor map";
  let description = [{
    What is read only `once` is the first to leave the L2 cache. The box lacks the
    tile's last `missing` rows, which keep whatever they held. If it lacks any,
    `edge` takes the place of `source`.
  }];
  let arguments = (ins QGemm_TensorMapType:$source, QGemm_RingType:$ring,
      Variadic<I32>:$coordinates, ConfinedAttr<I64Attr, [IntNonNegative]>:$tile,
      UnitAttr:$multicast, DefaultValuedAttr<I64Attr, "0">:$panel,
      Optional<I32>:$missing, Optional<QGemm_TensorMapType>:$edge, UnitAttr:$once);
  let assemblyFormat = [{
    $source `[` $coordinates `]` `to` $ring `[` $tile `]` (`panel` $panel^)?
    (`multicast` $multicast^)? (`missing` $missing^)? (`edge` $edge^)? (`once` $once^)?
    attr-dict `:` qualified(type($ring))
  }];
  let hasVerifier = 1;
}

def QGemm_RingSlotOp : QGemm_RingOp<"slot", 
    "a tile of the slot that was last acquired, or last `awaited`"> {
  let arguments = (ins QGemm_RingType:$ring,
      ConfinedAttr<I64Attr, [IntNonNegative]>:$tile, UnitAttr:$awaited);
  let results = (outs QGemm_SharedType:$result);
  let assemblyFormat = [{
    $ring `[` $tile `]` (`awaited` $awaited^)? attr-dict
    `:` qualified(type($ring)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def QGemm_CopyElementsOp : QGemm_WindowOp<"copy_elements"> {
  let summary = "Internal: starts a `qgemm.load` into a dense tile of the acquired slot";
  let description = [{
    It widens narrower floats if the tile is of f32.
  }];
  let arguments = !con((ins QGemm_BufferType:$buffer, QGemm_SharedType:$tile), window,
                       (ins QGemm_Step:$step));
  let assemblyFormat = "$buffer ``" # windowFormat # [{
    `step` $step `to` $tile attr-dict `:` qualified(type($buffer)) `,` qualified(type($tile))
  }];
}

def QGemm_ReadOp : QGemm_Op<"read", [MemoryEffects<[MemRead]>]> {
  let summary = "Internal: reads a column of a dense shared tile, as a row or a column";
  let arguments = (ins QGemm_SharedType:$tile, I32:$column);
  let results = (outs QGemm_Tile:$result);
  let assemblyFormat = [{
    $tile `[` $column `]` attr-dict `:` qualified(type($tile)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_MmaStartOp : QGemm_Op<"mma.start",
    [AttrSizedOperandSegments, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "Internal: starts a `qgemm.mma` as one group";
  let description = [{
    Works in the registers of `accumulator`, whose value `overwrite` ignores.
    The result may only be passed on, to another `mma.start` or to `mma.wait`.
    The values in `after` are computed first, so that what they read from those
    registers need not be copied. Once distributed, an operand in registers is
    the instructions' words, row by row.

    Sums in tensor memory stay where they are, and scales reach it through `staging`.
  }];
  let arguments = (ins QGemm_MmaAtom:$atom, QGemm_SharedType:$lhs,
      QGemm_MmaOperand:$rhs, AnyTypeOf<[QGemm_Accumulator, QGemm_TmemType]>:$accumulator,
      Variadic<QGemm_Accumulator>:$after, UnitAttr:$overwrite,
      DefaultValuedAttr<I64Attr, "0">:$from, Variadic<QGemm_MmaScales>:$scales,
      Optional<QGemm_TmemType>:$staging);
  let results = (outs AnyTypeOf<[QGemm_Accumulator, QGemm_TmemType]>:$result);
  let assemblyFormat = [{
    `` custom<Atom>($atom) $lhs (`from` $from^)? `,` $rhs `into` $accumulator (`overwrite` $overwrite^)?
    (`after` `(` $after^ `:` type($after) `)`)?
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`staging` `(` $staging^ `:` qualified(type($staging)) `)`)? attr-dict
    `:` qualified(type($lhs)) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QGemm_MmaWaitOp : QGemm_Op<"mma.wait",
    [RangedTypesMatchWith<"results have the accumulators' types", "accumulators",
                          "results", "llvm::make_range($_self.begin(), $_self.end())">]> {
  let summary = "Internal: waits until at most `pending` groups are running";
  let description = [{
    Returns the accumulators of the finished groups, which may now be read.
  }];
  let arguments = (ins Variadic<QGemm_Accumulator>:$accumulators,
      ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<7>]>:$pending);
  let results = (outs Variadic<QGemm_Accumulator>:$results);
  let assemblyFormat = [{
    `pending` $pending `(` ($accumulators^ `:` type($accumulators))? `)` attr-dict
  }];
}

def QGemm_RolesOp : QGemm_Op<"roles",
    [RecursiveMemoryEffects, NoRegionArguments, SingleBlock, NoTerminator]> {
  let summary = "Internal: gives each region to warps of its own";
  let description = [{
    Region `n` runs on the next `warps[n]` warps of the block, which count their
    threads from 0. The first has the kernel's `qgemm.warps`. If `registers` are
    given, each role's threads keep that many, and roles that share a group of four
    warps must agree.

    ```mlir
    qgemm.roles warps [8, 1, 3] registers [232, 40, 40] {...}, {...}, {...}
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$warps, OptionalAttr<DenseI64ArrayAttr>:$registers);
  let regions = (region VariadicRegion<SizedRegion<1>>:$roles);
  let assemblyFormat = [{
    `warps` $warps (`registers` $registers^)? attr-dict-with-keyword $roles
  }];
  let hasVerifier = 1;
}

class QGemm_PlainOp<string mnemonic, string text> : QGemm_Op<mnemonic> {
  let summary = "Internal: " # text;
  let assemblyFormat = "attr-dict";
}

def QGemm_BarrierOp : QGemm_PlainOp<"barrier", "waits for all warps of this role">;
def QGemm_ProxyFenceOp : QGemm_PlainOp<"proxy_fence",
    "orders this thread's accesses to shared memory before the copy engine's later ones">;
def QGemm_AwaitPredecessorOp : QGemm_PlainOp<"await_predecessor",
    "waits until the stream's previous kernel has ended">;
def QGemm_StartSuccessorOp : QGemm_PlainOp<"start_successor",
    "lets the stream's next kernel set itself up">;

def QGemm_ElectOp : QGemm_PlainOp<"elect", "is true in one lane of the warp"> {
  let results = (outs I1:$result);
}

def QGemm_PrefetchBoxOp : QGemm_Op<"prefetch_box"> {
  let summary = "Internal: starts a box of a tensor map on its way to the L2 cache";
  let arguments = (ins QGemm_TensorMapType:$source, Variadic<I32>:$coordinates, UnitAttr:$once);
  let assemblyFormat = "$source `[` $coordinates `]` (`once` $once^)? attr-dict";
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_ASYNCOPS_TD
