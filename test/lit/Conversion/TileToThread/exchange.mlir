// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics | FileCheck %s

#at = affine_map<(i, j) -> (i * 32 + j)>
#limits = affine_map<() -> (8, 32)>
!tile = tensor<8x32xf32, #qgemm.layout<[lane(8, 4)], [warp(4, 1), lane(4, 1), reg(2)]>>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: @registers_lanes_and_warps
// CHECK: vector.shuffle %{{.*}} [1, 0]
// CHECK-COUNT-2: nvvm.shfl.sync idx
// CHECK-COUNT-2: llvm.store {{.*}} : i32, !llvm.ptr<3>
// CHECK-COUNT-2: llvm.load {{.*}} : !llvm.ptr<3> -> i32
gpu.module @kernels {
  gpu.func @registers_lanes_and_warps(%b: !floats, %i: i32) kernel attributes {qgemm.warps = 4} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !floats -> !tile
    %y = qgemm.exchange %x clear 2 flip 1 : !tile
    %z = qgemm.exchange %y clear 0 flip 16 : !tile
    qgemm.store %z, %b[%i, %i] () at #at within #limits step [1, 1] : !tile, !floats
    gpu.return
  }
}

// -----

func.func @partial_block(%x: tensor<8x48xf32>) {
  // expected-error @+1 {{expected a multiple of 32 columns}}
  %y = qgemm.exchange %x clear 0 flip 16 : tensor<8x48xf32>
  return
}

// -----

func.func @wide_elements(%x: tensor<8x32xf64>) {
  // expected-error @+1 {{expected elements of at most 32 bits}}
  %y = qgemm.exchange %x clear 0 flip 16 : tensor<8x32xf64>
  return
}
