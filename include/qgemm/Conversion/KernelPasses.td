#ifndef QGEMM_CONVERSION_KERNELPASSES_TD
#define QGEMM_CONVERSION_KERNELPASSES_TD

include "qgemm/Utils/PassBase.td"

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

#endif // QGEMM_CONVERSION_KERNELPASSES_TD
