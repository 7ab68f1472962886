// RUN: qgemm-opt %s --qgemm-assign-layouts --split-input-file --verify-diagnostics

gpu.module @kernels {
  // expected-error @+1 {{expected 1 to 32 warps that divide into 1, 2, 4 or 8 teams, but got 0 and 1}}
  gpu.func @f() kernel attributes {qgemm.warps = 0} {
    gpu.return
  }
}

// -----

!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 8, qgemm.decisions = {mma = {run = 2}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      // expected-error @+1 {{expected a result of 64x16 that divides among 8 warps}}
      %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> tensor<64x16xf32>
    }
    gpu.return
  }
}

// -----

!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs, %v: !qgemm.shared<16x32xf16, run = 4>) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {run = 2}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> tensor<64x16xf32>
      // expected-error @+1 {{expected the layout of the kernel's other MMAs}}
      %d = qgemm.mma wgmma %a, %v : !lhs, !qgemm.shared<16x32xf16, run = 4> -> tensor<64x16xf32>
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // expected-error @+1 {{expected at most 512 elements per thread, but got 1024}}
  gpu.func @f(%b: !floats) kernel
      attributes {qgemm.warps = 1, qgemm.decisions = {mma = {run = 2}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [256, 128] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<256x128xf32>
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {run = 2}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      // expected-error @+1 {{expected a tile whose shape divides 64x16, but got 'tensor<3x16xf32>'}}
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<3x16xf32>
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {run = 2}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      // expected-error @+1 {{expected one value for the whole tile}}
      %c = arith.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32>
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected a tile that divides among 3 warps, but got 8x24}}
  gpu.func @f() kernel attributes {qgemm.warps = 3} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [8, 24] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
    }
    gpu.return
  }
}

// -----

!row = tensor<1x2048xi8>

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [1, 1] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %a = arith.constant dense<1> : !row
      // expected-error @+1 {{expected a multiple of four times the depth_run along K, but got 'tensor<1x2048xi8>'}}
      %c = qgemm.mma dp4a %a, %a : !row, !row -> tensor<1x1xi32>
    }
    gpu.return
  }
}
