// RUN: qgemm-opt %s --qgemm-normalize --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @concat
// CHECK: linalg.generic {{.*}} -> (d0, d1 mod 3)>
// CHECK: linalg.generic {{.*}} -> (d0, (d1 + 2) mod 5)>
// CHECK: arith.select
func.func @concat(%a: tensor<?x3xf32>, %b: tensor<?x5xf32>) -> tensor<?x8xf32> {
  %y = tensor.concat dim(1) %a, %b : (tensor<?x3xf32>, tensor<?x5xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @pad
// CHECK: %[[FILL:.*]] = tensor.splat %arg1 : tensor<7xf32>
// CHECK: linalg.generic {{.*}} -> ((d0 + 3) mod 4)>{{.*}} outs(%[[FILL]]
func.func @pad(%a: tensor<4xf32>, %fill: f32) -> tensor<7xf32> {
  %y = tensor.pad %a low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %fill : f32
  } : tensor<4xf32> to tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: @insert_a_row
// CHECK: linalg.generic {{.*}}(d0, d1) -> (d1)>{{.*}} outs(%arg1
func.func @insert_a_row(%a: tensor<4xf32>, %b: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %y = tensor.insert_slice %a into %b[1, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.extf
// CHECK: qgemm.block_reduce maximum %{{.*}} [1, all]
// CHECK: math.exp
// CHECK: qgemm.block_reduce add %{{.*}} [1, all]
// CHECK: arith.truncf
func.func @softmax(%a: tensor<?x9xf16>) -> tensor<?x9xf16> {
  %y = linalg.softmax dimension(1) ins(%a : tensor<?x9xf16>) outs(%a : tensor<?x9xf16>) -> tensor<?x9xf16>
  return %y : tensor<?x9xf16>
}

// CHECK-LABEL: @argmin
// CHECK-COUNT-2: qgemm.block_reduce minnum %{{.*}} [128]
// CHECK-COUNT-2: qgemm.block_reduce minnum %{{.*}} [all]
func.func @argmin(%a: tensor<300xf32>, %v: tensor<f32>, %i: tensor<i64>) -> tensor<i64> {
  %y:2 = linalg.generic {iterator_types = ["reduction"],
      indexing_maps = [affine_map<(n) -> (n)>, affine_map<(n) -> ()>, affine_map<(n) -> ()>]}
      ins(%a : tensor<300xf32>) outs(%i, %v : tensor<i64>, tensor<f32>) {
  ^bb0(%term: f32, %position: i64, %best: f32):
    %n = linalg.index 0 : index
    %number = arith.index_cast %n : index to i64
    %better = arith.cmpf ogt, %best, %term : f32
    %kept = arith.select %better, %term, %best : f32
    %moved = arith.select %better, %number, %position : i64
    linalg.yield %moved, %kept : i64, f32
  } -> (tensor<i64>, tensor<f32>)
  return %y#0 : tensor<i64>
}

// -----

func.func @dynamic_concat(%a: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{expected static extents in the dimension that it joins, but got 'tensor<?xf32>'}}
  %y = tensor.concat dim(0) %a, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @dynamic_pad(%a: tensor<?xf32>, %fill: f32) -> tensor<?xf32> {
  // expected-error @+1 {{expected constant amounts of 0 or more, and only around static extents}}
  %y = tensor.pad %a low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %fill : f32
  } : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @insert_among_dynamic_rows(%a: tensor<2xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{expected each dimension to be a constant slice within a static extent}}
  %y = tensor.insert_slice %a into %b[1] [2] [1] : tensor<2xf32> into tensor<?xf32>
  return %y : tensor<?xf32>
}
