// RUN: qgemm-opt %s --qgemm-lower-async --mlir-print-local-scope | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @dependent_launch(
  // CHECK: %[[ONE:.*]] = nvvm.elect.sync
  // CHECK: scf.if %[[ONE]]
  // CHECK: nvvm.cp.async.bulk.tensor.prefetch {{.*}} l2_cache_hint
  // CHECK: nvvm.griddepcontrol wait
  // CHECK-NEXT: nvvm.griddepcontrol launch_dependents
  gpu.func @dependent_launch(%map: !qgemm.tensor_map, %i: i32) kernel attributes {qgemm.warps = 4} {
    %one = qgemm.elect
    scf.if %one {
      qgemm.prefetch_box %map[%i, %i] once
    }
    qgemm.await_predecessor
    qgemm.start_successor
    gpu.return
  }

  // Other roles serve all teams.
  // CHECK-LABEL: gpu.func @teams(
  // CHECK: llvm.store %c2_i32
  // CHECK: }, {
  // CHECK: llvm.store %c1_i32
  gpu.func @teams(%p: !llvm.ptr) kernel attributes {qgemm.warps = 8, qgemm.teams = 2} {
    qgemm.roles warps [8, 1] {
      %number, %count = qgemm.team
      llvm.store %count, %p : i32, !llvm.ptr
    }, {
      %number, %count = qgemm.team
      llvm.store %count, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
