// RUN: qgemm-opt %s --qgemm-assign-roles | FileCheck %s

// CHECK: qgemm.roles warps [4, 1]
// CHECK: qgemm.ring.acquire {{.*}}qgemm.role = 1
gpu.module @kernels {
  gpu.func @f() kernel
      attributes {qgemm.warps = 4} {
    %r = qgemm.ring.create depth 2 : !qgemm.ring<<8x8xf32>>
    qgemm.ring.acquire %r : !qgemm.ring<<8x8xf32>>
    gpu.return
  }
}
