// RUN: qgemm-opt %s --pass-pipeline='builtin.module(builtin.module(qgemm-lower-to-nvvm))' | FileCheck %s

// CHECK: gpu.module @theirs {
// CHECK-NEXT: gpu.func @kernel() kernel {
gpu.module @theirs {
  gpu.func @kernel() kernel {
    gpu.return
  }
}

// CHECK: module @ours
// CHECK: qgemm.plan @negate
module @ours {
  func.func @negate(%x: tensor<8xf32>) -> tensor<8xf32> {
    %y = arith.negf %x : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
