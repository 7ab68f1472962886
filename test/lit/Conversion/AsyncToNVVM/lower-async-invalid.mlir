// RUN: qgemm-opt %s --qgemm-lower-async --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

gpu.module @kernels {
  gpu.func @f(%h: !halves, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    // expected-error @+1 {{has no lowering; run --qgemm-plan-launch}}
    qgemm.copy %h[%i, %j] () at #rows within #limits to %ring[0] : !halves, !ring
    qgemm.ring.release %ring lag 0 : !ring
    gpu.return
  }
}

// -----

!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

gpu.module @kernels {
  gpu.func @f(%c: vector<4xf32>) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
    qgemm.ring.release %ring lag 0 : !ring
    // expected-error @+1 {{expected an accumulator that is distributed over 4 warps, but got 'vector<4xf32>'}}
    %d = qgemm.mma.start wgmma %a, %w into %c : !lhs, !rhs -> vector<4xf32>
    gpu.return
  }
}

// -----

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

gpu.module @kernels {
  gpu.func @f(%c: !tile, %v: vector<8xf32>) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
    %running = qgemm.mma.start wgmma %a, %w into %v : !lhs, !rhs -> vector<8xf32>
    qgemm.ring.release %ring lag 0 : !ring
    // expected-error @+1 {{expected distributed accumulators; run --qgemm-distribute}}
    %d = qgemm.mma.wait pending 0(%c : !tile)
    gpu.return
  }
}
