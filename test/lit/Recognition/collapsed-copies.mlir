// RUN: qgemm-opt %s --qgemm-recognize | FileCheck %s

#each = affine_map<(m, b, k) -> (m, b, k)>
#block = affine_map<(m, b, k) -> (m, b)>

// CHECK-LABEL: @widened_before_the_view
// CHECK: qgemm.dequantize %arg0, %arg1
func.func @widened_before_the_view(%q: tensor<8x64xf8E4M3FN>, %s: tensor<8x2xf32>, %w: tensor<4x64xbf16>)
    -> tensor<8x4xf32> {
  %wide = arith.extf %q : tensor<8x64xf8E4M3FN> to tensor<8x64xf32>
  %blocks = tensor.expand_shape %wide [[0], [1, 2]] output_shape [8, 2, 32] : tensor<8x64xf32> into tensor<8x2x32xf32>
  %scaled = linalg.generic {indexing_maps = [#each, #block, #each], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%blocks, %s : tensor<8x2x32xf32>, tensor<8x2xf32>) outs(%blocks : tensor<8x2x32xf32>) {
  ^bb0(%code: f32, %scale: f32, %unused: f32):
    %0 = arith.mulf %code, %scale : f32
    linalg.yield %0 : f32
  } -> tensor<8x2x32xf32>
  %x = tensor.collapse_shape %scaled [[0], [1, 2]] : tensor<8x2x32xf32> into tensor<8x64xf32>
  %y = qgemm.matmul %x, %w : tensor<8x64xf32>, tensor<4x64xbf16> -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
