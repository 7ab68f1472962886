// RUN: qgemm-opt %s --qgemm-distribute | FileCheck %s

#at = affine_map<(i, j)[m] -> (i * 32 + j)>
#turned = affine_map<(i, j)[m] -> (j * m + i)>
#limits = affine_map<()[m] -> (m, 32)>
#layout = #qgemm.layout<[warp(2, 1), lane(8, 4)], [lane(4, 1), reg(8)]>
!tile = tensor<16x32xf32, #layout>
!row = tensor<1x32xf32, #qgemm.layout<[], [lane(4, 1), reg(8)]>>
!halves = tensor<16x32xf16, #layout>
!tall = tensor<64x32xf16, #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [lane(4, 1), reg(8)]>>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // Each lane takes and stores the root of one of its columns.
  // CHECK-LABEL: @dealt_results
  // CHECK: nvvm.barrier
  // CHECK: math.sqrt %{{.*}} : vector<1xf32>
  // CHECK-NOT: nvvm.shfl
  // CHECK: llvm.store {{.*}} : vector<1xi32>
  gpu.func @dealt_results(%b: !floats, %i: i32) kernel attributes {qgemm.warps = 2} {
    %x = qgemm.load %b[%i, %i] (%i) at #at within #limits step [1, 1] : !floats -> !tile
    %sums = qgemm.block_reduce add %x [16, 1] : !tile -> !row
    %roots = math.sqrt %sums : !row
    qgemm.store %roots, %b[%i, %i] (%i) at #at within #limits step [16, 1] : !row, !floats
    gpu.return
  }

  // Vectors need a number of rows that is a multiple of them.
  // CHECK-LABEL: @transposed_store
  // CHECK: arith.andi %{{.*}}, %c7_i32
  // CHECK: scf.if
  // CHECK-COUNT-12: nvvm.shfl.sync bfly
  // CHECK: llvm.store {{.*}} : vector<4xi32>
  // CHECK: else
  // CHECK-COUNT-8: llvm.store {{.*}} : vector<1xi16>
  gpu.func @transposed_store(%b: !qgemm.buffer<f16, 16>, %i: i32, %m: i32) kernel
      attributes {qgemm.warps = 2} {
    %x = qgemm.load %b[%i, %i] (%m) at #at within #limits step [1, 1]
        : !qgemm.buffer<f16, 16> -> !halves
    qgemm.store %x, %b[%i, %i] (%m) at #turned within #limits step [1, 1]
        : !halves, !qgemm.buffer<f16, 16>
    gpu.return
  }

  // A warp's 16 rows would fill no sector, so all warps trade them.
  // CHECK-LABEL: @transposed_store_of_warps
  // CHECK: nvvm.barrier
  // CHECK-COUNT-2: llvm.store {{.*}} : vector<4xi32>, !llvm.ptr<3>
  // CHECK: nvvm.barrier
  // CHECK-COUNT-8: llvm.load {{.*}} : !llvm.ptr<3> -> i32
  // CHECK-COUNT-2: llvm.store {{.*}} : vector<4xi32>, !llvm.ptr<1>
  gpu.func @transposed_store_of_warps(%b: !qgemm.buffer<f16, 16>, %m: i32) kernel
      attributes {qgemm.warps = 4} {
    qgemm.for_tiles(%m) within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %x = qgemm.load %b[%i, %j] (%m) at #at within #limits step [1, 1]
          : !qgemm.buffer<f16, 16> -> !tall
      qgemm.store %x, %b[%i, %j] (%m) at #turned within #limits step [1, 1]
          : !tall, !qgemm.buffer<f16, 16>
    }
    gpu.return
  }
}
