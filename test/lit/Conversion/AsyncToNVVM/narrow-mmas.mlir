// RUN: qgemm-opt %s --qgemm-narrow-mmas | FileCheck %s

#limits = affine_map<() -> (200, 64)>
#groups = #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
!integers = !qgemm.buffer<i32, 4>
!rows = !qgemm.shared<48x64xbf16>
!sums = vector<24xf32>

gpu.module @kernels {
  // CHECK-LABEL: @thirds
  // CHECK: ^bb0(%[[ROW:.*]]: i32, %{{.*}}: i32, %{{.*}}: i32, %[[COUNT:.*]]: i32, %{{.*}}: i32):
  // CHECK: %[[LEFT:.*]] = arith.subi %[[COUNT]], %[[ROW]]
  // CHECK: arith.cmpi sle, %[[LEFT]], %c16
  // CHECK: scf.for {{.*}} -> (vector<8xf32>)
  // CHECK: qgemm.mma.start {{.*}}qgemm.rows = 16
  // CHECK: vector.insert_strided_slice {{.*}} : vector<8xf32> into vector<24xf32>
  // CHECK: arith.cmpi sle, %[[LEFT]], %c32
  // CHECK: scf.for {{.*}} -> (vector<16xf32>)
  // CHECK: qgemm.mma.start {{.*}}qgemm.rows = 32
  // CHECK: else
  // CHECK-NEXT: scf.for {{.*}} -> (vector<24xf32>)
  // CHECK-NOT: qgemm.rows
  // CHECK: llvm.store
  gpu.func @thirds(%p: !llvm.ptr, %g: !integers, %s: !integers, %x: !rows, %w: vector<16xi32>, %n: i32) kernel
      attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [48, 64] by #groups groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      %zeros = arith.constant dense<0.0> : !sums
      %total = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> !sums : i32 {
        %started = qgemm.mma.start wgmma_swapped %x, %w into %sum : !rows, vector<16xi32> -> !sums
        %next = qgemm.mma.wait pending 0(%started : !sums)
        scf.yield %next : !sums
      }
      llvm.store %total, %p : !sums, !llvm.ptr
    }
    gpu.return
  }

  // The loop does not take the sums row by row.
  // CHECK-LABEL: @stored_in_the_loop
  // CHECK-NOT: scf.if
  gpu.func @stored_in_the_loop(%p: !llvm.ptr, %g: !integers, %s: !integers, %x: !rows, %w: vector<16xi32>, %n: i32)
      kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [48, 64] by #groups groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      %zeros = arith.constant dense<0.0> : !sums
      %total = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> !sums : i32 {
        %started = qgemm.mma.start wgmma_swapped %x, %w into %sum : !rows, vector<16xi32> -> !sums
        %next = qgemm.mma.wait pending 0(%started : !sums)
        llvm.store %next, %p : !sums, !llvm.ptr
        scf.yield %next : !sums
      }
    }
    gpu.return
  }

  // Further loops would take the registers that this one needs.
  // CHECK-LABEL: @deep
  // CHECK-NOT: scf.if
  gpu.func @deep(%p: !llvm.ptr, %g: !integers, %s: !integers, %x: !qgemm.shared<256x128xbf16>, %w: vector<32xi32>, %n: i32)
      kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [256, 64] by #groups groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      %zeros = arith.constant dense<0.0> : vector<128xf32>
      %total = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> vector<128xf32> : i32 {
        %started = qgemm.mma.start wgmma_swapped %x, %w into %sum : !qgemm.shared<256x128xbf16>, vector<32xi32> -> vector<128xf32>
        %next = qgemm.mma.wait pending 0(%started : vector<128xf32>)
        scf.yield %next : vector<128xf32>
      }
      llvm.store %total, %p : vector<128xf32>, !llvm.ptr
    }
    gpu.return
  }
}
