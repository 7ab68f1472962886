// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @blocks_walk_bands(
  // CHECK-DAG: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-DAG: %[[BLOCKS:.*]] = nvvm.read.ptx.sreg.nctaid.x
  // CHECK: scf.for %[[TILE:.*]] = %[[BLOCK]] to %{{.*}} step %[[BLOCKS]]
  // CHECK: %[[IN_BAND:.*]] = arith.remui %[[TILE]],
  // The last band may be lower.
  // CHECK: %[[HEIGHT:.*]] = arith.minui %c8
  // CHECK: arith.remui %[[IN_BAND]], %[[HEIGHT]]
  // CHECK: %[[COLUMN:.*]] = arith.divui %[[IN_BAND]], %[[HEIGHT]]
  // CHECK: %[[J:.*]] = arith.muli %[[COLUMN]], %c16
  // CHECK: llvm.store %[[J]],
  gpu.func @blocks_walk_bands(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<band = 8> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
      llvm.store %j, %p : i32, !llvm.ptr
    }
    gpu.return
  }

  // 200 rows are 7 tiles of 32, and the last cluster adds one.
  // CHECK-LABEL: gpu.func @whole_clusters(
  // CHECK: %[[TILES:.*]] = arith.muli %c8_i32, %c4_i32
  // CHECK: scf.for {{.*}} to %[[TILES]]
  gpu.func @whole_clusters(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [32, 16] by #qgemm.persistent<multicast = 2, band = 2> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
