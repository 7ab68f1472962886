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
// CHECK: linalg.generic {{.*}} ins(%[[SUM]] : tensor<4x1xf32>) outs(%[[INIT]] :
// CHECK: arith.addf
func.func @rewrites_reductions(%x: tensor<4x8xf32>, %init: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<4x8xf32>) outs(%init : tensor<4xf32>) dimensions = [1]
  return %y : tensor<4xf32>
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
