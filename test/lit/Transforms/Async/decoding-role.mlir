// RUN: qgemm-opt %s --qgemm-prefetch --qgemm-stage-sums --qgemm-specialize-warps \
// RUN:   --mlir-print-local-scope | FileCheck %s

!tile = !qgemm.shared<128x64xf16>
!ring = !qgemm.ring<!tile>
!memory = !qgemm.tmem<128, f32>
!sums = tensor<128x128xf32>
#limits = affine_map<() -> (128, 512)>
#step = affine_map<(i, j)[k] -> (j * 8 + k)>

// CHECK-LABEL: gpu.func @decoded(
// CHECK: qgemm.roles warps [8, 1, 1, 2, 4] registers [184, 40, 40, 40, 104] {
// CHECK: qgemm.tmem.load
// CHECK: qgemm.read {{.*}} -> tensor<1x128xf32>
// CHECK: qgemm.ring.release %{{.*}} lag 0 sync

// The operands' copies never wait for the scales' loads.
// CHECK: }, {
// CHECK-NOT: qgemm.copy_elements
// CHECK: qgemm.ring.acquire
// CHECK-NOT: qgemm.copy_elements
// CHECK: }, {
// CHECK: qgemm.copy_elements {{.*}} : !qgemm.buffer<f16, 16>, !qgemm.shared<128x8xf32, run = 1, dense>
// CHECK-NEXT: qgemm.ring.commit %{{.*}} stored

// The warps that decode carry what they load a step early.
// CHECK: %[[FIRST:.*]] = qgemm.load
// CHECK: scf.for {{.*}} iter_args(%[[CODES:.*]] = %[[FIRST]])
// CHECK: %[[NEXT:.*]] = qgemm.load
// CHECK: %[[WEIGHTS:.*]] = arith.sitofp %[[CODES]]
// CHECK: qgemm.share %[[WEIGHTS]]
// CHECK: qgemm.tmem.acquire
// CHECK-NEXT: qgemm.mma.start
// CHECK-NEXT: qgemm.ring.release %{{.*}} lag 0 deferred
// CHECK-NEXT: qgemm.mma.wait pending 1
// CHECK-NEXT: qgemm.tmem.commit
// CHECK-NEXT: scf.yield %[[NEXT]]
gpu.module @kernels {
  gpu.func @decoded(%w: !qgemm.buffer<i8, 16>, %s: !qgemm.buffer<f16, 16>, %j: i32) kernel
      attributes {qgemm.warps = 8} {
    %ring = qgemm.ring.create depth 2 : !ring
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %total = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      qgemm.ring.acquire %ring : !ring
      qgemm.ring.wait %ring : !ring
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
      %codes = qgemm.load %w[%j, %k] () at affine_map<(i, j) -> (i * 512 + j)> within #limits
          step [1, 1] {side = 1} : !qgemm.buffer<i8, 16> -> tensor<128x64xi8>
      %weights = arith.sitofp %codes : tensor<128x64xi8> to tensor<128x64xf16>
      %b = qgemm.share %weights : tensor<128x64xf16> -> !tile
      %halves = qgemm.load %s[%zero, %j] (%k) at #step within affine_map<()[k] -> (128, 128)>
          step [128, 1] : !qgemm.buffer<f16, 16> -> tensor<1x128xf16>
      %scales = arith.extf %halves : tensor<1x128xf16> to tensor<1x128xf32>
      %memory = qgemm.tmem.alloc : !memory
      %c = qgemm.mma.start tcgen05 %a, %b into %memory overwrite : !tile, !tile -> !memory
      qgemm.mma.wait pending 0()
      %partial = qgemm.tmem.load %memory : !memory -> !sums
      %each = qgemm.block_broadcast %scales [128, 1] : tensor<1x128xf32> -> !sums
      %next = math.fma %partial, %each, %sum : !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}
