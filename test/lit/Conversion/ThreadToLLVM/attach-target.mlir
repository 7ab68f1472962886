// RUN: qgemm-opt %s --qgemm-attach-target=chip=sm_90a | FileCheck %s
// RUN: qgemm-opt %s --qgemm-attach-target=chip=sm_80 --verify-diagnostics

// CHECK: gpu.module @retargeted [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx86">]
gpu.module @retargeted [#nvvm.target<chip = "sm_70">] {
}

// CHECK: gpu.module @hopper [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx86">]
gpu.module @hopper {
  gpu.func @fence() kernel {
    // expected-error @below {{but got sm_80; the first that has it is sm_90a}}
    nvvm.wgmma.fence.aligned
    gpu.return
  }
}
