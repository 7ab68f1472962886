// RUN: qgemm-opt %s --qgemm-specialize-warps --split-input-file --verify-diagnostics

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

gpu.module @kernels {
  gpu.func @f(%h: !halves, %p: !llvm.ptr) kernel
      attributes {qgemm.schedule = #schedule} {
    %ring = qgemm.ring.create depth 3 : !ring
    %i = llvm.load %p : !llvm.ptr -> i32
    // expected-error @+1 {{expected copies that depend only on loop counters and kernel parameters}}
    qgemm.copy %h[%i, %i] () at #rows within #limits to %ring[0] : !halves, !ring
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = fma, rows = 1, columns = 2, parts = 1, strips = 1,
    warps = 1, run = 2, stages = 1, cluster = 1, band = 1>
!tile = !qgemm.shared<8x8xf32, dense>
!ring = !qgemm.ring<<8x8xf32, dense>>

gpu.module @kernels {
  gpu.func @f(%i: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    %ring = qgemm.ring.create depth 2 : !ring
    // expected-error @+1 {{expected to be awaited before it is read}}
    %slot = qgemm.ring.slot %ring[0] : !ring -> !tile
    %column = qgemm.read %slot[%i] : !tile -> tensor<8x1xf32>
    gpu.return
  }
}
