// RUN: qgemm-opt %s --qgemm-compensate-sums | FileCheck %s

// CHECK: scf.for {{.*}} -> (tensor<8x8xf32>, tensor<8x8xf32>)
// CHECK: math.fma
gpu.module @kernels {
  gpu.func @f(%n: i32, %a: tensor<8x1xf32>, %w: tensor<1x8xf32>, %zeros: tensor<8x8xf32>) kernel
      attributes {qgemm.warps = 4} {
    %c = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> tensor<8x8xf32> : i32 {
      %next = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 strict
          : tensor<8x1xf32>, tensor<1x8xf32> -> tensor<8x8xf32>
      scf.yield %next : tensor<8x8xf32>
    }
    gpu.return
  }
}
