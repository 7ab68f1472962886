// The pass reports results, skips functions with arguments, and changes nothing.
// RUN: qgemm-opt %s --qgemm-evaluate --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @sum(
// CHECK: %[[SUM:.*]] = arith.addi
// CHECK: return %[[SUM]]
// expected-remark @below {{result 0 is dense<[2, 4]>}}
func.func @sum() -> tensor<2xi32> {
  %a = arith.constant dense<[1, 2]> : tensor<2xi32>
  %y = arith.addi %a, %a : tensor<2xi32>
  return %y : tensor<2xi32>
}

// CHECK-LABEL: @with_arguments(
func.func @with_arguments(%x: tensor<2xi32>) -> tensor<2xi32> {
  return %x : tensor<2xi32>
}
