// RUN: qgemm-opt %s --qgemm-lower-async --mlir-print-local-scope | FileCheck %s

!tile = !qgemm.shared<64x64xf32>

gpu.module @kernels {
  // A panel has 32 of the columns, and one thread starts and awaits both.
  // CHECK-LABEL: gpu.func @two_panels(
  // CHECK: qgemm.scratch 16384 align 1024
  // CHECK: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>
  // CHECK: scf.if
  // CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta
  // CHECK: %[[SECOND:.*]] = arith.addi %arg2, %c32_i32
  // CHECK: arith.constant 8192 : i32
  // CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta {{.*}}[%[[SECOND]], %arg1]
  // CHECK-NEXT: nvvm.cp.async.bulk.commit.group
  // CHECK: scf.if
  // CHECK-NEXT: nvvm.cp.async.bulk.wait_group 1 {read}
  gpu.func @two_panels(%map: !qgemm.tensor_map, %i: i32, %j: i32) kernel
      attributes {qgemm.warps = 4} {
    %tile = qgemm.local_alloc : !tile
    qgemm.proxy_fence
    qgemm.copy_out.box %tile, %map[%j, %i] : !tile
    qgemm.copy_out.wait pending 1
    gpu.return
  }
}
