// RUN: qgemm-opt %s --qgemm-allocate-shared --split-input-file --verify-diagnostics

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@f(%b) : !floats
}
gpu.module @kernels {
  // expected-error @+1 {{expected at most the 232448 bytes of shared memory of sm_90a, but needs 300000}}
  gpu.func @f(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %area = qgemm.scratch 300000 align 16 : !llvm.ptr<3>
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// An area that lasts may be written at any time, so no barrier can free its place.
qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@f(%b) : !floats
}
gpu.module @kernels {
  // expected-error @+1 {{but needs 320000}}
  gpu.func @f(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %first = qgemm.scratch 160000 align 16 synchronized : !llvm.ptr<3>
    qgemm.scratch.free %first : !llvm.ptr<3>
    %second = qgemm.scratch 160000 align 16 : !llvm.ptr<3>
    gpu.return
  }
}
