// RUN: qgemm-opt %s --qgemm-slice-roles --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  // Each role has the loops and branches around its ops, and only the arithmetic that it needs.
  // CHECK-LABEL: gpu.func @three_roles(
  // CHECK-NEXT: qgemm.roles warps [4, 1, 2] {
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK-NEXT: ^bb0
  // CHECK-NEXT: %[[LAST:.*]] = scf.for {{.*}} iter_args
  // CHECK-NEXT: arith.addi
  // CHECK-NEXT: scf.yield
  // CHECK-NEXT: }
  // CHECK-NEXT: llvm.store %[[LAST]], %arg0 :
  // CHECK-NEXT: }
  // CHECK-NEXT: }, {
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
  // CHECK-NEXT: scf.for %[[K:.*]] = %[[I]] to %[[J]] step %arg1 : i32 {
  // CHECK-NEXT: %[[SQUARE:.*]] = arith.muli %[[K]], %[[K]]
  // CHECK-NEXT: llvm.store %[[SQUARE]], %arg0 :
  // CHECK-NEXT: }
  // CHECK-NEXT: }
  // CHECK-NEXT: }, {
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
  // CHECK-NEXT: scf.for %[[K:.*]] = %[[I]] to %[[J]] step %arg1 : i32 {
  // CHECK-NEXT: %[[SQUARE:.*]] = arith.muli %[[K]], %[[K]]
  // CHECK-NEXT: scf.if %arg2 {
  // CHECK-NEXT: %[[LESS:.*]] = arith.subi %[[SQUARE]], %[[I]]
  // CHECK-NEXT: llvm.store %[[LESS]], %arg0 :
  gpu.func @three_roles(%p: !llvm.ptr, %n: i32, %wanted: i1) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1, 2] {
      qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> {
      ^bb0(%i: i32, %j: i32):
        %last = scf.for %k = %i to %j step %n iter_args(%sum = %n) -> i32 : i32 {
          %square = arith.muli %k, %k : i32
          llvm.store %square, %p {qgemm.role = 1} : i32, !llvm.ptr
          scf.if %wanted {
            %less = arith.subi %square, %i : i32
            llvm.store %less, %p {qgemm.role = 2} : i32, !llvm.ptr
          }
          %next = arith.addi %sum, %k : i32
          scf.yield %next : i32
        }
        llvm.store %last, %p : i32, !llvm.ptr
      }
    }, {
    ^bb0:
    }, {
    ^bb0:
    }
    gpu.return
  }

  // A role may use what it loads itself, and one without ops stays empty.
  // CHECK-LABEL: gpu.func @own_results(
  // CHECK-NEXT: qgemm.roles
  // CHECK-NEXT: }, {
  // CHECK-NEXT: }, {
  // CHECK-NEXT: %[[X:.*]] = llvm.load
  // CHECK-NEXT: llvm.store %[[X]]
  gpu.func @own_results(%p: !llvm.ptr) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1, 1] {
      %x = llvm.load %p {qgemm.role = 2} : !llvm.ptr -> i32
      llvm.store %x, %p {qgemm.role = 2} : i32, !llvm.ptr
    }, {
    ^bb0:
    }, {
    ^bb0:
    }
    gpu.return
  }
}
