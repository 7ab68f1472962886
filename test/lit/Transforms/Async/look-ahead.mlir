// RUN: qgemm-opt %s --qgemm-look-ahead --mlir-print-local-scope | FileCheck %s

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
#column = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>
!tile = tensor<64x16xf32, #layout>
!scales = tensor<64x1xf32, #column>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!batch = !qgemm.shared<64x8xf32, dense>
!ring = !qgemm.ring<!lhs, !rhs>
!batches = !qgemm.ring<!batch>

gpu.module @kernels {
  // CHECK-LABEL: @waits_move_behind_the_mma
  // CHECK-SAME: %[[STEPS:[^:]*]]: i32
  // CHECK: %[[RING:.*]] = qgemm.ring.create depth 3
  // CHECK: %[[BATCHES:.*]] = qgemm.ring.create depth 2
  // CHECK: qgemm.ring.peek %[[RING]]
  // CHECK: scf.for %[[K:[^ ]*]] =
  // CHECK: qgemm.ring.wait %[[RING]] peeked
  // CHECK-NEXT: qgemm.mma.start
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: qgemm.ring.wait %[[BATCHES]] :
  // CHECK-NEXT: }
  // CHECK-NEXT: qgemm.ring.slot %[[BATCHES]]
  // CHECK-NEXT: qgemm.read
  // CHECK-NEXT: %[[NEXT:.*]] = arith.addi %[[K]], %c1
  // CHECK-NEXT: %[[EXISTS:.*]] = arith.cmpi slt, %[[NEXT]], %[[STEPS]]
  // CHECK-NEXT: scf.if %[[EXISTS]]
  // CHECK-NEXT: qgemm.ring.peek %[[RING]]
  // CHECK-NEXT: }
  // CHECK-NEXT: qgemm.mma.wait
  gpu.func @waits_move_behind_the_mma(%steps: i32, %a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {horizon = 2}}} {
    %ring = qgemm.ring.create depth 3 : !ring
    %batches = qgemm.ring.create depth 2 : !batches
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %eight = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %column = arith.remui %k, %eight : i32
      %starts = arith.cmpi eq, %column, %zero : i32
      scf.if %starts {
        qgemm.ring.wait %batches : !batches
      }
      qgemm.ring.wait %ring : !ring
      %batch = qgemm.ring.slot %batches[0] awaited : !batches -> !batch
      %s = qgemm.read %batch[%column] : !batch -> !scales
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      qgemm.ring.release %ring lag 0 : !ring
      %each = qgemm.block_broadcast %s [1, 16] : !scales -> !tile
      %next = arith.mulf %step, %each : !tile
      scf.yield %next : !tile
    }
    gpu.return
  }

  // CHECK-LABEL: @sums_alternate
  // CHECK: iter_args(%[[SUM:[^ ]*]] = {{.*}}, %[[A:[^ ]*]] = {{.*}}, %[[B:[^ ]*]] =
  // CHECK: %[[FIRST:.*]] = qgemm.mma.start {{.*}} into %[[A]] overwrite
  // CHECK-NEXT: %[[SECOND:.*]] = qgemm.mma.start {{.*}} into %[[B]] overwrite :
  // CHECK: %[[ONE:.*]] = qgemm.mma.wait pending 1(%[[FIRST]]
  // CHECK-NEXT: arith.addf %[[SUM]], %[[ONE]]
  // CHECK-NEXT: %[[TWO:.*]] = qgemm.mma.wait pending 0(%[[SECOND]]
  // CHECK: scf.yield %{{.*}}, %[[ONE]], %[[TWO]]
  gpu.func @sums_alternate(%steps: i32, %a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {horizon = 3}}} {
    %ring = qgemm.ring.create depth 3 : !ring
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %init = arith.constant dense<0.0> : !tile
    %c:2 = scf.for %k = %zero to %steps step %one
        iter_args(%sum = %init, %scratch = %init) -> (!tile, !tile) : i32 {
      qgemm.ring.wait %ring : !ring
      %first = qgemm.mma.start wgmma %a, %w into %scratch overwrite : !lhs, !rhs -> !tile
      %x = qgemm.mma.wait pending 0(%first : !tile)
      %half = arith.addf %sum, %x : !tile
      %second = qgemm.mma.start wgmma %a, %w into %x overwrite after(%half : !tile)
          : !lhs, !rhs -> !tile
      %y = qgemm.mma.wait pending 0(%second : !tile)
      qgemm.ring.release %ring lag 0 : !ring
      %next = arith.addf %half, %y : !tile
      scf.yield %next, %y : !tile, !tile
    }
    gpu.return
  }

  // The only slot cannot be filled before it has been released.
  // CHECK-LABEL: @one_slot
  // CHECK-NOT: peek
  gpu.func @one_slot(%steps: i32, %a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {horizon = 2}}} {
    %ring = qgemm.ring.create depth 1 : !ring
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      qgemm.ring.wait %ring : !ring
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      qgemm.ring.release %ring lag 0 : !ring
      scf.yield %step : !tile
    }
    gpu.return
  }
}
