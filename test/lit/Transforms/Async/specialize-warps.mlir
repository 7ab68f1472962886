// RUN: qgemm-opt %s --qgemm-specialize-warps --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

// CHECK-LABEL: @copies_and_mmas
// CHECK: %[[RING:.*]] = qgemm.ring.create
// CHECK-NEXT: qgemm.roles warps [4, 1] {
// CHECK-NEXT: qgemm.for_tiles
// CHECK: scf.for
// CHECK-NEXT: qgemm.ring.wait %[[RING]]
// CHECK: qgemm.mma.start
// CHECK: qgemm.ring.release %[[RING]]
// CHECK: qgemm.store
// CHECK-NOT: qgemm.ring
// CHECK: }, {
// CHECK-NEXT: qgemm.for_tiles
// CHECK-NOT: tensor<
// CHECK: scf.for %[[K:[^ ]*]] =
// CHECK-NEXT: %[[COLUMN:.*]] = arith.addi %[[K]], %[[K]]
// CHECK-NEXT: qgemm.ring.acquire %[[RING]]
// CHECK-NEXT: qgemm.copy %{{.*}}, %[[COLUMN]]]
// CHECK-NEXT: qgemm.ring.commit %[[RING]]
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: qgemm.ring.drain %[[RING]]
gpu.module @kernels {
  gpu.func @copies_and_mmas(%h: !halves, %b: !floats) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 9 : i32
      %init = arith.constant dense<0.0> : !tile
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
        %column = arith.addi %k, %k : i32
        qgemm.ring.acquire %ring : !ring
        qgemm.copy %h[%i, %column] () at #rows within #limits to %ring[0] : !halves, !ring
        qgemm.ring.commit %ring : !ring
        qgemm.ring.wait %ring : !ring
        %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
        %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
        %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
        %next = qgemm.mma.wait pending 0(%running : !tile)
        qgemm.ring.release %ring lag 0 : !ring
        scf.yield %next : !tile
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    qgemm.ring.drain %ring : !ring
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: @nothing_to_copy
// CHECK-NOT: qgemm.roles
// CHECK: qgemm.load
gpu.module @kernels {
  gpu.func @nothing_to_copy(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}
