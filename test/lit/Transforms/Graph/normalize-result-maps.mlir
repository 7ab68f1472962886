// RUN: qgemm-opt %s --qgemm-normalize --mlir-print-local-scope | FileCheck %s

// The op computes a dense result, and another puts it among the old elements.
// CHECK-LABEL: func @strided
// CHECK: %[[DENSE:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<4xf32>) outs(%{{.*}} : tensor<4xf32>)
// CHECK: math.exp
// CHECK: %[[Y:.*]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (((d0 - 1) floordiv 2) mod 4)>
// CHECK-SAME: ins(%[[DENSE]] : tensor<4xf32>) outs(%arg1 : tensor<9xf32>)
// CHECK: arith.select %{{.*}}, %in, %out
// CHECK: return %[[Y]]
func.func @strided(%x: tensor<4xf32>, %old: tensor<9xf32>) -> tensor<9xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i * 2 + 1)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%old : tensor<9xf32>) {
  ^bb0(%a: f32, %unused: f32):
    %e = math.exp %a : f32
    linalg.yield %e : f32
  } -> tensor<9xf32>
  return %y : tensor<9xf32>
}

// A dimension of one element needs no select, and a loop may appear only next to a stride.
// CHECK-LABEL: func @kept_dimension
// CHECK: qgemm.block_reduce add %{{.*}} [1, all] : tensor<4x16xf32>
// CHECK-NOT: arith.select
func.func @kept_dimension(%x: tensor<8x16xf32>, %old: tensor<4x1xf32>) -> tensor<4x1xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i * 2, k)>, affine_map<(i, k) -> (i, 0)>],
                       iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<8x16xf32>) outs(%old : tensor<4x1xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %s = arith.addf %sum, %a : f32
    linalg.yield %s : f32
  } -> tensor<4x1xf32>
  return %y : tensor<4x1xf32>
}
