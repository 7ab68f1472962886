// One projection to Q, K and V, with an RMS norm and a rotary embedding on each head of Q and K.
//
// A tile holds whole heads, so the norm and the rotation stay in registers. Each range of columns
// has its own branch of the epilogue.
#each = affine_map<(m, h, i) -> (m, h, i)>
#head = affine_map<(m, h, i) -> (m, h, 0)>
#angle = affine_map<(m, h, i) -> (m, i)>
!heads = tensor<?x6x128xf32>
!half = tensor<?x6x64xf32>

func.func @qkv_norm_rope(%x: tensor<?x256xbf16>, %w: tensor<1024x256xbf16>,
                         %cos: tensor<?x128xbf16>, %sin: tensor<?x128xbf16>)
    -> (tensor<?x4x128xbf16>, tensor<?x2x128xbf16>, tensor<?x2x128xbf16>) {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x256xbf16>
  %flat = qgemm.matmul %x, %w : tensor<?x256xbf16>, tensor<1024x256xbf16> -> tensor<?x1024xf32>
  %all = tensor.expand_shape %flat [[0], [1, 2]] output_shape [%m, 8, 128]
      : tensor<?x1024xf32> into tensor<?x8x128xf32>
  %qk = tensor.extract_slice %all[0, 0, 0] [%m, 6, 128] [1, 1, 1] : tensor<?x8x128xf32> to !heads

  %squares = arith.mulf %qk, %qk : !heads
  %sums = qgemm.block_reduce add %squares [1, 1, all] : !heads -> tensor<?x6x1xf32>
  %normal = linalg.generic {indexing_maps = [#head, #each],
                            iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%sums : tensor<?x6x1xf32>) outs(%qk : !heads) {
  ^bb0(%sum: f32, %value: f32):
    %share = arith.constant 0.0078125 : f32
    %epsilon = arith.constant 1.0e-6 : f32
    %mean = math.fma %sum, %share, %epsilon : f32
    %factor = math.rsqrt %mean : f32
    %scaled = arith.mulf %value, %factor : f32
    linalg.yield %scaled : f32
  } -> !heads

  %low = tensor.extract_slice %normal[0, 0, 0] [%m, 6, 64] [1, 1, 1] : !heads to !half
  %high = tensor.extract_slice %normal[0, 0, 64] [%m, 6, 64] [1, 1, 1] : !heads to !half
  %negated = arith.negf %high : !half
  %turned = tensor.concat dim(2) %negated, %low : (!half, !half) -> !heads
  %rotated = linalg.generic {indexing_maps = [#each, #angle, #angle, #each],
                             iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%turned, %cos, %sin : !heads, tensor<?x128xbf16>, tensor<?x128xbf16>)
      outs(%normal : !heads) {
  ^bb0(%other: f32, %short_cosine: bf16, %short_sine: bf16, %own: f32):
    %cosine = arith.extf %short_cosine : bf16 to f32
    %sine = arith.extf %short_sine : bf16 to f32
    %part = arith.mulf %other, %sine : f32
    %sum = math.fma %own, %cosine, %part : f32
    linalg.yield %sum : f32
  } -> !heads

  %rounded = arith.truncf %rotated : !heads to tensor<?x6x128xbf16>
  %q = tensor.extract_slice %rounded[0, 0, 0] [%m, 4, 128] [1, 1, 1]
      : tensor<?x6x128xbf16> to tensor<?x4x128xbf16>
  %k = tensor.extract_slice %rounded[0, 4, 0] [%m, 2, 128] [1, 1, 1]
      : tensor<?x6x128xbf16> to tensor<?x2x128xbf16>
  %values = tensor.extract_slice %all[0, 6, 0] [%m, 2, 128] [1, 1, 1]
      : tensor<?x8x128xf32> to tensor<?x2x128xf32>
  %v = arith.truncf %values : tensor<?x2x128xf32> to tensor<?x2x128xbf16>
  return %q, %k, %v : tensor<?x4x128xbf16>, tensor<?x2x128xbf16>, tensor<?x2x128xbf16>
}
