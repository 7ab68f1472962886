// RUN: qgemm-opt %s --qgemm-interleave-products --mlir-print-local-scope | FileCheck %s

!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @take_turns(
  // CHECK-SAME: %[[A:[^:]*]]: {{[^%]*}}%[[W:[^:]*]]: {{[^%]*}}%[[V:[^:]*]]: {{.*}} attributes {qgemm.warps = 4 : i64}
  // CHECK: iter_args(%[[S0:[^ ]*]] = %{{[^ ]*}}, %[[T0:[^ ]*]] =
  // CHECK-NEXT: %[[S1:.*]] = qgemm.accumulate mma_sync %[[A]], %[[W]] into %[[S0]] from 0 depth 32
  // CHECK-NEXT: %[[T1:.*]] = qgemm.accumulate mma_sync %[[A]], %[[V]] into %[[T0]] from 0 depth 32
  // CHECK-NEXT: %[[S2:.*]] = qgemm.accumulate mma_sync %[[A]], %[[W]] into %[[S1]] from 32 depth 32
  // CHECK-NEXT: %[[T2:.*]] = qgemm.accumulate mma_sync %[[A]], %[[V]] into %[[T1]] from 32 depth 32
  // CHECK-NEXT: scf.yield %[[S2]], %[[T2]]
  gpu.func @take_turns(%a: !lhs, %w: !rhs, %v: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {piece = 32}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c:2 = scf.for %k = %zero to %steps step %one iter_args(%sum = %init, %other = %init) -> (!sums, !sums) : i32 {
      %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
      %more = qgemm.accumulate mma_sync %a, %v into %other from 0 depth 64 : !lhs, !rhs -> !sums
      scf.yield %next, %more : !sums, !sums
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @undecided(
  // CHECK: qgemm.accumulate {{.*}} from 0 depth 64
  // CHECK-NEXT: scf.yield
  gpu.func @undecided(%a: !lhs, %w: !rhs) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}
