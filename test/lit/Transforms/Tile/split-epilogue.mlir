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
// CHECK: %[[X0:.*]] = qgemm.load {{.*}} -> tensor<64x8xf32
// CHECK: %[[C0:.*]] = tensor.extract_slice %[[C]][0, 0] [64, 8]
// CHECK: %[[Y0:.*]] = arith.addf %[[C0]], %[[X0]]
// CHECK: qgemm.store %[[Y0]],
// CHECK: %[[EIGHT:.*]] = arith.constant 8 : i32
// CHECK: %[[J1:.*]] = arith.addi %[[J]], %[[EIGHT]]
// CHECK: %[[X1:.*]] = qgemm.load %{{.*}}[%[[I]], %[[J1]]] {{.*}} -> tensor<64x8xf32
// CHECK: %[[C1:.*]] = tensor.extract_slice %[[C]][0, 8] [64, 8]
// CHECK: %[[Y1:.*]] = arith.addf %[[C1]], %[[X1]]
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

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!column = tensor<64x1xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>>
!tall = tensor<256x64xf32,
    #qgemm.layout<[reg(32), lane(4, 1), reg(2)], [warp(4, 1), lane(8, 4), reg(2)]>>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // CHECK-LABEL: @ops_that_span_strips
  // CHECK: %[[C:.*]] = scf.for
  // CHECK: %[[SUMS:.*]] = qgemm.block_reduce add %[[C]] [1, 16]
  // CHECK: %[[SECOND:.*]] = tensor.extract_slice %[[C]][0, 8]
  // CHECK: qgemm.exchange %[[SECOND]] from [0, 1, 2, 3, 4, 5, 6, 7]
  // CHECK-COUNT-2: qgemm.store {{.*}} : tensor<64x8xf32
  // CHECK: qgemm.store %[[SUMS]]
  gpu.func @ops_that_span_strips(%init: !floats, %b: !floats, %n: i32) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {strips = 2}}} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zeros = arith.constant dense<0.0> : !tile
      %c = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> !tile : i32 {
        scf.yield %sum : !tile
      }
      %sums = qgemm.block_reduce add %c [1, 16] : !tile -> !column
      qgemm.store %sums, %b[%i, %j] () at #rows within #limits step [1, 16] : !column, !floats
      %y = qgemm.exchange %c from [8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7] : !tile
      qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // The sums and the load take 128 registers each.
  // CHECK-LABEL: @rows_as_registers_need
  // CHECK: qgemm.load {{.*}} -> tensor<32x64xf32
  // CHECK-NOT: qgemm.load
  // CHECK: qgemm.store {{.*}} : tensor<32x64xf32
  // CHECK: qgemm.load {{.*}} -> tensor<32x64xf32
  gpu.func @rows_as_registers_need(%b: !floats, %n: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [256, 64] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zeros = arith.constant dense<0.0> : !tall
      %c = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> !tall : i32 {
        scf.yield %sum : !tall
      }
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tall
      %y = arith.addf %c, %x : !tall
      qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tall, !floats
    }
    gpu.return
  }
}
