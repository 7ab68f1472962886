// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // A block starts in the row of its rank, and in the column of its cluster.
  // CHECK-LABEL: gpu.func @clusters_keep_their_columns(
  // CHECK-DAG: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-DAG: %[[BLOCKS:.*]] = nvvm.read.ptx.sreg.nctaid.x
  // CHECK-DAG: %[[RANK:.*]] = arith.remui %[[BLOCK]], %c3
  // CHECK-DAG: %[[CLUSTERS:.*]] = arith.divui %[[BLOCKS]], %c3
  // CHECK-DAG: %[[ROW:.*]] = arith.muli %[[RANK]], %[[CLUSTERS]]
  // CHECK-DAG: %[[CLUSTER:.*]] = arith.divui %[[BLOCK]], %c3
  // CHECK: %[[FIRST:.*]] = arith.addi %[[ROW]], %[[CLUSTER]]
  // CHECK: scf.for %{{.*}} = %[[FIRST]] to %{{.*}} step %[[BLOCKS]]
  gpu.func @clusters_keep_their_columns(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [8, 16] by #qgemm.columns<blocks = 3> {
    ^bb0(%i: i32, %j: i32):
      llvm.store %i, %p : i32, !llvm.ptr
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @a_slab_has_its_own_columns(
  // CHECK-SAME: %[[FIRST:[a-z0-9]*]]: i32, %[[COUNT:[a-z0-9]*]]: i32)
  // CHECK: %[[END:.*]] = arith.{{.*}}%[[COUNT]]
  // CHECK: %[[OWN:.*]] = arith.muli %{{.*}}, %c16_i32{{.*}} overflow<nsw, nuw>
  // CHECK: %[[COLUMN:.*]] = arith.addi %[[OWN]], %[[FIRST]]
  // CHECK: llvm.store %[[COLUMN]]
  gpu.func @a_slab_has_its_own_columns(%p: !llvm.ptr, %first: i32, %count: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles(%first, %count) within affine_map<()[s0, s1] -> (200, 64)> shape [8, 16]
        by #qgemm.persistent<> attributes {qgemm.slab} {
    ^bb0(%i: i32, %j: i32):
      llvm.store %j, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
