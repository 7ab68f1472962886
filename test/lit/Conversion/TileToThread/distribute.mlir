// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: @elementwise
// A thread has two runs of two columns in each of two rows.
// CHECK-COUNT-4: llvm.load {{.*}} -> vector<2x{{.}}32>
// CHECK: math.exp %{{.*}} : vector<8xf32>
// CHECK: scf.if
// CHECK-COUNT-4: llvm.store {{.*}} : vector<2x{{.}}32>
// CHECK-NOT: tensor<
gpu.module @kernels {
  gpu.func @elementwise(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    %y = math.exp %x : !tile
    qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
#column = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], []>
!tile = tensor<64x16xf32, #layout>
!scales = tensor<64x1xf32, #column>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: @reduction_across_lanes
// CHECK-NOT: qgemm.scratch
// CHECK: nvvm.shfl.sync bfly
// CHECK-NOT: qgemm.scratch
// CHECK: gpu.return
gpu.module @kernels {
  gpu.func @reduction_across_lanes(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    %max = qgemm.block_reduce maximum %x [1, 16] : !tile -> !scales
    qgemm.store %max, %b[%i, %j] () at #rows within #limits step [1, 16] : !scales, !floats
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!one = tensor<1x1xf32, #qgemm.layout<[], []>>

// CHECK-LABEL: @reduction_across_warps
// CHECK: %[[AREA:.*]] = qgemm.scratch {{.*}} synchronized
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: nvvm.barrier
// CHECK: llvm.load {{.*}} !llvm.ptr<3>
// CHECK: qgemm.scratch.free %[[AREA]]
gpu.module @kernels {
  gpu.func @reduction_across_warps(%b: !floats, %i: i32, %j: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    %max = qgemm.block_reduce maximum %x [64, 16] : !tile -> !one
    qgemm.store %max, %b[%i, %j] () at #rows within #limits step [64, 16] : !one, !floats
    gpu.return
  }
}

// -----

#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

// CHECK-LABEL: @accumulators
// CHECK: %[[ZEROS:.*]] = arith.constant dense<0.0{{.*}}> : vector<8xf32>
// CHECK: %[[RUNNING:.*]] = qgemm.mma.start {{.*}} into %[[ZEROS]] : {{.*}} -> vector<8xf32>
// CHECK: qgemm.mma.wait pending 0(%[[RUNNING]] : vector<8xf32>)
gpu.module @kernels {
  gpu.func @accumulators(%a: !lhs, %w: !rhs) kernel attributes {qgemm.warps = 4} {
    %zeros = arith.constant dense<0.0> : !tile
    %running = qgemm.mma.start wgmma %a, %w into %zeros : !lhs, !rhs -> !tile
    %c = qgemm.mma.wait pending 0(%running : !tile)
    gpu.return
  }
}
