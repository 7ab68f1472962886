// The pipeline gives the same kernel when it resumes from a later level.
// DEFINE: %{graph} = qgemm-opt %s --qgemm-normalize --qgemm-place-scales --qgemm-fuse --qgemm-select-schedule
// DEFINE: %{layouts} = %{graph} --qgemm-tile --qgemm-assign-layouts --qgemm-split-epilogue
// DEFINE: %{finish} = qgemm-opt --qgemm-lower-to-nvvm | qgemm-translate --emit-ptx
// RUN: cat %s | %{finish} > %t
// RUN: %{layouts} | %{finish} | diff - %t
// RUN: %{layouts} --qgemm-pipeline | %{finish} | diff - %t
// RUN: %{layouts} --qgemm-pipeline --qgemm-specialize-warps --qgemm-plan-launch | %{finish} | diff - %t

// Edits and omissions that would give wrong numbers are refused.
// RUN: %{graph} --qgemm-tile | sed 's/shape \[128,/shape [64,/' | not qgemm-opt --qgemm-lower-to-nvvm 2>&1 | FileCheck %s --check-prefix=ROWS
// ROWS: expected a result of 64x128 that divides among
// RUN: %{graph} | sed 's/run = 4/run = 1/' | not qgemm-opt --qgemm-tile --qgemm-assign-layouts 2>&1 | FileCheck %s --check-prefix=SHORT
// SHORT: expected a result of 128x128 that divides among
// RUN: not %{layouts} --qgemm-pipeline --qgemm-plan-launch 2>&1 | FileCheck %s --check-prefix=ROLES
// ROLES: has a ring, but no warps that fill it; run --qgemm-specialize-warps

func.func @linear(%x: tensor<?x256xbf16>, %w: tensor<128x256xbf16>) -> tensor<?x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<rows = 128, columns = 128, strips = 2>}
      : tensor<?x256xbf16>, tensor<128x256xbf16> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}
