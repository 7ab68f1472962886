// RUN: qgemm-opt %s --qgemm-halve-partial-sums --mlir-print-local-scope | FileCheck %s

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 16, parts = 1, strips = 1,
    warps = 4, run = 2, stages = 3, cluster = 1, band = 1, partials = 2>
!lhs = !qgemm.shared<64x32xf8E4M3FN>
!rhs = !qgemm.shared<16x32xf8E4M3FN>
!sums = vector<8xf32>
!huge = vector<4294967296xf32>

gpu.module @kernels {
  // CHECK-LABEL: @one_half_runs_while_the_other_is_added
  // CHECK: nvvm.ldmatrix
  // CHECK-NOT: nvvm.ldmatrix
  // CHECK: %[[GATE0:.*]] = qgemm.mma.start wgmma %{{.*}} held(%[[ROWS:[^ ]*]] : vector<4xi32>), %[[GATE:[^ ]*]] half 0
  // CHECK-NEXT: %[[GATE1:.*]] = qgemm.mma.start {{.*}} held(%[[ROWS]] {{.*}}, %[[GATE]] half 1
  // CHECK-NEXT: %[[FIRST:.*]] = qgemm.mma.wait pending 1(%[[GATE0]] :
  // CHECK-NEXT: vector.shuffle {{.*}} [0, 1, 4, 5]
  // CHECK-NEXT: %[[ADDED:.*]] = arith.addf %{{.*}}, %[[FIRST]] : vector<4xf32>
  // CHECK-NEXT: %[[UP0:.*]] = qgemm.mma.start {{.*}} held(%[[ROWS]] {{.*}} half 0 into %[[FIRST]] overwrite after(%[[ADDED]]
  // CHECK-NEXT: %[[SECOND:.*]] = qgemm.mma.wait pending 1(%[[GATE1]] :
  // CHECK-NEXT: vector.shuffle {{.*}} [2, 3, 6, 7]
  // CHECK-NEXT: %[[REST:.*]] = arith.addf %{{.*}}, %[[SECOND]]
  // CHECK-NEXT: vector.shuffle %[[ADDED]], %[[REST]] [0, 1, 4, 5, 2, 3, 6, 7]
  // CHECK-NEXT: %[[UP1:.*]] = qgemm.mma.start {{.*}} half 1 into %[[SECOND]]
  // CHECK-NEXT: qgemm.mma.wait pending 1(%[[UP0]] :
  // CHECK: qgemm.mma.wait pending 0(%[[UP1]] :
  // CHECK-NEXT: qgemm.ring.release
  gpu.func @one_half_runs_while_the_other_is_added(%steps: i32, %a: !lhs, %gate: !rhs, %up: !rhs,
      %init: !sums) kernel attributes {qgemm.schedule = #schedule} {
    %ring = qgemm.ring.create depth 3 : !qgemm.ring<!lhs>
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    scf.for %k = %zero to %steps step %one iter_args(%g = %init, %u = %init, %scratch = %init)
        -> (!sums, !sums, !sums) : i32 {
      %0 = qgemm.mma.start wgmma %a, %gate into %scratch overwrite : !lhs, !rhs -> !sums
      %1 = qgemm.mma.wait pending 0(%0 : !sums)
      %2 = arith.addf %g, %1 : !sums
      %3 = qgemm.mma.start wgmma %a, %up into %1 overwrite after(%2 : !sums) : !lhs, !rhs -> !sums
      %4 = qgemm.mma.wait pending 0(%3 : !sums)
      qgemm.ring.release %ring lag 0 : !qgemm.ring<!lhs>
      %5 = arith.addf %u, %4 : !sums
      scf.yield %2, %5, %4 : !sums, !sums, !sums
    }
    gpu.return
  }

  // CHECK-LABEL: @sums_of_another_size
  // CHECK-NOT: half
  gpu.func @sums_of_another_size(%steps: i32, %a: !lhs, %w: !rhs, %init: !huge) kernel
      attributes {qgemm.schedule = #schedule} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !huge : i32 {
      %0 = qgemm.mma.start wgmma %a, %w into %init overwrite : !lhs, !rhs -> !huge
      %1 = qgemm.mma.wait pending 0(%0 : !huge)
      %2 = arith.addf %sum, %1 : !huge
      scf.yield %2 : !huge
    }
    gpu.return
  }

  // CHECK-LABEL: @partial_sums_that_outlive_the_loop
  // CHECK-NOT: half
  gpu.func @partial_sums_that_outlive_the_loop(%steps: i32, %a: !lhs, %w: !rhs, %init: !sums,
      %out: !llvm.ptr<1>) kernel attributes {qgemm.schedule = #schedule} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %ends:2 = scf.for %k = %zero to %steps step %one iter_args(%sum = %init, %scratch = %init)
        -> (!sums, !sums) : i32 {
      %0 = qgemm.mma.start wgmma %a, %w into %scratch overwrite : !lhs, !rhs -> !sums
      %1 = qgemm.mma.wait pending 0(%0 : !sums)
      %2 = arith.addf %sum, %1 : !sums
      scf.yield %2, %1 : !sums, !sums
    }
    llvm.store %ends#1, %out : !sums, !llvm.ptr<1>
    gpu.return
  }
}
