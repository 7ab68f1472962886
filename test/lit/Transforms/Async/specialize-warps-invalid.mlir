// RUN: qgemm-opt %s --qgemm-specialize-warps --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

gpu.module @kernels {
  gpu.func @f(%h: !halves, %p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    %i = llvm.load %p : !llvm.ptr -> i32
    // expected-error @+1 {{expected a role's ops to depend only on loop counters and kernel parameters}}
    qgemm.copy %h[%i, %i] () at #rows within #limits to %ring[0] : !halves, !ring
    gpu.return
  }
}

// -----

!tile = !qgemm.shared<8x8xf32, dense>
!ring = !qgemm.ring<<8x8xf32, dense>>

gpu.module @kernels {
  gpu.func @f(%i: i32) kernel attributes {qgemm.warps = 1} {
    %ring = qgemm.ring.create depth 2 : !ring
    // expected-error @+1 {{expected to be used by its own role alone}}
    %slot = qgemm.ring.slot %ring[0] : !ring -> !tile
    %column = qgemm.read %slot[%i] : !tile -> tensor<8x1xf32>
    gpu.return
  }
}
