// RUN: qgemm-opt %s --qgemm-allocate-tensor-memory --mlir-print-local-scope | FileCheck %s

!wide = !qgemm.tmem<256, f32>
!sums = tensor<128x256xf32>

gpu.module @kernels {
  // Each takes the place of one whose last use has passed.
  // CHECK-LABEL: gpu.func @reuse(
  // CHECK: qgemm.tmem.alloc at 0 :
  // CHECK: qgemm.tmem.alloc at 256 :
  // CHECK: qgemm.tmem.alloc at 0 :
  // CHECK: qgemm.tmem.alloc at 256 :
  gpu.func @reuse() kernel attributes {qgemm.warps = 4} {
    %a = qgemm.tmem.alloc : !wide
    %b = qgemm.tmem.alloc : !wide
    %from_a = qgemm.tmem.load %a : !wide -> !sums
    %c = qgemm.tmem.alloc : !wide
    %from_b = qgemm.tmem.load %b : !wide -> !sums
    %d = qgemm.tmem.alloc : !wide
    %from_c = qgemm.tmem.load %c : !wide -> !sums
    %from_d = qgemm.tmem.load %d : !wide -> !sums
    gpu.return
  }

  // The next iteration needs the first again.
  // CHECK-LABEL: gpu.func @loop(
  // CHECK: qgemm.tmem.alloc at 0 :
  // CHECK: qgemm.tmem.alloc at 256 :
  // CHECK: qgemm.tmem.alloc at 0 :
  gpu.func @loop(%n: i32) kernel attributes {qgemm.warps = 4} {
    %a = qgemm.tmem.alloc : !wide
    scf.for %k = %n to %n step %n : i32 {
      %from_a = qgemm.tmem.load %a : !wide -> !sums
      %b = qgemm.tmem.alloc : !wide
      %from_b = qgemm.tmem.load %b : !wide -> !sums
    }
    %c = qgemm.tmem.alloc : !wide
    %from_c = qgemm.tmem.load %c : !wide -> !sums
    gpu.return
  }

  // Scales start at a multiple of 4 columns, and sums at one of 64.
  // CHECK-LABEL: gpu.func @alignment(
  // CHECK: qgemm.tmem.alloc at 0 :
  // CHECK: qgemm.tmem.alloc at 8 :
  // CHECK: qgemm.tmem.alloc at 64 :
  gpu.func @alignment() kernel attributes {qgemm.warps = 4} {
    %a = qgemm.tmem.alloc : !qgemm.tmem<6, i32>
    %b = qgemm.tmem.alloc : !qgemm.tmem<8, i32>
    %c = qgemm.tmem.alloc : !wide
    %from_c = qgemm.tmem.load %c : !wide -> !sums
    gpu.return
  }

  // Roles run at the same time.
  // CHECK-LABEL: gpu.func @roles(
  // CHECK: qgemm.tmem.alloc at 0 :
  // CHECK: qgemm.tmem.alloc at 256 :
  gpu.func @roles() kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 4] {
      %a = qgemm.tmem.alloc : !wide
      %from_a = qgemm.tmem.load %a : !wide -> !sums
    }, {
      %b = qgemm.tmem.alloc : !wide
      %from_b = qgemm.tmem.load %b : !wide -> !sums
    }
    gpu.return
  }
}
