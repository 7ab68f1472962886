// RUN: qgemm-opt %s --qgemm-promote-sums --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>
!codes = !qgemm.shared<64x128xi8>
!square = tensor<64x64xf32>
!factors = tensor<32x2xf32>
!integers = tensor<16x32xi32>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @one_mma(
  // CHECK-NEXT: %[[C:.*]] = qgemm.mma mma_sync %arg0, %arg1 into %arg2 :
  // CHECK-NEXT: qgemm.store %[[C]]
  gpu.func @one_mma(%a: !lhs, %w: !rhs, %sum: !sums, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !sums, !floats
    gpu.return
  }

  // Registers are sliced, and the MMA finds its own columns in shared memory.
  // CHECK-LABEL: gpu.func @piece(
  // CHECK: %[[W:.*]] = tensor.extract_slice %arg1[0, 32] [64, 32]
  // CHECK-NEXT: qgemm.mma wgmma_swapped %arg0 from 32, %[[W]] into %arg2
  gpu.func @piece(%a: !qgemm.shared<16x64xf16>, %w: tensor<64x64xf16>, %sum: tensor<16x64xf32>,
      %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate wgmma_swapped %a, %w into %sum from 32 depth 32
        : !qgemm.shared<16x64xf16>, tensor<64x64xf16> -> tensor<16x64xf32>
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : tensor<16x64xf32>, !floats
    gpu.return
  }

  // CHECK-LABEL: gpu.func @both_scales(
  // CHECK: %[[EXACT:.*]] = qgemm.mma wgmma %arg0, %arg0 : {{.*}} -> tensor<64x64xi32>
  // CHECK-NEXT: %[[PARTIAL:.*]] = arith.sitofp %[[EXACT]]
  // CHECK-DAG: %[[ROWS:.*]] = qgemm.block_broadcast %arg1 [1, 64]
  // CHECK-DAG: %[[COLUMNS:.*]] = qgemm.block_broadcast %arg2 [64, 1]
  // CHECK: %[[SCALE:.*]] = arith.mulf %[[ROWS]], %[[COLUMNS]]
  // CHECK-NEXT: math.fma %[[PARTIAL]], %[[SCALE]], %arg3
  gpu.func @both_scales(%a: !codes, %rows: tensor<64x1xf32>, %columns: tensor<1x64xf32>,
      %sum: !square, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate wgmma %a, %a into %sum from 0 depth 128 promote 128
        lhs_scales(%rows : tensor<64x1xf32>) rhs_scales(%columns : tensor<1x64xf32>)
        : !codes, !codes -> !square
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !square, !floats
    gpu.return
  }

  // CHECK-LABEL: gpu.func @no_scales(
  // CHECK-NEXT: %[[PARTIAL:.*]] = qgemm.mma mma_sync %arg0, %arg1 :
  // CHECK-NEXT: arith.addf %arg2, %[[PARTIAL]]
  gpu.func @no_scales(%a: !lhs, %w: !rhs, %sum: !sums, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 promote 64 : !lhs, !rhs -> !sums
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !sums, !floats
    gpu.return
  }

  // An offset multiplies the sum of a row, which is its product with ones.
  // CHECK-LABEL: gpu.func @groups_with_offsets(
  // CHECK: %[[A0:.*]] = tensor.extract_slice %arg0[0, 0] [16, 32]
  // CHECK: %[[W0:.*]] = tensor.extract_slice %arg1[0, 0] [32, 32]
  // CHECK: %[[S0:.*]] = qgemm.column %arg2[0] : tensor<32x2xf32> -> tensor<1x32xf32>
  // CHECK: %[[PARTIAL:.*]] = qgemm.mma mma_sync %[[A0]], %[[W0]] :
  // CHECK: %[[SCALES:.*]] = qgemm.block_broadcast %[[S0]]
  // CHECK: %[[SCALED:.*]] = math.fma %[[PARTIAL]], %[[SCALES]], %arg4
  // CHECK: %[[ONES:.*]] = arith.constant dense<1.0{{.*}}> : tensor<32x32xf16>
  // CHECK: %[[O0:.*]] = qgemm.column %arg3[0]
  // CHECK: %[[ROW_SUMS:.*]] = qgemm.mma mma_sync %[[A0]], %[[ONES]] :
  // CHECK: %[[OFFSETS:.*]] = qgemm.block_broadcast %[[O0]]
  // CHECK: %[[FIRST:.*]] = math.fma %[[ROW_SUMS]], %[[OFFSETS]], %[[SCALED]]
  // CHECK: tensor.extract_slice %arg0[0, 32] [16, 32]
  // CHECK: qgemm.column %arg2[1]
  // CHECK: math.fma %{{.*}}, %[[FIRST]] :
  // CHECK: qgemm.column %arg3[1]
  // CHECK: %[[SECOND:.*]] = math.fma
  // CHECK-NEXT: qgemm.store %[[SECOND]]
  gpu.func @groups_with_offsets(%a: !lhs, %w: !rhs, %s: !factors, %o: !factors,
      %sum: !sums, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 promote 32
        rhs_scales(%s : !factors) rhs_offsets(%o : !factors) : !lhs, !rhs -> !sums
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !sums, !floats
    gpu.return
  }

  // CHECK-LABEL: gpu.func @elementwise(
  // CHECK-NEXT: %[[A:.*]] = qgemm.block_broadcast %arg0 [1, 32]
  // CHECK-NEXT: math.fma %[[A]], %arg1, %arg2
  gpu.func @elementwise(%a: tensor<16x1xf32>, %w: !sums, %sum: !sums, %b: !floats, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 : tensor<16x1xf32>, !sums -> !sums
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !sums, !floats
    gpu.return
  }

  // CHECK-LABEL: gpu.func @integers(
  // CHECK-NEXT: %[[TERM:.*]] = arith.muli %arg0, %arg0
  // CHECK-NEXT: arith.addi %[[TERM]], %arg1
  gpu.func @integers(%a: !integers, %sum: !integers, %b: !qgemm.buffer<i32, 16>, %i: i32) kernel
      attributes {qgemm.warps = 4} {
    %c = qgemm.accumulate fma %a, %a into %sum from 0 depth 1 : !integers, !integers -> !integers
    qgemm.store %c, %b[%i, %i] () at #rows within #limits step [1, 1] : !integers, !qgemm.buffer<i32, 16>
    gpu.return
  }
}
