// RUN: qgemm-opt %s --qgemm-assign-layouts --split-input-file --verify-diagnostics

#schedule = #qgemm.schedule<rows = 64>

gpu.module @kernels {
  // expected-error @+1 {{expected a schedule with every field}}
  gpu.func @f() kernel
      attributes {qgemm.schedule = #schedule} {
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 8, run = 2, stages = 3, cluster = 1, band = 1>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected a result of 64x16 that divides among 8 warps}}
    %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> tensor<64x16xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs, %v: !qgemm.shared<16x32xf16, run = 4>) kernel
      attributes {qgemm.schedule = #schedule} {
    %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> tensor<64x16xf32>
    // expected-error @+1 {{expected the layout of the kernel's other MMAs}}
    %d = qgemm.mma wgmma %a, %v : !lhs, !qgemm.shared<16x32xf16, run = 4> -> tensor<64x16xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = fma, rows = 256, columns = 128, parts = 1, strips = 1,
    warps = 1, run = 2, stages = 1, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // expected-error @+1 {{expected at most 512 elements per thread, but got 1024}}
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<256x128xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = fma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 1, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected a tile whose shape divides 64x16, but got 'tensor<3x16xf32>'}}
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<3x16xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = fma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 1, cluster = 1, band = 1>

gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected one value for the whole tile}}
    %c = arith.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = mma_sync, rows = 8, columns = 24, parts = 1, strips = 1,
    warps = 3, run = 1, stages = 4, cluster = 1, band = 1,
    depth = 64, depth_run = 2, split = 1, blocks = 1>

gpu.module @kernels {
  // expected-error @+1 {{expected a tile that divides among 3 warps, but got 8x24}}
  gpu.func @f() kernel
      attributes {qgemm.schedule = #schedule} {
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = dp4a, rows = 1, columns = 1, parts = 1, strips = 1,
    warps = 1, run = 1, stages = 4, cluster = 1, band = 1>
!row = tensor<1x2048xi8>

gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.schedule = #schedule} {
    %a = arith.constant dense<1> : !row
    // expected-error @+1 {{expected an operand that divides among the threads}}
    %c = qgemm.mma dp4a %a, %a : !row, !row -> tensor<1x1xi32>
    gpu.return
  }
}
