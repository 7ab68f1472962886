// RUN: qgemm-opt %s --allow-unregistered-dialect --qgemm-claim-functions --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SUPPORTED,NOT-ALL
// RUN: qgemm-opt %s --allow-unregistered-dialect --qgemm-claim-functions=claim=dialect \
// RUN:   | FileCheck %s --check-prefixes=CHECK,DIALECT,NOT-ALL
// RUN: qgemm-opt %s --allow-unregistered-dialect --qgemm-claim-functions=claim=all \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SUPPORTED,ALL

!t = tensor<8x8xf32>

// CHECK: func.func @product({{.*}}) -> tensor<8x8xf32> {
func.func @product(%x: !t) -> !t {
  %y = qgemm.matmul %x, %x : !t, !t -> !t
  return %y : !t
}

// SUPPORTED: func.func @standard({{.*}}) -> tensor<8x8xf32> {
// DIALECT: func.func @standard({{.*}} attributes {qgemm.skip = "unclaimed"}
func.func @standard(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}

// A plan cannot be called, so a function that is left alone gets a declaration to call.
// NOT-ALL: func.func private @called({{.*}} attributes {qgemm.plan = "called_plan"}
// NOT-ALL: func.func @called_plan(
// ALL: func.func @called({{.*}}) -> tensor<8x8xf32> {
func.func @called(%x: !t) -> !t {
  %y = qgemm.matmul %x, %x : !t, !t -> !t
  return %y : !t
}

// NOT-ALL: func.func @foreign({{.*}} attributes {qgemm.skip = "unclaimed"}
// ALL: func.func @foreign({{.*}}) -> tensor<8x8xf32> {
// CHECK: call @called(
func.func @foreign(%x: !t) -> !t {
  // expected-warning @below {{@foreign is left as it is: qgemm does not compile other.op}}
  %y = "other.op"(%x) : (!t) -> !t
  %z = call @called(%y) : (!t) -> !t
  return %z : !t
}
