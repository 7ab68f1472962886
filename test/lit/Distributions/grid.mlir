// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @one_tile_per_block(
  // CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-NEXT: %[[ROW:.*]] = arith.divui %[[BLOCK]], %[[PER_ROW:c4[^ ]*]]
  // CHECK-NEXT: %[[COLUMN:.*]] = arith.remui %[[BLOCK]], %[[PER_ROW]]
  // CHECK: %[[I:.*]] = arith.muli %[[ROW]], %c64
  // CHECK: %[[J:.*]] = arith.muli %[[COLUMN]], %c16
  // CHECK: llvm.store %[[I]],
  // CHECK: llvm.store %[[J]],
  gpu.func @one_tile_per_block(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
      llvm.store %j, %p : i32, !llvm.ptr
    }
    gpu.return
  }

  // Place n of a cluster takes the steps from 10 n / 3 up to 10 (n + 1) / 3.
  // CHECK-LABEL: gpu.func @split(
  // CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-NEXT: %[[SHARERS:.*]] = arith.constant 3 : i32
  // CHECK-NEXT: %[[TILE:.*]] = arith.divui %[[BLOCK]], %[[SHARERS]]
  // CHECK-NEXT: %[[PLACE:.*]] = nvvm.read.ptx.sreg.cluster.ctarank
  // CHECK: arith.muli %{{.*}}, %c10
  // CHECK: arith.div{{.}}i %{{.*}}, %c3
  // CHECK: %[[NEXT:.*]] = arith.addi %{{.*}}, %c1 :
  // CHECK: arith.muli %[[NEXT]], %c10
  // CHECK: arith.div{{.}}i %{{.*}}, %c3
  // CHECK: arith.divui %[[TILE]], %c4
  // CHECK-COUNT-2: llvm.store
  // CHECK-NEXT: llvm.store %[[PLACE]],
  // CHECK-NEXT: llvm.store %[[SHARERS]],
  gpu.func @split(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] steps 10 by #qgemm.grid<split = 3> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      llvm.store %begin, %p : i32, !llvm.ptr
      llvm.store %end, %p : i32, !llvm.ptr
      llvm.store %place, %p : i32, !llvm.ptr
      llvm.store %sharers, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
