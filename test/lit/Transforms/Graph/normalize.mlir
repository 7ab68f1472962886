// RUN: qgemm-opt %s --qgemm-normalize --split-input-file --mlir-print-local-scope | FileCheck %s

// CHECK-NOT: @square
func.func private @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @inlines_calls
// CHECK-SAME: (%[[X:.*]]: tensor<4xf32>)
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT: return %[[Y]]
func.func @inlines_calls(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @hoists_invariants_and_raises_extracts
// CHECK-SAME: (%[[X:.*]]: tensor<4x8xf32>, %[[BIAS:.*]]: tensor<8xf32>, %[[S:.*]]: f32)
// CHECK: %[[EXP:.*]] = math.exp %[[S]]
// CHECK: linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1)>, {{.*}} ins(%[[BIAS]] :
// CHECK-NEXT: ^bb0(%[[B:[^:]*]]: f32, %[[T:.*]]: f32):
// CHECK-NEXT: math.fma %[[T]], %[[EXP]], %[[B]]
func.func @hoists_invariants_and_raises_extracts(%x: tensor<4x8xf32>, %bias: tensor<8xf32>, %s: f32)
    -> tensor<4x8xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]} outs(%x : tensor<4x8xf32>) {
  ^bb0(%t: f32):
    %exp = math.exp %s : f32
    %n = linalg.index 1 : index
    %b = tensor.extract %bias[%n] : tensor<8xf32>
    %r = math.fma %t, %exp, %b : f32
    linalg.yield %r : f32
  } -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @rewrites_reductions
// CHECK-SAME: %[[INIT:[^ ]*]]: tensor<4xf32>)
// CHECK: %[[SUM:.*]] = qgemm.block_reduce add %{{.*}} [1, all] : tensor<4x8xf32> -> tensor<4x1xf32>
// CHECK: %[[ALL:.*]] = linalg.generic {{.*}} ins(%[[SUM]], %[[INIT]] : tensor<4x1xf32>,
// CHECK: arith.addf
// CHECK: tensor.collapse_shape %[[ALL]]
func.func @rewrites_reductions(%x: tensor<4x8xf32>, %init: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<4x8xf32>) outs(%init : tensor<4xf32>) dimensions = [1]
  return %y : tensor<4xf32>
}

// Another order may overflow where the first does not.
// CHECK-LABEL: @folds_integers
// CHECK: qgemm.block_fold %{{.*}} [all, 1] identities [1 : i32] : tensor<4x8xi32> -> tensor<1x8xi32>
// CHECK: arith.muli %{{[^ ]*}}, %{{[^ ]*}} : i32
func.func @folds_integers(%x: tensor<4x8xi32>, %init: tensor<8xi32>) -> tensor<8xi32> {
  %y = linalg.reduce ins(%x : tensor<4x8xi32>) outs(%init : tensor<8xi32>) dimensions = [0]
      (%term: i32, %product: i32) {
    %next = arith.muli %term, %product overflow<nsw> : i32
    linalg.yield %next : i32
  }
  return %y : tensor<8xi32>
}

// A NaN never wins, so it does not count. Of 0 and -0, the first stays.
// CHECK-LABEL: @folds_selections
// CHECK: arith.cmpf ord
// CHECK: qgemm.block_fold {{.*}} [1, all] identities [0.000000e+00 : f32, false] ordered
// CHECK: qgemm.block_fold {{.*}} [all, 1] identities [0.000000e+00 : f32, false] ordered
func.func @folds_selections(%x: tensor<4x8xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce ins(%x : tensor<4x8xf32>) outs(%init : tensor<f32>) dimensions = [0, 1]
      (%term: f32, %best: f32) {
    %wins = arith.cmpf ogt, %term, %best : f32
    %next = arith.select %wins, %term, %best : f32
    linalg.yield %next : f32
  }
  return %y : tensor<f32>
}

// CHECK-LABEL: @separates_order_from_type
// CHECK: %[[WIDE:.*]] = qgemm.unpack %{{[^ ]*}} : tensor<8x2xi8> -> tensor<8x4xi4>
// CHECK: %[[PLAIN:.*]] = qgemm.unpack %[[WIDE]] order({{.*}} -> tensor<4x8xi4>
// CHECK: %[[ORDERED:.*]] = qgemm.pack %[[PLAIN]] order({{.*}} -> tensor<8x4xi4>
// CHECK: qgemm.pack %[[ORDERED]] : tensor<8x4xi4> -> tensor<8x1xi16>
func.func @separates_order_from_type(%x: tensor<8x2xi8>) -> tensor<8x1xi16> {
  %codes = qgemm.unpack %x order(#qgemm.order<transposed>) : tensor<8x2xi8> -> tensor<4x8xi4>
  %y = qgemm.pack %codes order(#qgemm.order<transposed>) : tensor<4x8xi4> -> tensor<8x1xi16>
  return %y : tensor<8x1xi16>
}
