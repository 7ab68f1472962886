// RUN: qgemm-opt %s --qgemm-pair-blocks --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, k) -> (i * 512 + k)>
#limits = affine_map<() -> (256, 512)>
!buffer = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<128x64xf16>
!rhs = !qgemm.shared<256x64xf16>
!ring = !qgemm.ring<!lhs, !rhs>
!memory = !qgemm.tmem<256, f32>

gpu.module @kernels {
  // Four slots of 48 KiB become six of 32.
  // CHECK-LABEL: gpu.func @shared_weights(
  // CHECK-SAME: %[[BUFFER:[^:]*]]: {{.*}}, %[[I:[^:]*]]: i32, %[[J:[^:]*]]: i32, %[[K:[^:]*]]: i32)
  // CHECK: qgemm.ring.create depth 6 blocks 2 : !qgemm.ring<<128x64xf16>, <128x64xf16, paired>>
  // CHECK: qgemm.copy %[[BUFFER]][%[[I]], %[[K]]]
  // CHECK: gpu.cluster_block_id x
  // CHECK: %[[HALF:.*]] = arith.muli %{{.*}}, %c128
  // CHECK: %[[SKIPPED:.*]] = arith.index_castui %[[HALF]]
  // CHECK: %[[ROW:.*]] = arith.addi %[[J]], %[[SKIPPED]]
  // CHECK: qgemm.copy %[[BUFFER]][%[[ROW]], %[[K]]]
  // CHECK: qgemm.mma.start {{.*}} : !qgemm.shared<128x64xf16>, !qgemm.shared<128x64xf16, paired> -> !qgemm.tmem<256, f32>
  gpu.func @shared_weights(%h: !buffer, %i: i32, %j: i32, %k: i32) kernel attributes {qgemm.warps = 4} {
    %sums = qgemm.tmem.alloc stages 2 : !memory
    %ring = qgemm.ring.create depth 4 blocks 2 : !ring
    qgemm.copy %h[%i, %k] () at #rows within #limits to %ring[0] : !buffer, !ring
    qgemm.copy %h[%j, %k] () at #rows within #limits to %ring[1] multicast : !buffer, !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
    %c = qgemm.mma.start tcgen05 %a, %w into %sums : !lhs, !rhs -> !memory
    qgemm.ring.release %ring lag 0 deferred : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @own_weights(
  // CHECK-NOT: paired
  gpu.func @own_weights(%h: !buffer, %j: i32, %k: i32) kernel attributes {qgemm.warps = 4} {
    %sums = qgemm.tmem.alloc stages 2 : !memory
    %ring = qgemm.ring.create depth 4 blocks 2 : !ring
    qgemm.copy %h[%j, %k] () at #rows within #limits to %ring[1] : !buffer, !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
    %c = qgemm.mma.start tcgen05 %a, %w into %sums : !lhs, !rhs -> !memory
    qgemm.ring.release %ring lag 0 deferred : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @released_by_warps(
  // CHECK-NOT: paired
  gpu.func @released_by_warps() kernel attributes {qgemm.warps = 4} {
    %sums = qgemm.tmem.alloc : !memory
    %ring = qgemm.ring.create depth 4 blocks 2 : !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
    %c = qgemm.mma.start tcgen05 %a, %w into %sums : !lhs, !rhs -> !memory
    qgemm.ring.release %ring lag 0 : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @one_tile_for_both_sides(
  // CHECK-NOT: paired
  gpu.func @one_tile_for_both_sides() kernel attributes {qgemm.warps = 4} {
    %sums = qgemm.tmem.alloc stages 2 : !memory
    %ring = qgemm.ring.create depth 4 blocks 2 : !ring
    %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
    %c = qgemm.mma.start tcgen05 %a, %a into %sums : !lhs, !lhs -> !memory
    qgemm.ring.release %ring lag 0 deferred : !ring
    gpu.return
  }
}
