// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @shares(
  // CHECK: %[[ZERO:.*]] = arith.constant 0 : i32
  // CHECK-NEXT: %[[ONE:.*]] = arith.constant 1 : i32
  // CHECK: %[[STEPS:.*]] = arith.constant 40 : i32
  // CHECK: %[[BLOCKS:.*]] = nvvm.read.ptx.sreg.nctaid.x
  // CHECK-NEXT: %[[CLUSTERS:.*]] = arith.divui %[[BLOCKS]]
  // CHECK: %[[LEFT:.*]] = arith.remui %[[TILES:.*]], %[[CLUSTERS]]
  // The last two waves are shared, if that saves enough.
  // CHECK: %[[TWO_WAVES:.*]] = arith.addi %[[LEFT]], %[[CLUSTERS]]
  // CHECK-NEXT: %[[AT_MOST:.*]] = arith.minui %[[TILES]], %[[TWO_WAVES]]
  // CHECK: %[[SHARED:.*]] = arith.select %{{.*}}, %[[ZERO]], %[[AT_MOST]]
  // CHECK-NEXT: arith.muli %[[SHARED]], %[[STEPS]]
  // CHECK: scf.for %[[TURN:.*]] = %[[ZERO]] to
  // A whole tile has all steps, and one block.
  // CHECK-NEXT: %[[IS_WHOLE:.*]] = arith.cmpi ult, %[[TURN]]
  // CHECK: %[[BEGIN:.*]] = arith.select %[[IS_WHOLE]], %[[ZERO]],
  // CHECK: %[[END:.*]] = arith.select %[[IS_WHOLE]], %[[STEPS]],
  // CHECK: %[[PLACE:.*]] = arith.select %[[IS_WHOLE]], %[[ZERO]],
  // CHECK: %[[SHARERS:.*]] = arith.select %[[IS_WHOLE]], %[[ONE]],
  // CHECK: llvm.store %[[BEGIN]],
  // CHECK-NEXT: llvm.store %[[END]],
  // CHECK-NEXT: llvm.store %[[PLACE]],
  // CHECK-NEXT: llvm.store %[[SHARERS]],
  gpu.func @shares(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] steps 40 by #qgemm.stream_k<sharers = 4> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      llvm.store %begin, %p : i32, !llvm.ptr
      llvm.store %end, %p : i32, !llvm.ptr
      llvm.store %place, %p : i32, !llvm.ptr
      llvm.store %sharers, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
