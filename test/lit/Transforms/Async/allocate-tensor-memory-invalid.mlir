// RUN: qgemm-opt %s --qgemm-allocate-tensor-memory --verify-diagnostics

!wide = !qgemm.tmem<256, f32>
!sums = tensor<128x256xf32>

gpu.module @kernels {
  // expected-error @+1 {{expected at most 512 columns of tensor memory, but needs 768}}
  gpu.func @f() kernel attributes {qgemm.warps = 4} {
    %a = qgemm.tmem.alloc : !wide
    %b = qgemm.tmem.alloc : !wide
    %c = qgemm.tmem.alloc : !wide
    %from_a = qgemm.tmem.load %a : !wide -> !sums
    %from_b = qgemm.tmem.load %b : !wide -> !sums
    %from_c = qgemm.tmem.load %c : !wide -> !sums
    gpu.return
  }
}
