// RUN: qgemm-opt %s --split-input-file --verify-diagnostics --qgemm-normalize --qgemm-fill-rows | FileCheck %s

// CHECK-LABEL: func.func @returned(
// CHECK-SAME: -> (tensor<8x4xf32> {qgemm.in_place = 1 : i64, qgemm.keeps})
// CHECK: %[[NEW:.*]] = qgemm.scatter %arg0
// CHECK-NEXT: return %[[NEW]]
func.func @returned(%rows: tensor<2x4xf32>, %cache: tensor<8x4xf32>, %at: tensor<2x1xi32>) -> tensor<8x4xf32> {
  %new = tensor.scatter %rows into %cache[%at] scatter_dims([0]) unique
      : (tensor<2x4xf32>, tensor<8x4xf32>, tensor<2x1xi32>) -> tensor<8x4xf32>
  return %new : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @computed_with(
// CHECK-NOT: qgemm.in_place
// CHECK: %[[CHANGED:.*]] = qgemm.scatter %arg0
// CHECK: linalg.generic {{.*}} ins(%[[CHANGED]], %arg1, {{.*}}qgemm.fills_rows
func.func @computed_with(%rows: tensor<2x4xf32>, %cache: tensor<8x4xf32>, %at: tensor<2x1xi32>) -> tensor<8x4xf32> {
  %new = tensor.scatter %rows into %cache[%at] scatter_dims([0]) unique
      : (tensor<2x4xf32>, tensor<8x4xf32>, tensor<2x1xi32>) -> tensor<8x4xf32>
  %y = arith.negf %new : tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @extract_at_data(
// CHECK: %[[INDICES:.*]] = linalg.generic
// CHECK: qgemm.take %arg1[%[[INDICES]]] : tensor<16xf32>, tensor<4xi64>
func.func @extract_at_data(%at: tensor<4xi32>, %table: tensor<16xf32>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%at : tensor<4xi32>) outs(%out : tensor<4xf32>) {
  ^bb0(%code: i32, %unused: f32):
    %i = arith.index_cast %code : i32 to index
    %v = tensor.extract %table[%i] : tensor<16xf32>
    linalg.yield %v : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @columns(%rows: tensor<2x8xf32>, %cache: tensor<8x4xf32>, %at: tensor<2x1xi32>) -> tensor<8x4xf32> {
  // expected-error @+1 {{expected scatter_dims([0])}}
  %new = tensor.scatter %rows into %cache[%at] scatter_dims([1]) unique
      : (tensor<2x8xf32>, tensor<8x4xf32>, tensor<2x1xi32>) -> tensor<8x4xf32>
  return %new : tensor<8x4xf32>
}
