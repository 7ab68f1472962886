// RUN: qgemm-opt %s --qgemm-raise-reshapes | FileCheck %s

// CHECK-LABEL: @blocks_of_rows
// CHECK-NOT: arith.{{select|cmpi|divsi}}
// CHECK: %[[M:.*]] = tensor.dim
// CHECK-NOT: arith.{{select|cmpi|divsi}}
// CHECK: tensor.expand_shape %arg0 {{\[\[0\], \[1, 2\]\]}}
// CHECK: tensor.empty(%[[M]])
func.func @blocks_of_rows(%x: tensor<?x256xf32>) -> (tensor<?x2x128xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i64
  %two = arith.constant 2 : i64
  %block = arith.constant 128 : i64
  %dim = tensor.dim %x, %c0 : tensor<?x256xf32>
  %given = arith.index_cast %dim : index to i64
  %negative = arith.cmpi slt, %given, %zero : i64
  %inferred = arith.divsi %block, %given : i64
  %m = arith.select %negative, %inferred, %given : i64
  %shape = tensor.from_elements %m, %two, %block : tensor<3xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?x256xf32>, tensor<3xi64>) -> tensor<?x2x128xf32>
  %rows = arith.index_cast %m : i64 to index
  %z = tensor.empty(%rows) : tensor<?xf32>
  return %y, %z : tensor<?x2x128xf32>, tensor<?xf32>
}

// The dynamic extents differ, although the rank suggests a plain expansion.
// CHECK-LABEL: @other_rows
// CHECK: %[[ROWS:.*]] = arith.muli %{{.*}} : index
// CHECK: %[[FLAT:.*]] = tensor.collapse_shape %arg0 {{\[\[0, 1\]\]}}
// CHECK: tensor.expand_shape %[[FLAT]] {{.*}} output_shape [%[[ROWS]], 2, 2]
func.func @other_rows(%x: tensor<?x8xf32>) -> tensor<?x2x2xf32> {
  %c0 = arith.constant 0 : index
  %two = arith.constant 2 : i64
  %dim = tensor.dim %x, %c0 : tensor<?x8xf32>
  %m = arith.index_cast %dim : index to i64
  %rows = arith.muli %m, %two : i64
  %shape = tensor.from_elements %rows, %two, %two : tensor<3xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?x8xf32>, tensor<3xi64>) -> tensor<?x2x2xf32>
  return %y : tensor<?x2x2xf32>
}

// CHECK-LABEL: @an_unknown_shape
// CHECK: tensor.reshape
func.func @an_unknown_shape(%x: tensor<?x?xf32>, %shape: tensor<2xi64>) -> tensor<?x?xf32> {
  %y = tensor.reshape %x(%shape) : (tensor<?x?xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
