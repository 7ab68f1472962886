// RUN: qgemm-opt %s --qgemm-pipeline --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>

gpu.module @kernels {
  gpu.func @f(%h: !halves, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {stages = 3}}} {
    // expected-error @+1 {{expected to be in an scf.for, next to the MMAs that use it}}
    %a = qgemm.stage %h[%i, %j] () at #rows within #limits : !halves -> !lhs
    gpu.return
  }
}
