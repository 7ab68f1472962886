// RUN: qgemm-opt %s --qgemm-place-sums | FileCheck %s

// CHECK: %[[M:.*]] = qgemm.tmem.alloc : !qgemm.tmem<128, f32>
// CHECK: qgemm.mma.start {{.*}} into %[[M]]
// CHECK: qgemm.tmem.load %[[M]]
gpu.module @kernels {
  gpu.func @f(%a: !qgemm.shared<128x64xf16>, %c: tensor<128x128xf32>) kernel
      attributes {qgemm.warps = 4} {
    %d = qgemm.mma.start tcgen05 %a, %a into %c
        : !qgemm.shared<128x64xf16>, !qgemm.shared<128x64xf16> -> tensor<128x128xf32>
    %e = qgemm.mma.wait pending 0(%d : tensor<128x128xf32>)
    gpu.return
  }
}
