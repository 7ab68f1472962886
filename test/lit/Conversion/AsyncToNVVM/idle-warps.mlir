// RUN: qgemm-opt %s --qgemm-narrow-mmas | FileCheck %s

#limits = affine_map<() -> (200, 64)>
#groups = #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
!integers = !qgemm.buffer<i32, 4>
!rows = !qgemm.shared<128x64xbf16>
!weights = !qgemm.shared<64x64xbf16>
!ring = !qgemm.ring<!rows, !weights>
!sums = vector<32xf32>

gpu.module @kernels {
  // CHECK-LABEL: @second_set_rests
  // CHECK: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32, %[[COUNT:.*]]: i32, %{{.*}}: i32):
  // CHECK: %[[HAS_ROWS:.*]] = arith.cmpi slt, %{{.*}}, %[[COUNT]]
  // CHECK: scf.if %[[HAS_ROWS]]
  // CHECK: qgemm.mma.start
  // CHECK: llvm.store
  // CHECK: } else {
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: qgemm.ring.wait
  // CHECK-NEXT: qgemm.ring.release
  // CHECK-NEXT: }
  gpu.func @second_set_rests(%p: !llvm.ptr, %g: !integers, %s: !integers, %x: !rows, %w: !weights, %n: i32) kernel
      attributes {qgemm.warps = 8} {
    %ring = qgemm.ring.create depth 2 : !ring
    qgemm.for_tiles() within #limits shape [128, 64] by #groups groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      %zeros = arith.constant dense<0.0> : !sums
      %total = scf.for %k = %n to %n step %n iter_args(%sum = %zeros) -> !sums : i32 {
        qgemm.ring.wait %ring : !ring
        %started = qgemm.mma.start wgmma %x, %w into %sum : !rows, !weights -> !sums
        %next = qgemm.mma.wait pending 0(%started : !sums)
        qgemm.ring.release %ring lag 0 : !ring
        scf.yield %next : !sums
      }
      llvm.store %total, %p : !sums, !llvm.ptr
    }
    gpu.return
  }

  // CHECK-LABEL: @sets_that_meet
  // CHECK-NOT: scf.if
  gpu.func @sets_that_meet(%p: !llvm.ptr, %g: !integers, %s: !integers, %x: !rows, %w: !weights) kernel
      attributes {qgemm.warps = 8} {
    qgemm.for_tiles() within #limits shape [128, 64] by #groups groups(%g : !integers) status(%s : !integers) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      %zeros = arith.constant dense<0.0> : !sums
      %started = qgemm.mma.start wgmma %x, %w into %zeros : !rows, !weights -> !sums
      %total = qgemm.mma.wait pending 0(%started : !sums)
      nvvm.barrier0
      llvm.store %total, %p : !sums, !llvm.ptr
    }
    gpu.return
  }
}
