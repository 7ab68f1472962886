// The gate and up projections of a DeepSeek-style MLP, SwiGLU and quantization
// to NVFP4, as one kernel. M is dynamic, H = 2048 and K = 7168.

#activations = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
#weights = #qgemm.format<f8E4M3FN, block = [128, 128], scale = f32>
#nvfp4 = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
#each = affine_map<(m, h) -> (m, h)>

// The weight holds H gate rows, then H up rows. %g is the tensor scale of the
// output, which multiplies on decode. qgemm.dispatch halves the compile time;
// without it, the function gets more kernels and is faster for some M.
func.func @fp8_swiglu_nvfp4(
    %a_codes: tensor<?x7168xf8E4M3FN>, %a_scales: tensor<?x56xf32>,
    %w_codes: tensor<4096x7168xf8E4M3FN>, %w_scales: tensor<32x56xf32>,
    %g: tensor<f32>) -> (tensor<?x1024xi8>, tensor<?x128xf8E4M3FN>)
    attributes {qgemm.dispatch = 8} {
  %a = qgemm.dequantize %a_codes, %a_scales format(#activations)
      : tensor<?x7168xf8E4M3FN>, tensor<?x56xf32> -> tensor<?x7168xf32>
  %w = qgemm.dequantize %w_codes, %w_scales format(#weights)
      : tensor<4096x7168xf8E4M3FN>, tensor<32x56xf32> -> tensor<4096x7168xf32>
  %c = qgemm.matmul %a, %w
      : tensor<?x7168xf32>, tensor<4096x7168xf32> -> tensor<?x4096xf32>

  %c0 = arith.constant 0 : index
  %m = tensor.dim %a_codes, %c0 : tensor<?x7168xf8E4M3FN>
  %gate = tensor.extract_slice %c[0, 0] [%m, 2048] [1, 1]
      : tensor<?x4096xf32> to tensor<?x2048xf32>
  %up = tensor.extract_slice %c[0, 2048] [%m, 2048] [1, 1]
      : tensor<?x4096xf32> to tensor<?x2048xf32>

  // The epilogue is ordinary IR. Its flags allow approximate exp and reciprocal.
  %empty = tensor.empty(%m) : tensor<?x2048xf32>
  %h = linalg.generic {indexing_maps = [#each, #each, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : tensor<?x2048xf32>, tensor<?x2048xf32>)
      outs(%empty : tensor<?x2048xf32>) {
  ^bb0(%t: f32, %u: f32, %unused: f32):
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %t : f32
    %exp = math.exp %negated fastmath<afn> : f32
    %sum = arith.addf %one, %exp : f32
    %silu = arith.divf %t, %sum fastmath<arcp, afn> : f32
    %product = arith.mulf %silu, %u : f32
    linalg.yield %product : f32
  } -> tensor<?x2048xf32>

  %codes, %scales = qgemm.quantize %h global(%g) format(#nvfp4)
      fastmath<arcp, afn> : tensor<?x2048xf32>
  %packed = qgemm.pack %codes : tensor<?x2048xf4E2M1FN> -> tensor<?x1024xi8>
  return %packed, %scales : tensor<?x1024xi8>, tensor<?x128xf8E4M3FN>
}
