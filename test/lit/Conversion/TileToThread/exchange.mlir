// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics | FileCheck %s

#at = affine_map<(i, j) -> (i * 8 + j)>
#limits = affine_map<() -> (16, 8)>
!tile = tensor<16x8xf32, #qgemm.layout<[lane(16, 2)], [warp(2, 1), lane(2, 1), reg(2)]>>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // CHECK-LABEL: @registers_lanes_and_warps
  // CHECK: vector.shuffle %{{.*}} [1, 0]
  // CHECK-COUNT-2: nvvm.shfl.sync idx
  // CHECK: llvm.store {{.*}} : vector<2xi32>, !llvm.ptr<3>
  // CHECK: llvm.load {{.*}} : !llvm.ptr<3> -> vector<2xi32>
  gpu.func @registers_lanes_and_warps(%b: !floats, %i: i32) kernel attributes {qgemm.warps = 2} {
    %w = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !floats -> !tile
    %x = qgemm.exchange %w from [1, 0, 3, 2, 5, 4, 7, 6] : !tile
    %y = qgemm.exchange %x from [0, 1, 0, 1, 4, 5, 4, 5] : !tile
    %z = qgemm.exchange %y from [4, 5, 6, 7, 0, 1, 2, 3] : !tile
    qgemm.store %z, %b[%i, %i] () at #at within #limits step [1, 1] : !tile, !floats
    gpu.return
  }

  // Only the second lane of a row takes its first register from the other tile.
  // CHECK-LABEL: @registers_that_differ_by_lane
  // CHECK-NOT: nvvm.shfl
  // CHECK: arith.select %{{.*}} : i32
  // CHECK-NOT: arith.select
  // CHECK: gpu.return
  gpu.func @registers_that_differ_by_lane(%b: !floats, %c: !floats, %i: i32) kernel
      attributes {qgemm.warps = 2} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !floats -> !tile
    %y = qgemm.load %c[%i, %i] () at #at within #limits step [1, 1] : !floats -> !tile
    %z = qgemm.exchange %x, %y from [0, 1, 10, 3, 4, 5, 14, 7] : !tile
    qgemm.store %z, %b[%i, %i] () at #at within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

func.func @past_the_sources(%x: tensor<8x2xf32>) {
  // expected-error @+1 {{expected 2 columns below 2}}
  %y = qgemm.exchange %x from [1, 2] : tensor<8x2xf32>
  return
}

// -----

func.func @wide_elements(%x: tensor<8x2xf64>) {
  // expected-error @+1 {{expected elements of at most 32 bits}}
  %y = qgemm.exchange %x from [1, 0] : tensor<8x2xf64>
  return
}
