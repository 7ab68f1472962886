// RUN: qgemm-opt %s --qgemm-lower-tile-loops --split-input-file --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

// CHECK-LABEL: @one_tile_per_block
// CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
// CHECK-NEXT: %[[ROW:.*]] = arith.divui %[[BLOCK]], %[[PER_ROW:c4[^ ]*]]
// CHECK-NEXT: %[[COLUMN:.*]] = arith.remui %[[BLOCK]], %[[PER_ROW]]
// CHECK: %[[I:.*]] = arith.muli %[[ROW]], %c64
// CHECK: %[[J:.*]] = arith.muli %[[COLUMN]], %c16
// CHECK: llvm.store %[[I]],
// CHECK: llvm.store %[[J]],
gpu.module @kernels {
  gpu.func @one_tile_per_block(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
      llvm.store %j, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}

// -----

#limits = affine_map<() -> (200, 64)>

// CHECK-LABEL: @persistent_blocks_walk_bands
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
gpu.module @kernels {
  gpu.func @persistent_blocks_walk_bands(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<band = 8> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
      llvm.store %j, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
