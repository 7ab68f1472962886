// RUN: qgemm-opt %s --qgemm-recognize | FileCheck %s

// A vector times decoded weights is a matmul, K's two loops merge before the
// unpacking, and a widened zero is not added.
// CHECK-LABEL: @f
// CHECK: %[[BYTES:.*]] = tensor.collapse_shape %arg1 {{.*}} into tensor<8x32xi8>
// CHECK: %[[CODES:.*]] = qgemm.unpack %[[BYTES]]
// CHECK: qgemm.dequantize %[[CODES]]
// CHECK: qgemm.matmul
// CHECK-NOT: arith.addf
// CHECK: return
#all = affine_map<(n, g, k) -> (n, g, k)>
!w = tensor<8x2x32xi4>
func.func @f(%x: tensor<2x32xf16>, %bytes: tensor<8x2x16xi8>, %s: tensor<8x2xf16>) -> tensor<8xf16> {
  %codes = qgemm.unpack %bytes : tensor<8x2x16xi8> -> !w
  %zeros = arith.constant dense<0.0> : tensor<8xf16>
  %empty = tensor.empty() : tensor<8x2x32xf16>
  %w = linalg.generic {
      indexing_maps = [#all, affine_map<(n, g, k) -> (n, g)>, #all],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%codes, %s : !w, tensor<8x2xf16>) outs(%empty : tensor<8x2x32xf16>) {
  ^bb0(%code: i4, %scale: f16, %out: f16):
    %0 = arith.sitofp %code : i4 to f16
    %1 = arith.mulf %0, %scale : f16
    linalg.yield %1 : f16
  } -> tensor<8x2x32xf16>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, g, k) -> (g, k)>, #all, affine_map<(n, g, k) -> (n)>],
      iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%x, %w : tensor<2x32xf16>, tensor<8x2x32xf16>) outs(%zeros : tensor<8xf16>) {
  ^bb0(%a: f16, %b: f16, %sum: f16):
    %0 = arith.mulf %a, %b : f16
    %1 = arith.addf %sum, %0 : f16
    linalg.yield %1 : f16
  } -> tensor<8xf16>
  return %y : tensor<8xf16>
}
