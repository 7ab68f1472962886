// RUN: qgemm-opt %s --qgemm-lower-tile-loops --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>
!integers = !qgemm.buffer<i32, 4>

gpu.module @kernels {
  // The first warp sums the counts, three words for each group, and reports bad ones.
  // CHECK-LABEL: gpu.func @roles_share_a_table(
  // CHECK: qgemm.scratch 48 align 4
  // CHECK: scf.if
  // CHECK: llvm.load {{.*}} !llvm.ptr<1> -> i32
  // CHECK: nvvm.shfl.sync up
  // CHECK-COUNT-3: llvm.store {{.*}} !llvm.ptr<3>
  // CHECK-NEXT: scf.if
  // CHECK: llvm.store {{.*}} !llvm.ptr<1>
  // CHECK: nvvm.barrier0
  // CHECK-NEXT: qgemm.roles
  // CHECK: scf.for
  // A binary search among four groups has two steps.
  // CHECK-COUNT-2: arith.cmpi ule
  // CHECK-NOT: arith.cmpi ule
  // CHECK: }, {
  // CHECK-NOT: qgemm.scratch
  // CHECK: scf.for
  gpu.func @roles_share_a_table(%p: !llvm.ptr, %g: !integers, %s: !integers) kernel
      attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      qgemm.for_tiles() within #limits shape [64, 16]
          by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
          groups(%g : !integers) status(%s : !integers) {
      ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
        llvm.store %number, %p : i32, !llvm.ptr
      }
    }, {
      qgemm.for_tiles() within #limits shape [64, 16]
          by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
          groups(%g : !integers) status(%s : !integers) {
      ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
        llvm.store %number, %p : i32, !llvm.ptr
      }
    }
    gpu.return
  }

  // The grid is an upper bound, so a block may have no tile.
  // CHECK-LABEL: gpu.func @spare_blocks(
  // CHECK: nvvm.barrier0
  // CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK-NEXT: %[[EXISTS:.*]] = arith.cmpi ult, %[[BLOCK]]
  // CHECK-NEXT: scf.if %[[EXISTS]]
  gpu.func @spare_blocks(%p: !llvm.ptr, %g: !integers, %s: !integers) kernel
      attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16]
        by #qgemm.grouped<inner = #qgemm.grid<>, grouping = #qgemm.grouping<offsets>, groups = 4, entries = 5>
        groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      llvm.store %number, %p : i32, !llvm.ptr
    }
    gpu.return
  }

  // Each row names its group, and a bad index is reported and skipped.
  // CHECK-LABEL: gpu.func @indices(
  // CHECK-NOT: qgemm.scratch
  // CHECK: scf.for
  // CHECK: %[[INDEX:.*]] = llvm.load
  // CHECK: %[[IS_BAD:.*]] = arith.cmpi uge, %[[INDEX]], %c4
  // CHECK-NEXT: scf.if %[[IS_BAD]]
  // CHECK: llvm.store {{.*}} !llvm.ptr<1>
  // CHECK: arith.select %[[IS_BAD]], %c0_i32{{.*}}, %c1_i32
  // CHECK: %[[HAS_ROWS:.*]] = arith.cmpi ult, %c0_i32
  // CHECK-NEXT: scf.if %[[HAS_ROWS]]
  gpu.func @indices(%p: !llvm.ptr, %g: !integers, %s: !integers) kernel
      attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16]
        by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<indices>, groups = 4>
        groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      llvm.store %number, %p : i32, !llvm.ptr
    }
    gpu.return
  }
}
