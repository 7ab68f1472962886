#ifndef QGEMM_CONVERSION_KERNELPASSES_TD
#define QGEMM_CONVERSION_KERNELPASSES_TD

include "qgemm/Utils/PassBase.td"

defvar nvvm = ["::mlir::NVVM::NVVMDialect"];

def DistributePass : QGemm_ChipPass<"distribute", nvvm> {
  let summary = "Replace each tile by the vector that one thread holds";
}

def NarrowMmasPass : QGemm_Pass<"narrow-mmas", nvvm> {
  let summary = "Let the width of MMAs follow the rows that a tile's group has left";
  let description = [{
    Acts on distributed K loops of groups, whose MMAs take the weights from registers.
    Each tile runs the narrowest of up to three copies of the loop that holds its rows.
  }];
}

def TakeTurnsPass : QGemm_Pass<"take-turns", nvvm> {
  let summary = "Let one set of warps run its epilogue while the other multiplies";
  let description = [{
    Acts on tile loops with two `turns`. The sets run their epilogues one after
    the other, which leaves the first that far ahead in every tile.
  }];
}

def LowerTileLoopsPass : QGemm_Pass<"lower-tile-loops", nvvm> {
  let summary = "Deal tiles out to blocks";
}

def LowerAsyncPass : QGemm_ChipPass<"lower-async", nvvm> {
  let summary = "Lower rings, copies and MMAs to NVVM";
}

def AllocateSharedPass : QGemm_ChipPass<"allocate-shared", nvvm> {
  let summary = "Place each `qgemm.scratch` in shared memory that is free while it lives";
}

def LowerKernelsPass : QGemm_Pass<"lower-kernels", nvvm> {
  let summary = "Give kernels pointer parameters, launch bounds and a branch for each role";
}

#endif // QGEMM_CONVERSION_KERNELPASSES_TD
