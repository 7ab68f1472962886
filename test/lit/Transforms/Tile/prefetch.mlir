// RUN: qgemm-opt %s --qgemm-prefetch --split-input-file --mlir-print-local-scope | FileCheck %s

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
#column = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>
!tile = tensor<64x16xf32, #layout>
!scales = tensor<64x1xf32, #column>
!row = tensor<1x16xf32, #qgemm.layout<[], [reg(2), lane(4, 1), reg(2)]>>
!floats = !qgemm.buffer<f32, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @scales_get_a_ring
// CHECK: %[[RING:.*]] = qgemm.ring.create depth 2 : !qgemm.ring<<64x8xf32, dense>>
// CHECK: scf.for %[[K:[^ ]*]] =
// CHECK: %[[COLUMN:.*]] = arith.remui %[[K]], %c8
// CHECK: %[[FULL:.*]] = arith.cmpi eq, %[[COLUMN]], %c7
// CHECK: %[[LAST:.*]] = arith.cmpi eq, %[[K]], %c8
// CHECK: %[[ENDS:.*]] = arith.ori %[[FULL]], %[[LAST]]
// CHECK: %[[STARTS:.*]] = arith.cmpi eq, %[[COLUMN]], %c0
// CHECK: scf.if %[[STARTS]]
// CHECK: qgemm.ring.acquire %[[RING]]
// CHECK: qgemm.copy_elements %{{.*}}, %[[K]]] {{.*}}(d0 * 9 + d1){{.*}}(200, 9)
// CHECK: qgemm.ring.commit %[[RING]]
// CHECK: qgemm.ring.wait %[[RING]]
// CHECK: %[[SLOT:.*]] = qgemm.ring.slot %[[RING]][0] awaited
// CHECK: %[[S:.*]] = qgemm.read %[[SLOT]][%[[COLUMN]]]
// CHECK: qgemm.block_broadcast %[[S]]
// CHECK: scf.if %[[ENDS]]
// CHECK-NEXT: qgemm.ring.release %[[RING]] lag 0
gpu.module @kernels {
  gpu.func @scales_get_a_ring(%a: !lhs, %w: !rhs, %b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %s = qgemm.load %b[%i, %j] (%k) at affine_map<(i, j)[k] -> (i * 9 + k)>
          within affine_map<()[k] -> (200, 64)> step [1, 16] : !floats -> !scales
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      %each = qgemm.block_broadcast %s [1, 16] : !scales -> !tile
      %next = arith.mulf %step, %each : !tile
      scf.yield %next : !tile
    }
    gpu.return
  }

  // CHECK-LABEL: @scales_of_columns_lie_together
  // CHECK: qgemm.ring.create depth 2 : !qgemm.ring<<16x8xf32, run = 1, dense>>
  gpu.func @scales_of_columns_lie_together(%a: !lhs, %w: !rhs, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %s = qgemm.load %b[%i, %i] (%k) at affine_map<(i, j)[k] -> (j * 9 + k)>
          within affine_map<()[k] -> (200, 64)> step [64, 1] : !floats -> !row
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      %each = qgemm.block_broadcast %s [64, 1] : !row -> !tile
      %next = arith.mulf %step, %each : !tile
      scf.yield %next : !tile
    }
    gpu.return
  }
}

// -----

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
#column = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>
!tile = tensor<64x16xf32, #layout>
!scales = tensor<64x1xf32, #column>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @narrow_scales_come_one_step_early
// CHECK-NOT: qgemm.ring
// CHECK: %[[FIRST:.*]] = qgemm.load
// CHECK: scf.for %[[K:[^ ]*]] = {{.*}}, %[[S:[^ ]*]] = %[[FIRST]])
// CHECK: %[[AFTER:.*]] = arith.addi %[[K]],
// CHECK: %[[INSIDE:.*]] = arith.select %{{.*}}, %[[AFTER]], %[[K]]
// CHECK: %[[NEXT:.*]] = qgemm.load {{.*}} (%[[INSIDE]])
// CHECK: arith.extf %[[S]]
// CHECK: scf.yield %{{.*}}, %[[NEXT]]
gpu.module @kernels {
  gpu.func @narrow_scales_come_one_step_early(%a: !lhs, %w: !rhs, %b: !halves, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %s = qgemm.load %b[%i, %j] (%k) at affine_map<(i, j)[k] -> (i * 9 + k)>
          within affine_map<()[k] -> (200, 64)> step [1, 16] : !halves -> tensor<64x1xf16, #column>
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      %wide = arith.extf %s : tensor<64x1xf16, #column> to !scales
      %each = qgemm.block_broadcast %wide [1, 16] : !scales -> !tile
      %next = arith.mulf %step, %each : !tile
      scf.yield %next : !tile
    }
    gpu.return
  }
}

// -----

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
#column = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>
!tile = tensor<64x16xf32, #layout>
!scales = tensor<64x1xf32, #column>
!offsets = tensor<64x1xi64, #column>
!floats = !qgemm.buffer<f32, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// A copy into a ring would lose them.
// CHECK-LABEL: @offsets_stay_with_their_load
// CHECK-NOT: qgemm.ring.create
// CHECK: qgemm.load {{.*}} offsets(
gpu.module @kernels {
  gpu.func @offsets_stay_with_their_load(%o: !offsets,
      %a: !lhs, %w: !rhs, %b: !floats, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 9 : i32
    %init = arith.constant dense<0.0> : !tile
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
      %s = qgemm.load %b[%i, %j] (%k) at affine_map<(i, j)[k] -> (i * 9 + k)>
          within affine_map<()[k] -> (200, 64)> step [1, 16] offsets(%o : !offsets)
          : !floats -> !scales
      %running = qgemm.mma.start wgmma %a, %w into %sum : !lhs, !rhs -> !tile
      %step = qgemm.mma.wait pending 0(%running : !tile)
      %each = qgemm.block_broadcast %s [1, 16] : !scales -> !tile
      %next = arith.mulf %step, %each : !tile
      scf.yield %next : !tile
    }
    gpu.return
  }
}
