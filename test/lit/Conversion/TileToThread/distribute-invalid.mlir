// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected a tile with a layout of its shape for 4 warps, but got 'tensor<64x16xf32>'}}
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<64x16xf32>
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 2} {
    // expected-error @+1 {{expected a tile with a layout of its shape for 2 warps}}
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    gpu.return
  }
}

// -----

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected to be split already; run --qgemm-pipeline}}
    %c = qgemm.mma wgmma %a, %w : !lhs, !rhs -> !tile
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!other = tensor<64x1xf32, #qgemm.layout<[warp(2, 1), lane(32, 1)], []>>

gpu.module @kernels {
  gpu.func @f(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 16] : !floats -> !other
    // expected-error @+1 {{expected layouts in which no element changes threads}}
    %y = qgemm.block_broadcast %x [1, 16] : !other -> !tile
    qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

!odd = tensor<16x48xf16, #qgemm.layout<[lane(16, 2)], [lane(2, 1), reg(8), reg(3)]>>
!sums = tensor<16x16xf32, #qgemm.layout<[reg(2), lane(8, 4)], [lane(4, 1), reg(4)]>>

gpu.module @kernels {
  gpu.func @f(%a: !odd) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected layouts in which no element changes threads}}
    %c = qgemm.mma wmma %a, %a : !odd, !odd -> !sums
    gpu.return
  }
}

// -----

!lhs = !qgemm.shared<8x16xf16>
!rhs = tensor<64x16xf16, #qgemm.layout<[reg(8), warp(4, 1), lane(2, 16)], [lane(16, 1)]>>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs, %sums: vector<4xf32>) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected a layout of whole words}}
    %c = qgemm.mma.start wgmma_swapped %a, %w into %sums : !lhs, !rhs -> vector<4xf32>
    gpu.return
  }
}
