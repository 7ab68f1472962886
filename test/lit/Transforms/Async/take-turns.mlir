// RUN: qgemm-opt %s --qgemm-take-turns --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @epilogues_alternate
// CHECK: %[[SECOND:.*]] = arith.cmpi uge, %{{.*}}, %c4
// CHECK: %[[OWN:.*]] = arith.select %[[SECOND]], %c3_i32, %c2_i32
// CHECK: %[[OTHER:.*]] = arith.select %[[SECOND]], %c2_i32, %c3_i32
// CHECK-NEXT: scf.if %[[SECOND]]
// CHECK-NEXT: nvvm.barrier.arrive id = %[[OTHER]] number_of_threads = %c256
// CHECK: qgemm.for_tiles
// CHECK: qgemm.mma.wait
// CHECK-NEXT: nvvm.barrier id = %[[OWN]] number_of_threads = %c256
// CHECK-NEXT: llvm.store
// CHECK-NEXT: nvvm.barrier.arrive id = %[[OTHER]]
// CHECK-NEXT: }
// CHECK-NEXT: scf.if %[[SECOND]]
// CHECK-NEXT: } else {
// CHECK-NEXT: nvvm.barrier id = %[[OWN]]
gpu.module @kernels {
  gpu.func @epilogues_alternate(%p: !llvm.ptr) kernel attributes {qgemm.warps = 8} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [128, 16] turns 2 by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.mma.wait pending 0()
      llvm.store %i, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @would_deadlock() kernel attributes {qgemm.warps = 8} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [128, 16] turns 2 by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.mma.wait pending 0()
      // expected-error @+1 {{expected one turn where warps wait for each other}}
      nvvm.barrier
    }
    gpu.return
  }
}
