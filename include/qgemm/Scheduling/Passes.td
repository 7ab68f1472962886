#ifndef QGEMM_SCHEDULING_PASSES_TD
#define QGEMM_SCHEDULING_PASSES_TD

include "qgemm/Utils/PassBase.td"

def QGemm_CardOptions {
  list<Option> all = [
    Option<"chip", "chip", "std::string", "::mlir::qgemm::kDefaultChip.str()",
           "GPU to compile for">,
    Option<"smCount", "sm-count", "int64_t", "0",
           "The card's SMs, if not those of the chip's largest card">,
    Option<"card", "card", "std::string", "", "The card's name, such as H200">];
}

def DispatchPass : QGemm_ChipPass<"dispatch"> {
  let summary = "Copy a function for each range of its matmuls' dynamic rows";
  let description = [{
    Each copy gets schedules of its own, and `qgemm-tile` joins them in one plan
    that launches only the copy whose range holds the number of rows.
  }];
}

def MergeRangesPass : Pass<"qgemm-merge-ranges", "::mlir::ModuleOp"> {
  let summary = "Cut the rows into the ranges that gain most from their own kernels";
  let description = [{
    Runs after `qgemm-apply-tuning`, so that tuning files do not depend on the
    cost model. It joins neighbouring ranges and divides others, and gives each
    the schedules that lose least over all of its rows. The ends that a
    `qgemm.dispatch` lists stay as they are.
  }];
  let options = QGemm_CardOptions.all;
}

def ChooseAtomsPass : Pass<"qgemm-choose-atoms", "::mlir::ModuleOp"> {
  let summary = "Give a launch the atom that the cost model finds fastest";
  let description = [{
    Acts on a function whose matmuls have no schedule. For each launch, it
    compares the cost model's times for each atom that needs no other launches.
  }];
  let options = QGemm_CardOptions.all;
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

def SelectSchedulePass : QGemm_ChipPass<"select-schedule"> {
  let summary = "Attach a complete `#qgemm.schedule` to each fusion";
  let description = [{
    Lists the schedules that agree with the one given by the user, if any, and
    takes the cheapest that fits the chip.
  }];
  let options = QGemm_CardOptions.all # [
    Option<"list", "list", "bool", "false",
           "Also attach all that fit as `qgemm.candidates`, cheapest first">,
    Option<"estimate", "estimate", "bool", "false",
           "Also attach the cost model's `qgemm.cycles`">];
}

def UnfoldSchedulePass : QGemm_Pass<"unfold-schedule"> {
  let summary = "Turn each fusion's schedule into the decisions that later passes take";
  let description = [{
    They are the parts `tile`, `mma`, `pipeline`, `distribution` and `epilogue` of the
    attribute `qgemm.decisions`. No later pass reads the schedule, or asks which atom
    it has or how many rows there are.
  }];
}

#endif // QGEMM_SCHEDULING_PASSES_TD
