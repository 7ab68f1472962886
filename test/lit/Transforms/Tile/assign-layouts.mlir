// RUN: qgemm-opt %s --qgemm-assign-layouts --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: @coalesced
// CHECK: qgemm.load {{.*}} -> tensor<16x64xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(2, 16)], [lane(16, 1), reg(4)]>>
// CHECK: qgemm.block_reduce {{.*}} -> tensor<16x4xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(2, 16)], [lane(4, 4)]>>
gpu.module @kernels {
  gpu.func @coalesced(%b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {run = 4}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [16, 64] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> tensor<16x64xf32>
      %max = qgemm.block_reduce maximum %x [1, 16] : tensor<16x64xf32> -> tensor<16x4xf32>
    }
    gpu.return
  }
}

// -----

!lhs = !qgemm.shared<64x32xf16>

// CHECK-LABEL: @accumulator
// CHECK: arith.constant {{.*}} : tensor<64x1xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>>
// CHECK: qgemm.mma {{.*}} -> tensor<64x16xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [lane(4, 1), reg(4)]>>
gpu.module @kernels {
  gpu.func @accumulator(%a: !lhs, %w: !qgemm.shared<16x32xf16, run = 4>) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {run = 4}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %ones = arith.constant dense<1.0> : tensor<64x1xf32>
      %c = qgemm.mma wgmma %a, %w : !lhs, !qgemm.shared<16x32xf16, run = 4> -> tensor<64x16xf32>
    }
    gpu.return
  }
}
