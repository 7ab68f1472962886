// RUN: qgemm-opt %s --qgemm-attach-target=chip=sm_90a --qgemm-threads-to-llvm | FileCheck %s --implicit-check-not=__nv_

// CHECK: gpu.module @kernels [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx86">]
gpu.module @kernels {
  // CHECK-LABEL: llvm.func @attributes
  // CHECK-SAME: %arg2: i64,
  // CHECK-SAME: %arg3: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, llvm.readonly, nvvm.grid_constant},
  // CHECK-SAME: %arg4: i64)
  // CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 384, 1, 1>
  gpu.func @attributes(
      %out: memref<f32>,
      %map: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, llvm.readonly},
      %size: index) kernel attributes {nvvm.maxntid = array<i32: 384, 1, 1>} {
    gpu.return
  }

  // CHECK-LABEL: llvm.func @no_libdevice
  // CHECK: llvm.intr.sqrt
  // CHECK: llvm.intr.roundeven
  // CHECK: llvm.intr.maxnum
  func.func @no_libdevice(%x: f32) -> f32 {
    %0 = math.sqrt %x : f32
    %1 = math.roundeven %0 : f32
    %2 = arith.maxnumf %1, %x : f32
    return %2 : f32
  }
}

// CHECK-LABEL: func.func @host
// CHECK-NEXT: math.sqrt
func.func @host(%x: f32) -> f32 {
  %0 = math.sqrt %x : f32
  return %0 : f32
}
