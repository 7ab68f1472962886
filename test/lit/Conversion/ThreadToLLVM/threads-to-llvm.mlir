// RUN: qgemm-opt %s --qgemm-threads-to-llvm | FileCheck %s --implicit-check-not=__nv_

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

  // CHECK-LABEL: llvm.func @control_flow
  // CHECK: nvvm.read.ptx.sreg.tid.x
  // CHECK: %[[MORE:.*]] = llvm.icmp "slt" %{{.*}}, %arg0 : i64
  // CHECK: llvm.cond_br %[[MORE]]
  // CHECK: nvvm.barrier
  gpu.func @control_flow(%n: index) kernel {
    %first = gpu.thread_id x
    %step = arith.constant 32 : index
    scf.for %i = %first to %n step %step {
      gpu.barrier
    }
    gpu.return
  }

  // CHECK-LABEL: llvm.func @warp_sum
  // CHECK-COUNT-5: nvvm.shfl.sync bfly
  // CHECK-NOT: nvvm.shfl
  func.func @warp_sum(%x: f32) -> f32 {
    %0 = gpu.subgroup_reduce add %x : (f32) -> f32
    return %0 : f32
  }

  // CHECK-LABEL: llvm.func @matrix
  // CHECK-COUNT-2: llvm.load {{.*}} -> vector<4xf32>
  func.func @matrix(%m: memref<2x4xf32>, %pad: f32) -> vector<2x4xf32> {
    %c0 = arith.constant 0 : index
    %0 = vector.transfer_read %m[%c0, %c0], %pad {in_bounds = [true, true]} : memref<2x4xf32>, vector<2x4xf32>
    return %0 : vector<2x4xf32>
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
