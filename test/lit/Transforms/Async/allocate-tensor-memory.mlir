// RUN: qgemm-opt %s --qgemm-allocate-tensor-memory | FileCheck %s

// CHECK: qgemm.tmem.alloc at 0
gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.warps = 4} {
    %m = qgemm.tmem.alloc : !qgemm.tmem<64, f32>
    gpu.return
  }
}
