// RUN: qgemm-opt %s --qgemm-pipeline --split-input-file --verify-diagnostics

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>

gpu.module @kernels {
  gpu.func @f(%h: !halves, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected to be in an scf.for, next to the MMAs that use it}}
    %a = qgemm.stage %h[%i, %j] () at #rows within #limits : !halves -> !lhs
    gpu.return
  }
}
