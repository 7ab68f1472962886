// RUN: qgemm-opt %s --qgemm-stage-sums --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --qgemm-stage-sums --qgemm-specialize-warps --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=ROLES

!tile = !qgemm.shared<128x64xf16>
!ring = !qgemm.ring<!tile>
!sums = tensor<128x256xf32>
!memory = !qgemm.tmem<256, f32>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @carried(
  // CHECK-NEXT: %[[SUMS:.*]] = qgemm.tmem.alloc stages 2
  // CHECK-NOT: qgemm.tmem.store
  // CHECK: qgemm.tmem.acquire %[[SUMS]]
  // CHECK-NEXT: scf.for
  // CHECK: qgemm.mma.start
  // CHECK-NEXT: qgemm.ring.release %{{.*}} lag 0 deferred
  // CHECK-NEXT: }
  // CHECK-NEXT: qgemm.tmem.commit %[[SUMS]]
  // CHECK-NEXT: qgemm.tmem.wait %[[SUMS]]
  // CHECK-NEXT: qgemm.tmem.load %[[SUMS]]
  // CHECK-NEXT: qgemm.tmem.release %[[SUMS]]

  // ROLES-LABEL: gpu.func @carried(
  // ROLES: qgemm.roles warps [8, 1, 1, 2] registers [232, 40, 40, 40] {
  // ROLES-NEXT: qgemm.tmem.wait
  // ROLES-NEXT: qgemm.tmem.load
  // ROLES-NEXT: qgemm.tmem.release
  // ROLES-NEXT: }, {
  // ROLES: qgemm.ring.acquire
  // ROLES: }, {
  // ROLES: qgemm.tmem.acquire
  // ROLES-NEXT: scf.for
  // ROLES-NEXT: qgemm.ring.wait
  // ROLES-NEXT: qgemm.ring.slot
  // ROLES-NEXT: qgemm.mma.start
  // ROLES-NEXT: qgemm.ring.release
  // ROLES-NEXT: }
  // ROLES-NEXT: qgemm.tmem.commit
  gpu.func @carried() kernel
      attributes {qgemm.warps = 8, qgemm.decisions = {pipeline = {copy_warps = 4}}} {
    %ring = qgemm.ring.create depth 2 : !ring
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %sums = qgemm.tmem.alloc : !memory
    qgemm.tmem.store %init, %sums : !sums, !memory
    scf.for %k = %zero to %steps step %one : i32 {
      qgemm.ring.acquire %ring : !ring
      qgemm.ring.wait %ring : !ring
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
      %c = qgemm.mma.start tcgen05 %a, %a into %sums : !tile, !tile -> !memory
      qgemm.mma.wait pending 1()
      qgemm.ring.release %ring lag 1 : !ring
    }
    qgemm.mma.wait pending 0()
    %done = qgemm.tmem.load %sums : !memory -> !sums
    gpu.return
  }

  // Partial sums are handed over in every step.
  // CHECK-LABEL: gpu.func @partial(
  // CHECK-NEXT: qgemm.tmem.alloc stages 2
  // CHECK: scf.for
  // CHECK: qgemm.tmem.acquire
  // CHECK-NEXT: qgemm.mma.start
  // CHECK-NEXT: qgemm.ring.release
  // CHECK-NEXT: qgemm.tmem.commit
  // CHECK-NEXT: qgemm.tmem.wait
  // ROLES-LABEL: gpu.func @partial(
  gpu.func @partial(%zero: i32, %steps: i32, %one: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 2 : !ring
    scf.for %k = %zero to %steps step %one : i32 {
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
      %sums = qgemm.tmem.alloc : !memory
      %c = qgemm.mma.start tcgen05 %a, %a into %sums overwrite : !tile, !tile -> !memory
      qgemm.mma.wait pending 0()
      %done = qgemm.tmem.load %sums : !memory -> !sums
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @not_from_zero(
  // CHECK-NOT: stages
  // CHECK: qgemm.tmem.store
  // CHECK-NOT: qgemm.tmem.acquire
  gpu.func @not_from_zero() kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 2 : !ring
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %init = arith.constant dense<1.0> : !sums
    %sums = qgemm.tmem.alloc : !memory
    qgemm.tmem.store %init, %sums : !sums, !memory
    scf.for %k = %zero to %one step %one : i32 {
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
      %c = qgemm.mma.start tcgen05 %a, %a into %sums : !tile, !tile -> !memory
    }
    %done = qgemm.tmem.load %sums : !memory -> !sums
    gpu.return
  }

  // CHECK-LABEL: gpu.func @perhaps_no_step(
  // CHECK-NOT: stages
  // CHECK: qgemm.tmem.store
  // CHECK-NOT: qgemm.tmem.acquire
  gpu.func @perhaps_no_step(%zero: i32, %steps: i32, %one: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 2 : !ring
    %init = arith.constant dense<0.0> : !sums
    %sums = qgemm.tmem.alloc : !memory
    qgemm.tmem.store %init, %sums : !sums, !memory
    scf.for %k = %zero to %steps step %one : i32 {
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
      %c = qgemm.mma.start tcgen05 %a, %a into %sums : !tile, !tile -> !memory
    }
    %done = qgemm.tmem.load %sums : !memory -> !sums
    gpu.return
  }
}
