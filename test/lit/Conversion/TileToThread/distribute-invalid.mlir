// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected a tile with a layout of its shape for 4 warps, but got 'tensor<64x16xf32>'}}
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<64x16xf32>
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 2, run = 2, stages = 3, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected a tile with a layout of its shape for 2 warps}}
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected to be split already; run --qgemm-pipeline}}
    %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> !tile
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1>
#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!other = tensor<64x1xf32, #qgemm.layout<[warp(2, 1), lane(32, 1)], []>>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.schedule = #schedule} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 16] : !floats -> !other
    // expected-error @+1 {{expected layouts in which no element changes threads}}
    %y = qgemm.block_broadcast %x [1, 16] : !other -> !tile
    qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wmma, rows = 16, columns = 16, parts = 1, strips = 1,
    warps = 1, run = 4, stages = 4, cluster = 1, band = 1>
!odd = tensor<16x48xf16, #qgemm.layout<[lane(16, 2)], [lane(2, 1), reg(8), reg(3)]>>
!sums = tensor<16x16xf32, #qgemm.layout<[reg(2), lane(8, 4)], [lane(4, 1), reg(4)]>>

gpu.module @kernels {
  gpu.func @f(%a: !odd) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected layouts in which no element changes threads}}
    %c = qgemm.mma wmma %a, %a : !odd, !odd -> !sums
    gpu.return
  }
}

// -----

#schedule = #qgemm.schedule<atom = wgmma_swapped, rows = 8, columns = 64, parts = 1, strips = 1,
    warps = 4, run = 1, stages = 4, cluster = 1, band = 1,
    depth = 64, depth_run = 2, split = 1, blocks = 1>
!lhs = !qgemm.shared<8x16xf16>
!rhs = tensor<64x16xf16, #qgemm.layout<[reg(8), warp(4, 1), lane(2, 16)], [lane(16, 1)]>>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs, %sums: vector<4xf32>) kernel
      attributes {qgemm.schedule = #schedule} {
    // expected-error @+1 {{expected a layout of whole words}}
    %c = qgemm.mma.start wgmma_swapped %a, %w into %sums : !lhs, !rhs -> vector<4xf32>
    gpu.return
  }
}
