// RUN: qgemm-opt %s --qgemm-allocate-shared --split-input-file --mlir-print-local-scope | FileCheck %s
// RUN: not qgemm-opt %s --qgemm-allocate-shared=chip=sm_1 --split-input-file 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: expected one of the chips {{.*}}sm_90a, {{.*}}but got 'sm_1'

!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: qgemm.plan @areas
// The last area takes the place of the one that has ended.
// CHECK: qgemm.plan.launch {{.*}}shared_bytes = 320 : i64
// CHECK: llvm.mlir.global external @[[MEMORY:.*]]() {addr_space = 3 : i32, alignment = 1024 : i64}
// CHECK: llvm.mlir.addressof @[[MEMORY]]
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof @[[MEMORY]]
// CHECK-NEXT: arith.constant 104 : i32
// CHECK: llvm.mlir.addressof @[[MEMORY]]
// CHECK-NEXT: arith.constant 256 : i32
// CHECK: llvm.mlir.addressof @[[MEMORY]]
// CHECK-NEXT: arith.constant 104 : i32
qgemm.plan @areas {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@areas(%b, %m) : !floats, i32
}
gpu.module @kernels {
  gpu.func @areas(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %first = qgemm.scratch 100 align 4 : !llvm.ptr<3>
    %brief = qgemm.scratch 40 align 8 synchronized : !llvm.ptr<3>
    qgemm.scratch.free %brief : !llvm.ptr<3>
    %second = qgemm.scratch 64 align 128 : !llvm.ptr<3>
    %briefer = qgemm.scratch 8 align 8 synchronized : !llvm.ptr<3>
    gpu.return
  }
}
