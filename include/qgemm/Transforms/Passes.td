#ifndef QGEMM_TRANSFORMS_PASSES_TD
#define QGEMM_TRANSFORMS_PASSES_TD

include "qgemm/Utils/PassBase.td"

def CheckLimitsPass : Pass<"qgemm-check-limits", "::mlir::ModuleOp"> {
  let summary = "Refuse functions and launches that are past the limits on size";
  let description = [{
    Checks a tensor function's ops, results and ranks or, after `qgemm-fuse`,
    the ops of each launch. It changes nothing.
  }];
}

def NormalizePass : QGemm_Pass<"normalize"> {
  let summary = "Bring tensor functions into the form that later passes expect";
  let description = [{
    Inlines calls, hoists what is invariant out of linalg bodies, rewrites linalg
    reductions to `qgemm.block_reduce`, and splits each `pack` and `unpack` that
    changes both the order and the type. Checks signatures.
  }];
}

def ExpandQuantizationPass : Pass<"qgemm-expand-quantization"> {
  let summary = "Rewrite quantize and dequantize into elementwise and block ops";
  let description = [{
    Replaces every `qgemm.quantize` and `qgemm.dequantize` by `linalg.generic`,
    `qgemm.block_reduce` and `qgemm.block_broadcast`, and likewise packs of
    6 bits. Each operation of a recipe is placed where it runs least often: once
    per tensor, per block or per element. On vectors, elementwise ops take the
    place of `linalg.generic`.

    A division by a power of two becomes a multiplication. One whose quotient is
    only rounded to a narrow type shares one reciprocal per divisor, and two
    fused multiply-adds correct the product to the IEEE quotient.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
      "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
      "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"];
}

def FillRowsPass : QGemm_Pass<"fill-rows"> {
  let summary = "Give the rows that no kernel writes the values that follow from zeros";
  let description = [{
    Those are the rows in no group, and the slices that no index of a scatter
    names. A select replaces them where a result, or an op that mixes rows, would
    see them. With `qgemm.skip_unused_rows`, only reductions count.
  }];
}

def SplitReductionsPass : QGemm_Pass<"split-reductions"> {
  let summary = "Split reductions that no tile holds into ones that tiles hold";
}

def FusePass : QGemm_Pass<"fuse"> {
  let summary = "Group ops into one `qgemm.fusion` per launch";
  let description = [{
    Cheap ops are repeated in each launch that needs them; products never are. A
    remark says why each launch after the first is separate.
  }];
}

def TileFusionsPass : QGemm_Pass<"tile-fusions"> {
  let summary = "Turn each fusion into a kernel that works on tiles";
  let description = [{
    The function becomes a `qgemm.plan` that launches the kernels. A kernel with
    products has one loop over K, whose body loads and decodes their operands and
    has one `qgemm.accumulate` for each product and part of the tile.
  }];
}

def PlaceOperandsPass : QGemm_Pass<"place-operands"> {
  let summary = "Bring the operands that are decoded in registers through shared memory";
  let description = [{
    Each of their loads that a tensor map can describe becomes a `qgemm.stage` and
    a `qgemm.gather`.
  }];
}

def InterleaveProductsPass : QGemm_Pass<"interleave-products"> {
  let summary = "Cut a step's products into pieces along K, which take turns";
  let description = [{
    What products share in registers is then not kept for a whole step, and one
    piece can be decoded while the last is multiplied.
  }];
}

def CompensateSumsPass : QGemm_Pass<"compensate-sums"> {
  let summary = "Carry the rounding errors of each strict sum through its loop";
}

def PromoteSumsPass : QGemm_Pass<"promote-sums"> {
  let summary = "Turn each `qgemm.accumulate` into MMAs, and scale their partial sums in f32";
}

def SplitKPass : QGemm_Pass<"split-k"> {
  let summary = "Give each team and block its share of the K loop, and combine their sums";
  let description = [{
    The epilogue moves into a `qgemm.combine`. Blocks that meet in the grid get
    workspace for it.
  }];
}

def AssignLayoutsPass : QGemm_Pass<"assign-layouts"> {
  let summary = "Give every tile a register layout";
  let description = [{
    The atom's accumulator, or else a coalesced layout, is the anchor. A smaller
    tile has the anchor's layout without its lowest digits. What an MMA takes in
    registers is computed in the layout that the instruction wants.
  }];
}

def SplitEpiloguePass : QGemm_Pass<"split-epilogue"> {
  let summary = "Run what follows the K loop on one strip of columns at a time";
  let description = [{
    Only one strip's share of the epilogue's other inputs is then in registers.
    It cuts more strips than the schedule asks for if the registers need that.
  }];
}

def StageStoresPass : QGemm_Pass<"stage-stores"> {
  let summary = "Let results leave through shared memory and the copy engine";
  let description = [{
    Acts on the stores of full tiles that a tensor map can describe. The warps go on
    with the next tile while those are written.
  }];
}

def PipelinePass : QGemm_ChipPass<"pipeline"> {
  let summary = "Turn staged tiles into a ring, and MMAs into starts and waits";
  let description = [{
    On a chip without a copy engine, the copies of a step move some steps ahead.
  }];
}

def PrefetchPass : QGemm_Pass<"prefetch"> {
  let summary = "Bring in the scales of an MMA loop ahead of their use";
  let description = [{
    Vectors of 32-bit scales pass through a ring of their own, eight steps at a
    time, as do narrower ones of decoded weights. Other loads are issued one step early.
  }];
}

def PlaceSumsPass : QGemm_Pass<"place-sums"> {
  let summary = "Keep running sums in tensor memory, where their atom has them";
}

def StageSumsPass : QGemm_Pass<"stage-sums"> {
  let summary = "Hand sums in tensor memory from their MMAs to their readers, in stages";
  let description = [{
    The MMAs then wait for no reader but to reuse a stage, and can have warps of
    their own, which also decode. A kernel stays as it is unless all its sums start from zero.
  }];
}

def PairBlocksPass : QGemm_Pass<"pair-blocks"> {
  let summary = "Have each two blocks that share their weights hold half of them";
  let description = [{
    That needs staged sums, and an atom that multiplies for both blocks at once.
    The ring keeps its bytes, and so gets more slots.
  }];
}

def AllocateTensorMemoryPass : QGemm_Pass<"allocate-tensor-memory"> {
  let summary = "Give each `qgemm.tmem.alloc` columns that are free while it lives";
}

def AssignRolesPass : QGemm_Pass<"assign-roles"> {
  let summary = "Add roles for copies and for MMAs into staged sums, and mark their ops";
}

def SliceRolesPass : QGemm_Pass<"slice-roles"> {
  let summary = "Move each op with a `qgemm.role` to that role's region";
  let description = [{
    The role also gets the control flow around those ops, and the arithmetic that
    they need.
  }];
}

def LookAheadPass : QGemm_Pass<"look-ahead"> {
  let summary = "Wait for the next step's copies while this step's last MMA runs";
  let description = [{
    Acts on a `horizon` of 2. Scales are awaited and read behind the
    first MMA. Between the end of one MMA and the start of the next, a warp then
    only adds the partial sums. With a `horizon` of 3, a step's MMAs also take two
    sets of partial sums in turn.
  }];
}

def PlanLaunchPass : QGemm_ChipPass<"plan-launch"> {
  let summary = "Record each launch's grid, and describe copies by tensor maps";
}

#endif // QGEMM_TRANSFORMS_PASSES_TD
