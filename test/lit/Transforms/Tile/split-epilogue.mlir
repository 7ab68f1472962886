// RUN: qgemm-opt %s --qgemm-split-epilogue --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @two_strips
// CHECK: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
// CHECK: %[[C:.*]] = scf.for
// CHECK: qgemm.mma {{.*}} -> tensor<64x16xf32
// CHECK-DAG: %[[C0:.*]] = tensor.extract_slice %[[C]][0, 0] [64, 8]
// CHECK-DAG: %[[X0:.*]] = qgemm.load {{.*}} -> tensor<64x8xf32
// CHECK-DAG: %[[Y0:.*]] = arith.addf %[[C0]], %[[X0]]
// CHECK: qgemm.store %[[Y0]],
// CHECK-DAG: %[[EIGHT:.*]] = arith.constant 8 : i32
// CHECK-DAG: %[[J1:.*]] = arith.addi %[[J]], %[[EIGHT]]
// CHECK-DAG: %[[C1:.*]] = tensor.extract_slice %[[C]][0, 8] [64, 8]
// CHECK-DAG: %[[X1:.*]] = qgemm.load %{{.*}}[%[[I]], %[[J1]]] {{.*}} -> tensor<64x8xf32
// CHECK-DAG: %[[Y1:.*]] = arith.addf %[[C1]], %[[X1]]
// CHECK: %[[STORE_AT:.*]] = arith.addi %[[J]], %c8
// CHECK: qgemm.store %[[Y1]], %{{.*}}[%[[I]], %[[STORE_AT]]]
gpu.module @kernels {
  gpu.func @two_strips(%a: !lhs, %w: !rhs, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {strips = 2}}} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 9 : i32
      %init = arith.constant dense<0.0> : !tile
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
        %next = qgemm.mma wgmma %a, %w into %sum : !lhs, !rhs -> !tile
        scf.yield %next : !tile
      }
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
      %y = arith.addf %c, %x : !tile
      qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}
