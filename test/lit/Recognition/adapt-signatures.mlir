// RUN: qgemm-opt %s --qgemm-adapt-signatures | FileCheck %s

// CHECK-LABEL: @narrow(%arg0: tensor<?x4xi8>) -> tensor<?x4xi8>
// CHECK: %[[X:.*]] = qgemm.unpack %arg0 : tensor<?x4xi8> -> tensor<?x7xf4E2M1FN>
// CHECK: qgemm.pack %[[X]]
func.func @narrow(%x: tensor<?x7xf4E2M1FN>) -> tensor<?x7xf4E2M1FN> {
  return %x : tensor<?x7xf4E2M1FN>
}

// CHECK-LABEL: @caller(%arg0: tensor<?x4xi8>)
// CHECK: call @narrow_{{[0-9]+}}(
func.func @caller(%x: tensor<?x7xf4E2M1FN>) -> tensor<?x7xf4E2M1FN> {
  %y = call @narrow(%x) : (tensor<?x7xf4E2M1FN>) -> tensor<?x7xf4E2M1FN>
  return %y : tensor<?x7xf4E2M1FN>
}

// CHECK-LABEL: @sized(%arg0: tensor<?xf32>, %arg1: i64) -> (tensor<?xf32>, i64)
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: tensor.empty(%[[N]])
func.func @sized(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, index) {
  %empty = tensor.empty(%n) : tensor<?xf32>
  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  return %y, %n : tensor<?xf32>, index
}

// CHECK-LABEL: @skipped(%arg0: i4) -> i4
func.func @skipped(%x: i4) -> i4 attributes {qgemm.skip} {
  return %x : i4
}

// CHECK: func.func private @narrow_{{[0-9]+}}(%arg0: tensor<?x7xf4E2M1FN>)
