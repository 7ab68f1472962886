// RUN: qgemm-opt %s --qgemm-lower-kernels --split-input-file --mlir-print-local-scope | FileCheck %s

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @one_role {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@one_role(%b) {threads = 128, tiles = affine_map<() -> (1)>} : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @one_role(
  // CHECK-NOT: scf.if
  // CHECK: arith.constant 100
  // CHECK-NEXT: gpu.return
  gpu.func @one_role(%b: !floats) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4] {
      %role0 = arith.constant 100 : i32
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @three_roles {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@three_roles(%b) {threads = 224, tiles = affine_map<() -> (1)>} : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @three_roles(
  // CHECK-SAME: attributes {nvvm.maxntid = array<i32: 224, 1, 1>}
  // CHECK: %[[PAST_FIRST:.*]] = arith.cmpi uge, %[[WARP:.*]], %c4_i32
  // CHECK-NEXT: scf.if %[[PAST_FIRST]] {
  // CHECK: %[[PAST_SECOND:.*]] = arith.cmpi uge, %[[WARP]], %c5_i32
  // CHECK-NEXT: scf.if %[[PAST_SECOND]] {
  // CHECK-NEXT: arith.constant 102
  // CHECK-NEXT: } else {
  // A role of one warp has a branch of its own, so that LLVM hoists nothing out of it.
  // CHECK: arith.cmpi eq, %[[WARP]], %c4_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: arith.constant 101 :
  // CHECK-NEXT: }
  // CHECK-NEXT: }
  // CHECK-NEXT: } else {
  // CHECK-NEXT: arith.constant 100
  gpu.func @three_roles(%b: !floats) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1, 2] {
      %role0 = arith.constant 100 : i32
    }, {
      %role1 = arith.constant 101 : i32
    }, {
      %role2 = arith.constant 102 : i32
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @registers {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@registers(%b) {threads = 384, tiles = affine_map<() -> (1)>} : !floats
}
gpu.module @kernels {
  // The warps of a group run one instruction, before their roles part.
  // CHECK-LABEL: gpu.func @registers(
  // CHECK: arith.cmpi uge, %[[WARP:.*]], %c8_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: nvvm.setmaxregister decrease 40
  // CHECK: arith.cmpi uge, %[[WARP]], %c9_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: arith.constant 102
  // CHECK-NEXT: } else {
  // CHECK: arith.cmpi eq, %[[WARP]], %c8_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: arith.constant 101 :
  // CHECK-NEXT: }
  // CHECK-NEXT: }
  // CHECK-NEXT: } else {
  // CHECK-NEXT: nvvm.setmaxregister increase 232
  // CHECK-NEXT: arith.constant 100
  gpu.func @registers(%b: !floats) kernel attributes {qgemm.warps = 8} {
    qgemm.roles warps [8, 1, 3] registers [232, 40, 40] {
      %role0 = arith.constant 100 : i32
    }, {
      %role1 = arith.constant 101 : i32
    }, {
      %role2 = arith.constant 102 : i32
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @three_counts {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@three_counts(%b) {threads = 384, tiles = affine_map<() -> (1)>} : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @three_counts(
  // CHECK: arith.cmpi uge, %[[WARP:.*]], %c4_i32
  // CHECK: arith.cmpi uge, %[[WARP]], %c8_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: nvvm.setmaxregister decrease 24
  // CHECK-NEXT: arith.constant 103
  // CHECK-NEXT: } else {
  // CHECK-NEXT: nvvm.setmaxregister increase 192
  // CHECK-NEXT: arith.constant 102
  // CHECK: nvvm.setmaxregister increase 240
  // CHECK: arith.cmpi uge, %[[WARP]], %c2_i32
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: arith.constant 101
  // CHECK-NEXT: } else {
  // CHECK-NEXT: arith.constant 100
  gpu.func @three_counts(%b: !floats) kernel attributes {qgemm.warps = 2} {
    qgemm.roles warps [2, 2, 4, 4] registers [240, 240, 192, 24] {
      %role0 = arith.constant 100 : i32
    }, {
      %role1 = arith.constant 101 : i32
    }, {
      %role2 = arith.constant 102 : i32
    }, {
      %role3 = arith.constant 103 : i32
    }
    gpu.return
  }
}
