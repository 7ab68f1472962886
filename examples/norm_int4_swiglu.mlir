// The first half of a decoder's MLP: a residual add, RMSNorm, gate and up in
// INT4, and SwiGLU. A single row takes one kernel, whose thread blocks each
// normalize it while their weights are on the way.

#int4 = #qgemm.format<i4, block = [1, 128], scale = bf16>
#each = affine_map<(m, k) -> (m, k)>
#row = affine_map<(m, k) -> (m, 0)>
#column = affine_map<(m, k) -> (k)>
!rows = tensor<?x2048xbf16>
!wide = tensor<?x2048xf32>
!half = tensor<?x6144xf32>

func.func @norm_int4_swiglu(
    %x: tensor<?x2048xbf16>, %residual: tensor<?x2048xbf16>, %gain: tensor<2048xbf16>,
    %packed: tensor<12288x1024xi8>, %scales: tensor<12288x16xbf16>)
    -> (tensor<?x6144xbf16>, !rows) {
  %sum = arith.addf %x, %residual : !rows
  %wide = arith.extf %sum : !rows to !wide
  %squares = arith.mulf %wide, %wide : !wide
  %totals = qgemm.block_reduce add %squares [1, all] : !wide -> tensor<?x1xf32>
  %normed = linalg.generic {indexing_maps = [#each, #row, #column, #each],
                            iterator_types = ["parallel", "parallel"]}
      ins(%wide, %totals, %gain : !wide, tensor<?x1xf32>, tensor<2048xbf16>)
      outs(%x : !rows) {
  ^bb0(%value: f32, %total: f32, %g: bf16, %unused: bf16):
    %count = arith.constant 2048.0 : f32
    %epsilon = arith.constant 1.0e-6 : f32
    %mean = arith.divf %total, %count : f32
    %shifted = arith.addf %mean, %epsilon : f32
    %inverse = math.rsqrt %shifted : f32
    %scaled = arith.mulf %value, %inverse : f32
    %rounded = arith.truncf %scaled : f32 to bf16
    %result = arith.mulf %g, %rounded : bf16
    linalg.yield %result : bf16
  } -> !rows

  %codes = qgemm.unpack %packed : tensor<12288x1024xi8> -> tensor<12288x2048xi4>
  %w = qgemm.dequantize %codes, %scales format(#int4)
      : tensor<12288x2048xi4>, tensor<12288x16xbf16> -> tensor<12288x2048xf32>
  %both = qgemm.matmul %normed, %w : !rows, tensor<12288x2048xf32> -> tensor<?x12288xf32>

  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !rows
  %gate = tensor.extract_slice %both[0, 0] [%m, 6144] [1, 1] : tensor<?x12288xf32> to !half
  %up = tensor.extract_slice %both[0, 6144] [%m, 6144] [1, 1] : tensor<?x12288xf32> to !half
  %empty = tensor.empty(%m) : tensor<?x6144xbf16>
  %y = linalg.map ins(%gate, %up : !half, !half) outs(%empty : tensor<?x6144xbf16>)
      (%g: f32, %u: f32, %unused: bf16) {
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %g : f32
    %exp = math.exp %negated : f32
    %divisor = arith.addf %one, %exp : f32
    %silu = arith.divf %g, %divisor : f32
    %product = arith.mulf %silu, %u : f32
    %result = arith.truncf %product : f32 to bf16
    linalg.yield %result : bf16
  }
  return %y, %sum : tensor<?x6144xbf16>, !rows
}
