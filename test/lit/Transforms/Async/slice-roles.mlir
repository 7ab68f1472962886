// RUN: qgemm-opt %s --qgemm-slice-roles | FileCheck %s

// CHECK: }, {
// CHECK: qgemm.barrier
gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      qgemm.barrier {qgemm.role = 1}
    }, {
    ^bb0:
    }
    gpu.return
  }
}
