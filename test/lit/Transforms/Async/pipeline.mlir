// RUN: qgemm-opt %s --qgemm-pipeline --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @one_mma_stays_in_flight
// CHECK: %[[RING:.*]] = qgemm.ring.create depth 3 : !qgemm.ring<<64x32xf16>, <16x32xf16>>
// CHECK: %[[RUNNING:.*]] = scf.for {{.*}} iter_args(%[[SUM:[^ ]*]] =
// CHECK: qgemm.ring.acquire %[[RING]]
// CHECK: qgemm.copy {{.*}} to %[[RING]][0]
// CHECK: qgemm.copy {{.*}} to %[[RING]][1]
// CHECK: qgemm.ring.commit %[[RING]]
// CHECK: qgemm.ring.wait %[[RING]]
// CHECK: %[[A:.*]] = qgemm.ring.slot %[[RING]][0] awaited
// CHECK: %[[W:.*]] = qgemm.ring.slot %[[RING]][1] awaited
// CHECK: qgemm.mma.start wgmma %[[A]], %[[W]] into %[[SUM]] :
// CHECK: qgemm.mma.wait pending 1()
// CHECK: scf.if
// CHECK-NEXT: qgemm.ring.release %[[RING]] lag 1
// CHECK: %[[C:.*]] = qgemm.mma.wait pending 0(%[[RUNNING]] :
// CHECK: qgemm.ring.release %[[RING]] lag 0
// CHECK: qgemm.store %[[C]],
gpu.module @kernels {
  gpu.func @one_mma_stays_in_flight(%h: !halves, %b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {stages = 3}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %a = qgemm.stage %h[%i, %k] () at #rows within #limits : !halves -> !lhs
      %w = qgemm.stage %h[%j, %k] () at #rows within #limits : !halves -> !rhs
      %next = qgemm.mma wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      scf.yield %next : !tile
    }
    qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @one_stage_is_freed_at_once
// CHECK: qgemm.ring.create depth 1
// CHECK: qgemm.mma.start
// CHECK-NEXT: qgemm.mma.wait pending 0(
// CHECK-NEXT: qgemm.ring.release %{{.*}} lag 0
// CHECK: scf.yield
gpu.module @kernels {
  gpu.func @one_stage_is_freed_at_once(%h: !halves, %b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %a = qgemm.stage %h[%i, %k] () at #rows within #limits : !halves -> !lhs
      %w = qgemm.stage %h[%j, %k] () at #rows within #limits : !halves -> !rhs
      %next = qgemm.mma wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      scf.yield %next : !tile
    }
    qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @sums_that_are_read_each_step
// CHECK: %[[RING:.*]] = qgemm.ring.create depth 3 blocks 2
// CHECK: qgemm.copy {{.*}} to %[[RING]][1] multicast
// CHECK: %[[RUNNING:.*]] = qgemm.mma.start {{.*}} overwrite
// CHECK-NEXT: %[[STEP:.*]] = qgemm.mma.wait pending 0(%[[RUNNING]] :
// CHECK-NEXT: qgemm.ring.release %[[RING]] lag 0
// CHECK-NEXT: arith.addf %{{.*}}, %[[STEP]]
// CHECK: scf.yield
// CHECK: qgemm.ring.drain %[[RING]]
gpu.module @kernels {
  gpu.func @sums_that_are_read_each_step(%h: !halves, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {stages = 3}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 16] by #qgemm.persistent<multicast = 2, band = 2> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 9 : i32
      %init = arith.constant dense<0.0> : !tile
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
        %a = qgemm.stage %h[%i, %k] () at #rows within #limits : !halves -> !lhs
        %w = qgemm.stage %h[%j, %k] () at #rows within #limits multicast : !halves -> !rhs
        %step = qgemm.mma wgmma %a, %w : !lhs, !rhs -> !tile
        %next = arith.addf %sum, %step : !tile
        scf.yield %next : !tile
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}
