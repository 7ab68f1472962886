// RUN: qgemm-opt %s --qgemm-fuse | FileCheck %s --check-prefix=FUSED
// RUN: qgemm-opt %s --qgemm-fuse --qgemm-select-schedule=chip=sm_90a --qgemm-tile \
// RUN:   --qgemm-assign-layouts --qgemm-pipeline=chip=sm_90a --qgemm-prefetch \
// RUN:   --mlir-print-local-scope | FileCheck %s

!wide = tensor<4x1024xf32>
!narrow = tensor<4x1024xbf16>

// The rows are stored as the matmul takes them, so that its loop only loads them.
// FUSED-LABEL: @scaled_rows
// FUSED: %[[ROWS:.*]] = qgemm.fusion -> tensor<4x1024xbf16> attributes {qgemm.prologue}
// FUSED: qgemm.fusion -> tensor<4x32xf32> {
// FUSED-NEXT: qgemm.product mma_sync %[[ROWS]],

// CHECK-LABEL: qgemm.plan @scaled_rows
// CHECK-NOT: workspace
// CHECK: qgemm.plan.launch
// CHECK-NOT: qgemm.plan.launch
// CHECK-LABEL: gpu.func @qgemm_scaled_rows
// CHECK: %[[LOCAL:.*]] = qgemm.local_buffer rows 4 length 1024 pitch 1032
// CHECK: qgemm.prologue shape [1, 1024] run 16
// CHECK: %[[FIRST:.*]] = qgemm.load %arg1
// CHECK: scf.for {{.*}} iter_args(%[[X:.*]] = %[[FIRST]])
// CHECK: qgemm.block_reduce add %[[X]] {{.*}} tensor<1x1024xf32, #qgemm.layout<[], [warp(2, 1), lane(32, 1), reg(16)]>>
// CHECK: qgemm.store %{{.*}}, %[[LOCAL]]
// CHECK: scf.if
// CHECK-NEXT: qgemm.store %{{.*}}, %arg3
// CHECK: qgemm.barrier
// CHECK: scf.for
// CHECK: %[[LHS:.*]] = qgemm.load %[[LOCAL]]{{.*}} side 0
// CHECK-NEXT: qgemm.mma mma_sync %[[LHS]],
func.func @scaled_rows(%x: !wide, %w: tensor<32x1024xbf16>) -> (tensor<4x32xf32>, !narrow) {
  %sums = qgemm.block_reduce add %x [1, all] : !wide -> tensor<4x1xf32>
  %each = qgemm.block_broadcast %sums [1, all] : tensor<4x1xf32> -> !wide
  %scaled = arith.divf %x, %each : !wide
  %rows = arith.truncf %scaled : !wide to !narrow
  %y = qgemm.product mma_sync %rows, %w depth 16
      {qgemm.schedule = #qgemm.schedule<columns = 32, warps = 2, teams = 1, split = 1>}
      : !narrow, tensor<32x1024xbf16> -> tensor<4x32xf32>
  return %y, %rows : tensor<4x32xf32>, !narrow
}
