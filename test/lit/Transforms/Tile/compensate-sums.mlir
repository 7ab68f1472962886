// RUN: qgemm-opt %s --qgemm-compensate-sums --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @strict(
  // CHECK-SAME: %[[A:[^:]*]]: tensor<16x32xf32>, %[[W:[^:]*]]: tensor
  // CHECK: %[[C:.*]]:2 = scf.for {{.*}} iter_args(%[[SUM:[^ ]*]] = %{{[^ ]*}}, %[[ERROR:[^ ]*]] =
  // What the product rounds away.
  // CHECK-NEXT: %[[TERM:.*]] = arith.mulf %[[A]], %[[W]]
  // CHECK-NEXT: %[[MINUS:.*]] = arith.negf %[[TERM]]
  // CHECK-NEXT: %[[OF_PRODUCT:.*]] = math.fma %[[A]], %[[W]], %[[MINUS]]
  // What the addition does, by Knuth's two-sum.
  // CHECK-NEXT: %[[NEXT:.*]] = arith.addf %[[SUM]], %[[TERM]]
  // CHECK-NEXT: %[[ADDED:.*]] = arith.subf %[[NEXT]], %[[SUM]]
  // CHECK-NEXT: %[[KEPT:.*]] = arith.subf %[[NEXT]], %[[ADDED]]
  // CHECK-NEXT: %[[OF_SUM:.*]] = arith.subf %[[SUM]], %[[KEPT]]
  // CHECK-NEXT: %[[OF_TERM:.*]] = arith.subf %[[TERM]], %[[ADDED]]
  // CHECK-NEXT: %[[OF_ADDITION:.*]] = arith.addf %[[OF_SUM]], %[[OF_TERM]]
  // CHECK-NEXT: %[[LOST:.*]] = arith.addf %[[OF_PRODUCT]], %[[OF_ADDITION]]
  // CHECK-NEXT: %[[ALL:.*]] = arith.addf %[[ERROR]], %[[LOST]]
  // CHECK-NEXT: scf.yield %[[NEXT]], %[[ALL]]
  // An infinite sum has an error of NaN.
  // CHECK: %[[IS_NUMBER:.*]] = arith.cmpf ord, %[[C]]#1, %[[C]]#1
  // CHECK-NEXT: %[[CORRECTED:.*]] = arith.addf %[[C]]#0, %[[C]]#1
  // CHECK-NEXT: %[[TOTAL:.*]] = arith.select %[[IS_NUMBER]], %[[CORRECTED]], %[[C]]#0
  // CHECK-NEXT: qgemm.store %[[TOTAL]]
  gpu.func @strict(%a: !sums, %w: !sums, %b: !floats) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      %next = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 strict : !sums, !sums -> !sums
      scf.yield %next : !sums
    }
    qgemm.store %c, %b[%zero, %zero] () at #rows within #limits step [1, 1] : !sums, !floats
    gpu.return
  }

  // CHECK-LABEL: gpu.func @not_strict(
  // CHECK: -> (tensor<16x32xf32>)
  // CHECK-NEXT: qgemm.accumulate fma
  gpu.func @not_strict(%a: !sums, %w: !sums) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      %next = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 : !sums, !sums -> !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}
