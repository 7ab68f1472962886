// W4A8: the activations are quantized to INT8 in blocks of 32, and the products
// of each block are summed as integers.

#int8 = #qgemm.format<i8, block = [1, 32], scale = f32>
#int4 = #qgemm.format<i4, block = [1, 32], scale = bf16>

func.func @weights_int4_int8_activations(
    %x: tensor<?x4096xbf16>, %packed: tensor<4096x2048xi8>,
    %scales: tensor<4096x128xbf16>) -> tensor<?x4096xbf16> {
  %a_codes, %a_scales = qgemm.quantize %x format(#int8) : tensor<?x4096xbf16>
  %a = qgemm.dequantize %a_codes, %a_scales format(#int8)
      : tensor<?x4096xi8>, tensor<?x128xf32> -> tensor<?x4096xf32>
  %codes = qgemm.unpack %packed : tensor<4096x2048xi8> -> tensor<4096x4096xi4>
  %w = qgemm.dequantize %codes, %scales format(#int4)
      : tensor<4096x4096xi4>, tensor<4096x128xbf16> -> tensor<4096x4096xf32>
  %y = qgemm.matmul %a, %w
      : tensor<?x4096xf32>, tensor<4096x4096xf32> -> tensor<?x4096xbf16>
  return %y : tensor<?x4096xbf16>
}
