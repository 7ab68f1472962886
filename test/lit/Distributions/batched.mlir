// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // Each has 100 rows, which are two rows of tiles.
  // CHECK-LABEL: gpu.func @two_batches(
  // CHECK-NEXT: %[[COUNT:.*]] = arith.constant 100 : i32
  // CHECK-NEXT: %[[ROWS:.*]] = arith.constant 2 : i32
  // CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-NEXT: %[[ROW:.*]] = arith.divui %[[BLOCK]], %[[COLUMNS:c4[^ ]*]]
  // CHECK-NEXT: %[[NUMBER:.*]] = arith.divui %[[ROW]], %[[ROWS]]
  // CHECK-NEXT: %[[START:.*]] = arith.muli %[[NUMBER]], %[[COUNT]]
  // CHECK-NEXT: %[[FIRST_ROW:.*]] = arith.muli %[[NUMBER]], %[[ROWS]]
  // CHECK-NEXT: %[[BEFORE:.*]] = arith.muli %[[FIRST_ROW]], %[[COLUMNS]]
  // CHECK-NEXT: %[[TILE:.*]] = arith.subi %[[BLOCK]], %[[BEFORE]]
  // CHECK-NEXT: %[[OWN_ROW:.*]] = arith.divui %[[TILE]], %[[COLUMNS]]
  // CHECK: %[[I:.*]] = arith.muli %[[OWN_ROW]], %c64
  // CHECK: llvm.store %[[I]],
  // CHECK-NEXT: llvm.store %[[START]],
  // CHECK-NEXT: llvm.store %[[COUNT]],
  // CHECK-NEXT: llvm.store %[[NUMBER]],
  gpu.func @two_batches(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16]
        by #qgemm.batched<inner = #qgemm.grid<>, shape = affine_map<() -> (2, 100)>> {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      llvm.store %i, %p : i32, !llvm.ptr
      llvm.store %start, %p : i32, !llvm.ptr
      llvm.store %count, %p : i32, !llvm.ptr
      llvm.store %number, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
