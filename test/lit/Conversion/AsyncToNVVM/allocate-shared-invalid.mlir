// RUN: qgemm-opt %s --qgemm-allocate-shared --split-input-file --verify-diagnostics

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@f(%b, %m) : !floats, i32
}
gpu.module @kernels {
  // expected-error @+1 {{expected at most the 232448 bytes of shared memory of sm_90a, but needs 300000}}
  gpu.func @f(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %area = qgemm.scratch 300000 align 16 : !llvm.ptr<3>
    gpu.return
  }
}
