#ifndef QGEMM_TRANSFORMS_PASSES_TD
#define QGEMM_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// A pass on the whole module that touches only tensor functions, or the kernels
// and plans made from them.
class QGemm_Pass<string name> : Pass<"qgemm-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::gpu::GPUDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::qgemm::QGemmDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect"];
}

class QGemm_ChipPass<string name> : QGemm_Pass<name> {
  let options = [
    Option<"chip", "chip", "std::string", "::mlir::qgemm::kDefaultChip.str()",
           "GPU to compile for">];
}

def NormalizePass : QGemm_Pass<"normalize"> {
  let summary = "Bring tensor functions into the form that later passes expect";
  let description = [{
    Inlines calls, hoists what is invariant out of linalg bodies, rewrites linalg
    reductions to `qgemm.block_reduce`, and splits each `pack` and `unpack` that
    changes both the order and the type. Checks signatures.
  }];
}

def DispatchPass : QGemm_ChipPass<"dispatch"> {
  let summary = "Copy a function for each range of its matmuls' dynamic rows";
  let description = [{
    Each copy gets schedules of its own, and `qgemm-tile` joins them in one plan
    that launches only the copy whose range holds the number of rows.
  }];
}

def FactorZeroPointsPass : QGemm_ChipPass<"factor-zero-points"> {
  let summary = "Rewrite matmuls of codes with zero points to signed INT8";
  let description = [{
    Takes each matmul whose operands are both codes of at most 8 bits, minus
    integer zero points that are constant along K. They may be written with
    `arith` or as a `qgemm.dequantize` to f32 whose blocks span K. Unsigned codes
    have their top bit flipped, and the sums of the rows correct the product in
    i32 before any scale is applied. A small product takes those sums in its own
    launch, as products with ones.

    It leaves a matmul whose K is dynamic or above 2^17, or whose sum of floats
    might not fit in i32.
  }];
}

def PlaceScalesPass : QGemm_ChipPass<"place-scales"> {
  let summary = "Rewrite each matmul to a product of codes and its scales";
  let description = [{
    Chooses the atom. A scale that is constant along K is applied after the
    product, and one whose block covers whole K steps is applied to each step's
    sum. Codes that the atom lacks are decoded in registers, together with any
    scale that leaves them exact. What no tensor core takes exactly goes to `fma`, with a remark.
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

def SelectSchedulePass : QGemm_ChipPass<"select-schedule"> {
  let summary = "Attach a complete `#qgemm.schedule` to each fusion";
  let description = [{
    Lists the schedules that agree with the one given by the user, if any, and
    takes the cheapest that fits the chip.
  }];
  let options = [
    Option<"chip", "chip", "std::string", "::mlir::qgemm::kDefaultChip.str()",
           "GPU to compile for">,
    Option<"list", "list", "bool", "false",
           "Also attach all that fit as `qgemm.candidates`, cheapest first">,
    Option<"estimate", "estimate", "bool", "false",
           "Also attach the cost model's `qgemm.cycles`">,
    Option<"multiprocessors", "sm-count", "int64_t", "0",
           "The card's SMs, if not those of the chip's largest card">];
}

def TilePass : QGemm_Pass<"tile"> {
  let summary = "Turn each scheduled fusion into a kernel that works on tiles";
  let description = [{
    The function becomes a `qgemm.plan` that launches the kernels.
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
    time. Other loads are issued one step early.
  }];
}

def SpecializeWarpsPass : QGemm_Pass<"specialize-warps"> {
  let summary = "Give a kernel's copies to warps of their own";
}

def LookAheadPass : QGemm_Pass<"look-ahead"> {
  let summary = "Wait for the next step's copies while this step's last MMA runs";
  let description = [{
    Acts on a schedule with a `horizon` of 2. Scales are awaited and read behind the
    first MMA. Between the end of one MMA and the start of the next, a warp then
    only adds the partial sums.
  }];
}

def PlanLaunchPass : QGemm_ChipPass<"plan-launch"> {
  let summary = "Record each launch's grid, and describe copies by tensor maps";
}

def DistributePass : QGemm_ChipPass<"distribute"> {
  let summary = "Replace each tile by the vector that one thread holds";
}

def TakeTurnsPass : QGemm_Pass<"take-turns"> {
  let summary = "Let one set of warps run its epilogue while the other multiplies";
  let description = [{
    Acts on a schedule with two `turns`. The sets run their epilogues one after
    the other, which leaves the first that far ahead in every tile.
  }];
}

def LowerTileLoopsPass : QGemm_Pass<"lower-tile-loops"> {
  let summary = "Deal tiles out to blocks";
}

def LowerAsyncPass : QGemm_Pass<"lower-async"> {
  let summary = "Lower roles, rings, copies and MMAs to NVVM";
}

def AllocateSharedPass : QGemm_ChipPass<"allocate-shared"> {
  let summary = "Place each `qgemm.scratch` in dynamic shared memory";
}

def LowerKernelsPass : QGemm_Pass<"lower-kernels"> {
  let summary = "Give kernels pointer parameters and their launch bounds";
}

#endif // QGEMM_TRANSFORMS_PASSES_TD
