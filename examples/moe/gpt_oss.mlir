// The experts of gpt-oss-20b: 4 of 32 per token, with biases and its own SwiGLU. Gate and up
// alternate singly. The MXFP4 weights come from qgemm.rebase, so they are exact in FP8.
// qgemm.moe writes this program for any shapes and formats.

#fp8_rows = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
#fp4_weights = #qgemm.format<f4E2M1FN, block = [1, 1, 32], scale = f8E8M0FNU>
#fp8_weights = #qgemm.format<f8E4M3FN, block = [1, 1, all], scale = f32>

func.func @gpt_oss(
    %x: tensor<?x2880xbf16>,
    %experts: tensor<?x4xi32>,
    %weights: tensor<?x4xf32>,
    %gate_up_data: tensor<32x5760x1440xi8>,
    %gate_up_scales: tensor<32x5760x90xf8E8M0FNU>,
    %gate_up_row_scales: tensor<32x5760x1xf32>,
    %gate_up_bias: tensor<32x5760xbf16>,
    %down_data: tensor<32x2880x1440xi8>,
    %down_scales: tensor<32x2880x90xf8E8M0FNU>,
    %down_row_scales: tensor<32x2880x1xf32>,
    %down_bias: tensor<32x2880xbf16>)
    -> (tensor<?x2880xbf16>) attributes {qgemm.skip_unused_rows} {
  %tokens_axis = arith.constant 0 : index
  %tokens = tensor.dim %x, %tokens_axis : tensor<?x2880xbf16>
  %pick_count_by = arith.constant 4 : index
  %pick_count = arith.muli %tokens, %pick_count_by : index
  %picks = tensor.collapse_shape %experts [[0, 1]] : tensor<?x4xi32> into tensor<?xi32>

  // Count each expert's picks from every chunk of 128 on. Sums are exact.
  %chunks_by = arith.constant 128 : index
  %chunks = arith.ceildivui %pick_count, %chunks_by : index
  %hits_init = tensor.empty(%pick_count) : tensor<?x32xf32>
  %hits = linalg.generic {
      indexing_maps = [affine_map<(p, e) -> (p)>, affine_map<(p, e) -> (p, e)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%picks : tensor<?xi32>)
      outs(%hits_init : tensor<?x32xf32>) {
  ^bb0(%in0: i32, %unused: f32):
    %e = linalg.index 1 : index
    %picked = arith.index_cast %in0 : i32 to index
    %is_hit = arith.cmpi eq, %picked, %e : index
    %hit = arith.uitofp %is_hit : i1 to f32
    linalg.yield %hit : f32
  } -> tensor<?x32xf32>
  %totals = qgemm.block_reduce add %hits [128, 1]
      : tensor<?x32xf32> -> tensor<?x32xf32>
  %bounds_by = arith.constant 1 : index
  %bounds = arith.addi %chunks, %bounds_by : index
  %later_terms_init = tensor.empty(%bounds, %chunks) : tensor<?x?x32xf32>
  %later_terms = linalg.generic {
      indexing_maps = [affine_map<(c, d, e) -> (d, e)>, affine_map<(c, d, e) -> (c, d, e)>],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%totals : tensor<?x32xf32>)
      outs(%later_terms_init : tensor<?x?x32xf32>) {
  ^bb0(%in0: f32, %unused: f32):
    %c = linalg.index 0 : index
    %d = linalg.index 1 : index
    %is_later = arith.cmpi uge, %d, %c : index
    %none = arith.constant 0.0 : f32
    %term = arith.select %is_later, %in0, %none : f32
    linalg.yield %term : f32
  } -> tensor<?x?x32xf32>
  %later = qgemm.block_reduce add %later_terms [1, all, 1]
      : tensor<?x?x32xf32> -> tensor<?x1x32xf32>
  %counts_init = tensor.empty() : tensor<32xi32>
  %counts = linalg.generic {
      indexing_maps = [affine_map<(e) -> (0, 0, e)>, affine_map<(e) -> (e)>],
      iterator_types = ["parallel"]}
      ins(%later : tensor<?x1x32xf32>)
      outs(%counts_init : tensor<32xi32>) {
  ^bb0(%in0: f32, %unused: i32):
    %count = arith.fptosi %in0 : f32 to i32
    linalg.yield %count : i32
  } -> tensor<32xi32>

  // A pick's row follows the groups of lower experts, the same expert's picks in
  // earlier chunks, and those in its own chunk.
  %peer_numbers_init = tensor.empty(%pick_count) : tensor<?x128xi32>
  %peer_numbers = linalg.generic {
      indexing_maps = [affine_map<(p, j) -> (p, j)>],
      iterator_types = ["parallel", "parallel"]}
      outs(%peer_numbers_init : tensor<?x128xi32>) {
  ^bb0(%unused: i32):
    %p = linalg.index 0 : index
    %j = linalg.index 1 : index
    %chunk = arith.constant 128 : index
    %place = arith.remui %p, %chunk : index
    %first = arith.subi %p, %place : index
    %step = arith.minui %j, %place : index
    %peer = arith.addi %first, %step : index
    %number = arith.index_cast %peer : index to i32
    linalg.yield %number : i32
  } -> tensor<?x128xi32>
  %peers = qgemm.take %picks[%peer_numbers]
      : tensor<?xi32>, tensor<?x128xi32> -> tensor<?x128xi32>
  %row_terms_init = tensor.empty(%pick_count) : tensor<?x128xf32>
  %row_terms = linalg.generic {
      indexing_maps = [affine_map<(p, j) -> (p)>, affine_map<(p, j) -> (p, j)>,
      affine_map<(p, j) -> (j mod 32)>, affine_map<(p, j) -> (p floordiv 128, 0, j mod 32)>,
      affine_map<(p, j) -> (p, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%picks, %peers, %counts, %later : tensor<?xi32>, tensor<?x128xi32>, tensor<32xi32>,
      tensor<?x1x32xf32>)
      outs(%row_terms_init : tensor<?x128xf32>) {
  ^bb0(%in0: i32, %in1: i32, %in2: i32, %in3: f32, %unused: f32):
    %p = linalg.index 0 : index
    %j = linalg.index 1 : index
    %picked = arith.index_cast %in0 : i32 to index
    %none = arith.constant 0.0 : f32
    %slack = arith.constant 0 : i32
    %mask = arith.constant -1 : i32
    %raised = arith.addi %in2, %slack : i32
    %padded = arith.andi %raised, %mask : i32
    %group = arith.sitofp %padded : i32 to f32
    %is_lower = arith.cmpi slt, %j, %picked : index
    %lower = arith.select %is_lower, %group, %none : f32
    %is_own = arith.cmpi eq, %j, %picked : index
    %own = arith.select %is_own, %in3, %none : f32
    %chunk = arith.constant 128 : index
    %place = arith.remui %p, %chunk : index
    %is_earlier = arith.cmpi ult, %j, %place : index
    %is_same = arith.cmpi eq, %in0, %in1 : i32
    %is_ahead = arith.andi %is_earlier, %is_same : i1
    %ahead = arith.uitofp %is_ahead : i1 to f32
    %before = arith.addf %lower, %ahead : f32
    %term = arith.subf %before, %own : f32
    linalg.yield %term : f32
  } -> tensor<?x128xf32>
  %row_sums = qgemm.block_reduce add %row_terms [1, all]
      : tensor<?x128xf32> -> tensor<?x1xf32>
  %own_counts = qgemm.take %counts[%picks]
      : tensor<32xi32>, tensor<?xi32> -> tensor<?xi32>
  %row_column_init = tensor.empty(%pick_count) : tensor<?x1xi32>
  %row_column = linalg.generic {
      indexing_maps = [affine_map<(p, j) -> (p)>, affine_map<(p, j) -> (p, j)>,
      affine_map<(p, j) -> (p)>, affine_map<(p, j) -> (p, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%picks, %row_sums, %own_counts : tensor<?xi32>, tensor<?x1xf32>, tensor<?xi32>)
      outs(%row_column_init : tensor<?x1xi32>) {
  ^bb0(%in0: i32, %in1: f32, %in2: i32, %unused: i32):
    %sum = arith.fptosi %in1 : f32 to i32
    %row = arith.addi %sum, %in2 : i32
    %limit = arith.constant 32 : i32
    %is_valid = arith.cmpi ult, %in0, %limit : i32
    %nowhere = arith.constant -1 : i32
    %checked = arith.select %is_valid, %row, %nowhere : i32
    linalg.yield %checked : i32
  } -> tensor<?x1xi32>
  %rows = tensor.collapse_shape %row_column [[0, 1]] : tensor<?x1xi32> into tensor<?xi32>
  %token_rows = tensor.expand_shape %rows [[0, 1]] output_shape [%tokens, 4]
      : tensor<?xi32> into tensor<?x4xi32>

  // Encode each token once per pick, and store it in that pick's row.
  %copies_init = tensor.empty(%pick_count) : tensor<?x2880xbf16>
  %copies = linalg.generic {
      indexing_maps = [affine_map<(p, k) -> (p floordiv 4, k)>, affine_map<(p, k) -> (p, k)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x2880xbf16>)
      outs(%copies_init : tensor<?x2880xbf16>) {
  ^bb0(%in0: bf16, %unused: bf16):
    linalg.yield %in0 : bf16
  } -> tensor<?x2880xbf16>
  %copies_codes, %copies_scales = qgemm.quantize %copies format(#fp8_rows) fastmath<arcp, afn>
      : tensor<?x2880xbf16>
  %copies_codes_sorted = qgemm.scatter %copies_codes[%rows] sizes(%pick_count)
      : tensor<?x2880xf8E4M3FN>, tensor<?xi32> -> tensor<?x2880xf8E4M3FN>
  %copies_scales_sorted = qgemm.scatter %copies_scales[%rows] sizes(%pick_count)
      : tensor<?x23xf32>, tensor<?xi32> -> tensor<?x23xf32>
  %a = qgemm.dequantize %copies_codes_sorted, %copies_scales_sorted format(#fp8_rows)
      : tensor<?x2880xf8E4M3FN>, tensor<?x23xf32> -> tensor<?x2880xf32>

  // Gate and up, the activation and its encoding are one kernel.
  %gate_up_data_unpacked = qgemm.unpack %gate_up_data : tensor<32x5760x1440xi8>
      -> tensor<32x5760x2880xf4E2M1FN>
  %gate_up = qgemm.dequantize %gate_up_data_unpacked, %gate_up_scales format(#fp4_weights)
      : tensor<32x5760x2880xf4E2M1FN>, tensor<32x5760x90xf8E8M0FNU> -> tensor<32x5760x2880xf32>
  %gate_up_fp8 = qgemm.convert %gate_up
      : tensor<32x5760x2880xf32> -> tensor<32x5760x2880xf8E4M3FN>
  %gate_up_scaled = qgemm.dequantize %gate_up_fp8, %gate_up_row_scales format(#fp8_weights)
      : tensor<32x5760x2880xf8E4M3FN>, tensor<32x5760x1xf32> -> tensor<32x5760x2880xf32>
  %gate_up_sums = qgemm.matmul %a, %gate_up_scaled
      groups(%counts : tensor<32xi32>, #qgemm.grouping<counts>)
      : tensor<?x2880xf32>, tensor<32x5760x2880xf32> -> tensor<?x5760xf32>
  %gate_up_bias_rows = qgemm.per_group %gate_up_bias
      groups(%counts : tensor<32xi32>, #qgemm.grouping<counts>) sizes(%pick_count)
      : tensor<32x5760xbf16> -> tensor<?x5760xbf16>
  %gate_up_bias_wide = qgemm.convert %gate_up_bias_rows
      : tensor<?x5760xbf16> -> tensor<?x5760xf32>
  %gate_init = tensor.empty(%pick_count) : tensor<?x2880xf32>
  %gate = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n * 2)>, affine_map<(r, n) -> (r, n * 2)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums, %gate_up_bias_wide : tensor<?x5760xf32>, tensor<?x5760xf32>)
      outs(%gate_init : tensor<?x2880xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.addf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x2880xf32>
  %up_init = tensor.empty(%pick_count) : tensor<?x2880xf32>
  %up = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n * 2 + 1)>, affine_map<(r, n) -> (r, n * 2 + 1)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums, %gate_up_bias_wide : tensor<?x5760xf32>, tensor<?x5760xf32>)
      outs(%up_init : tensor<?x2880xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.addf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x2880xf32>
  %h_init = tensor.empty(%pick_count) : tensor<?x2880xf32>
  %h = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : tensor<?x2880xf32>, tensor<?x2880xf32>)
      outs(%h_init : tensor<?x2880xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.constant 7.0 : f32
    %v1 = arith.minimumf %in0, %v0 fastmath<arcp, afn> : f32
    %v2 = arith.constant -1.702 : f32
    %v3 = arith.mulf %v1, %v2 fastmath<arcp, afn> : f32
    %v4 = math.exp %v3 fastmath<arcp, afn> : f32
    %v5 = arith.constant 1.0 : f32
    %v6 = arith.addf %v5, %v4 fastmath<arcp, afn> : f32
    %v7 = arith.divf %v1, %v6 fastmath<arcp, afn> : f32
    %v8 = arith.constant -7.0 : f32
    %v9 = arith.maximumf %in1, %v8 fastmath<arcp, afn> : f32
    %v10 = arith.constant 7.0 : f32
    %v11 = arith.minimumf %v9, %v10 fastmath<arcp, afn> : f32
    %v12 = arith.constant 1.0 : f32
    %v13 = arith.addf %v11, %v12 fastmath<arcp, afn> : f32
    %v14 = arith.mulf %v7, %v13 fastmath<arcp, afn> : f32
    linalg.yield %v14 : f32
  } -> tensor<?x2880xf32>
  %h_codes, %h_scales = qgemm.quantize %h format(#fp8_rows) fastmath<arcp, afn> : tensor<?x2880xf32>

  // The down projection reads those arrays as they are.
  %b = qgemm.dequantize %h_codes, %h_scales format(#fp8_rows)
      : tensor<?x2880xf8E4M3FN>, tensor<?x23xf32> -> tensor<?x2880xf32>
  %down_data_unpacked = qgemm.unpack %down_data : tensor<32x2880x1440xi8>
      -> tensor<32x2880x2880xf4E2M1FN>
  %down = qgemm.dequantize %down_data_unpacked, %down_scales format(#fp4_weights)
      : tensor<32x2880x2880xf4E2M1FN>, tensor<32x2880x90xf8E8M0FNU> -> tensor<32x2880x2880xf32>
  %down_fp8 = qgemm.convert %down
      : tensor<32x2880x2880xf32> -> tensor<32x2880x2880xf8E4M3FN>
  %down_scaled = qgemm.dequantize %down_fp8, %down_row_scales format(#fp8_weights)
      : tensor<32x2880x2880xf8E4M3FN>, tensor<32x2880x1xf32> -> tensor<32x2880x2880xf32>
  %down_sums = qgemm.matmul %b, %down_scaled
      groups(%counts : tensor<32xi32>, #qgemm.grouping<counts>)
      : tensor<?x2880xf32>, tensor<32x2880x2880xf32> -> tensor<?x2880xf32>
  %down_bias_rows = qgemm.per_group %down_bias
      groups(%counts : tensor<32xi32>, #qgemm.grouping<counts>) sizes(%pick_count)
      : tensor<32x2880xbf16> -> tensor<?x2880xbf16>
  %down_bias_wide = qgemm.convert %down_bias_rows
      : tensor<?x2880xbf16> -> tensor<?x2880xf32>
  %z_init = tensor.empty(%pick_count) : tensor<?x2880xf32>
  %z = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%down_sums, %down_bias_wide : tensor<?x2880xf32>, tensor<?x2880xf32>)
      outs(%z_init : tensor<?x2880xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.addf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x2880xf32>
  %expert_outputs = qgemm.convert %z
      : tensor<?x2880xf32> -> tensor<?x2880xbf16>

  // Each token adds its picks in their order, so results repeat bit for bit.
  %picked = qgemm.take %expert_outputs[%token_rows]
      : tensor<?x2880xbf16>, tensor<?x4xi32> -> tensor<?x4x2880xbf16>
  %wide_picked = qgemm.convert %picked
      : tensor<?x4x2880xbf16> -> tensor<?x4x2880xf32>
  %total_init = tensor.empty(%tokens) : tensor<?x2880xf32>
  %total = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, 0, n)>, affine_map<(m, n) -> (m, 1, n)>,
      affine_map<(m, n) -> (m, 2, n)>, affine_map<(m, n) -> (m, 3, n)>,
      affine_map<(m, n) -> (m, 0)>, affine_map<(m, n) -> (m, 1)>, affine_map<(m, n) -> (m, 2)>,
      affine_map<(m, n) -> (m, 3)>, affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%wide_picked, %wide_picked, %wide_picked, %wide_picked, %weights, %weights, %weights,
      %weights : tensor<?x4x2880xf32>, tensor<?x4x2880xf32>, tensor<?x4x2880xf32>,
      tensor<?x4x2880xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>)
      outs(%total_init : tensor<?x2880xf32>) {
  ^bb0(%in0: f32, %in1: f32, %in2: f32, %in3: f32, %in4: f32, %in5: f32, %in6: f32, %in7: f32,
      %unused: f32):
    %v0 = arith.mulf %in0, %in4 : f32
    %v1 = arith.mulf %in1, %in5 : f32
    %v2 = arith.mulf %in2, %in6 : f32
    %v3 = arith.mulf %in3, %in7 : f32
    %v4 = arith.addf %v0, %v1 : f32
    %v5 = arith.addf %v4, %v2 : f32
    %v6 = arith.addf %v5, %v3 : f32
    linalg.yield %v6 : f32
  } -> tensor<?x2880xf32>
  %y = qgemm.convert %total
      : tensor<?x2880xf32> -> tensor<?x2880xbf16>
  return %y : tensor<?x2880xbf16>
}
