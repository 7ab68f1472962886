// RUN: qgemm-opt %s --qgemm-lower-async --split-input-file --mlir-print-local-scope | FileCheck %s

!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

// CHECK-LABEL: @ring_and_mma
// A slot has (64 + 16) * 64 = 5120 bytes, and two barriers.
// CHECK: qgemm.scratch 15360 align 1024
// Each of the first three warps sets up those of one slot.
// CHECK: arith.cmpi ult, %{{.*}}, %c3_i32
// CHECK-COUNT-2: nvvm.mbarrier.init
// CHECK: nvvm.fence.mbarrier.init
// CHECK: nvvm.barrier
// CHECK: qgemm.roles
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK: nvvm.wgmma.fence.aligned
// CHECK-COUNT-2: nvvm.wgmma.mma_async {{.*}} <m = 64, n = 16, k = 16>
// CHECK-NOT: nvvm.wgmma.mma_async
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK: nvvm.wgmma.wait.group.sync.aligned 0
// CHECK: nvvm.mbarrier.arrive %
// CHECK: }, {
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK-COUNT-2: nvvm.cp.async.bulk.tensor
// CHECK: %[[BYTES:.*]] = arith.subi %c5120
// CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %[[BYTES]]
gpu.module @kernels {
  gpu.func @ring_and_mma(%map: !qgemm.tensor_map, %i: i32, %zeros: vector<8xf32>) kernel
      attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.roles warps [4, 1] {
      qgemm.ring.wait %ring : !ring
      %a = qgemm.ring.slot %ring[0] awaited : !ring -> !lhs
      %w = qgemm.ring.slot %ring[1] awaited : !ring -> !rhs
      %running = qgemm.mma.start wgmma %a, %w into %zeros : !lhs, !rhs -> vector<8xf32>
      %c = qgemm.mma.wait pending 0(%running : vector<8xf32>)
      qgemm.ring.release %ring lag 0 : !ring
    }, {
      qgemm.ring.acquire %ring : !ring
      qgemm.copy_box %map[%i, %i] to %ring[0] : !ring
      qgemm.copy_box %map[%i, %i] to %ring[1] : !ring
      qgemm.ring.commit %ring : !ring
    }
    gpu.return
  }
}

// -----

!ring = !qgemm.ring<<16x32xf16>>

// A copy ahead of its turn counts its own slots, and waits for none.
// CHECK-LABEL: @ahead
// CHECK: }, {
// CHECK: %[[USE:.*]] = llvm.load %[[FILLED:[^ ]*]] :
// CHECK: %[[NEXT:.*]] = arith.addi %[[USE]], %c1_i32
// CHECK: llvm.store %[[NEXT]], %[[FILLED]]
// CHECK-NOT: nvvm.mbarrier.try_wait
// CHECK: nvvm.cp.async.bulk.tensor
// CHECK-NOT: %[[FILLED]]{{ }}
// CHECK: nvvm.mbarrier.arrive.expect_tx
gpu.module @kernels {
  gpu.func @ahead(%map: !qgemm.tensor_map, %i: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.roles warps [4, 1] {
      qgemm.ring.wait %ring : !ring
      qgemm.ring.release %ring lag 0 : !ring
    }, {
      qgemm.copy_box %map[%i, %i] to %ring[0] {qgemm.ahead} : !ring
      qgemm.ring.acquire %ring : !ring
      qgemm.ring.commit %ring : !ring
    }
    gpu.return
  }
}
