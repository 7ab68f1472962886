// DeepSeek-V3's routed experts: 8 of 256 per token, with FP8 weights in blocks of 128x128 and
// FP8 activations in blocks of 1x128. Each expert has H = 2048 gate rows, then as many up rows.
// qgemm.moe writes this program for any shapes and formats.

#fp8_rows = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
#fp8_weights = #qgemm.format<f8E4M3FN, block = [1, 128, 128], scale = f32>

func.func @deepseek_v3(
    %x: tensor<?x7168xbf16>,
    %experts: tensor<?x8xi32>,
    %weights: tensor<?x8xf32>,
    %gate_up_data: tensor<256x4096x7168xf8E4M3FN>,
    %gate_up_scales: tensor<256x32x56xf32>,
    %down_data: tensor<256x7168x2048xf8E4M3FN>,
    %down_scales: tensor<256x56x16xf32>)
    -> (tensor<?x7168xbf16>) attributes {qgemm.skip_unused_rows} {
  %tokens_axis = arith.constant 0 : index
  %tokens = tensor.dim %x, %tokens_axis : tensor<?x7168xbf16>
  %pick_count_by = arith.constant 8 : index
  %pick_count = arith.muli %tokens, %pick_count_by : index
  %picks = tensor.collapse_shape %experts [[0, 1]] : tensor<?x8xi32> into tensor<?xi32>

  // Count each expert's picks from every chunk of 128 on. Sums are exact.
  %chunks_by = arith.constant 128 : index
  %chunks = arith.ceildivui %pick_count, %chunks_by : index
  %hits_init = tensor.empty(%pick_count) : tensor<?x256xf32>
  %hits = linalg.generic {
      indexing_maps = [affine_map<(p, e) -> (p)>, affine_map<(p, e) -> (p, e)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%picks : tensor<?xi32>)
      outs(%hits_init : tensor<?x256xf32>) {
  ^bb0(%in0: i32, %unused: f32):
    %e = linalg.index 1 : index
    %picked = arith.index_cast %in0 : i32 to index
    %is_hit = arith.cmpi eq, %picked, %e : index
    %hit = arith.uitofp %is_hit : i1 to f32
    linalg.yield %hit : f32
  } -> tensor<?x256xf32>
  %totals = qgemm.block_reduce add %hits [128, 1]
      : tensor<?x256xf32> -> tensor<?x256xf32>
  %bounds_by = arith.constant 1 : index
  %bounds = arith.addi %chunks, %bounds_by : index
  %later_terms_init = tensor.empty(%bounds, %chunks) : tensor<?x?x256xf32>
  %later_terms = linalg.generic {
      indexing_maps = [affine_map<(c, d, e) -> (d, e)>, affine_map<(c, d, e) -> (c, d, e)>],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%totals : tensor<?x256xf32>)
      outs(%later_terms_init : tensor<?x?x256xf32>) {
  ^bb0(%in0: f32, %unused: f32):
    %c = linalg.index 0 : index
    %d = linalg.index 1 : index
    %is_later = arith.cmpi uge, %d, %c : index
    %none = arith.constant 0.0 : f32
    %term = arith.select %is_later, %in0, %none : f32
    linalg.yield %term : f32
  } -> tensor<?x?x256xf32>
  %later = qgemm.block_reduce add %later_terms [1, all, 1]
      : tensor<?x?x256xf32> -> tensor<?x1x256xf32>
  %counts_init = tensor.empty() : tensor<256xi32>
  %counts = linalg.generic {
      indexing_maps = [affine_map<(e) -> (0, 0, e)>, affine_map<(e) -> (e)>],
      iterator_types = ["parallel"]}
      ins(%later : tensor<?x1x256xf32>)
      outs(%counts_init : tensor<256xi32>) {
  ^bb0(%in0: f32, %unused: i32):
    %count = arith.fptosi %in0 : f32 to i32
    linalg.yield %count : i32
  } -> tensor<256xi32>

  // A pick's row follows the groups of lower experts, the same expert's picks in
  // earlier chunks, and those in its own chunk.
  %peer_numbers_init = tensor.empty(%pick_count) : tensor<?x256xi32>
  %peer_numbers = linalg.generic {
      indexing_maps = [affine_map<(p, j) -> (p, j)>],
      iterator_types = ["parallel", "parallel"]}
      outs(%peer_numbers_init : tensor<?x256xi32>) {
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
  } -> tensor<?x256xi32>
  %peers = qgemm.take %picks[%peer_numbers]
      : tensor<?xi32>, tensor<?x256xi32> -> tensor<?x256xi32>
  %row_terms_init = tensor.empty(%pick_count) : tensor<?x256xf32>
  %row_terms = linalg.generic {
      indexing_maps = [affine_map<(p, j) -> (p)>, affine_map<(p, j) -> (p, j)>,
      affine_map<(p, j) -> (j)>, affine_map<(p, j) -> (p floordiv 128, 0, j)>,
      affine_map<(p, j) -> (p, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%picks, %peers, %counts, %later : tensor<?xi32>, tensor<?x256xi32>, tensor<256xi32>,
      tensor<?x1x256xf32>)
      outs(%row_terms_init : tensor<?x256xf32>) {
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
  } -> tensor<?x256xf32>
  %row_sums = qgemm.block_reduce add %row_terms [1, all]
      : tensor<?x256xf32> -> tensor<?x1xf32>
  %own_counts = qgemm.take %counts[%picks]
      : tensor<256xi32>, tensor<?xi32> -> tensor<?xi32>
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
    %limit = arith.constant 256 : i32
    %is_valid = arith.cmpi ult, %in0, %limit : i32
    %nowhere = arith.constant -1 : i32
    %checked = arith.select %is_valid, %row, %nowhere : i32
    linalg.yield %checked : i32
  } -> tensor<?x1xi32>
  %rows = tensor.collapse_shape %row_column [[0, 1]] : tensor<?x1xi32> into tensor<?xi32>
  %token_rows = tensor.expand_shape %rows [[0, 1]] output_shape [%tokens, 8]
      : tensor<?xi32> into tensor<?x8xi32>

  // Encode each token once per pick, and store it in that pick's row.
  %copies_init = tensor.empty(%pick_count) : tensor<?x7168xbf16>
  %copies = linalg.generic {
      indexing_maps = [affine_map<(p, k) -> (p floordiv 8, k)>, affine_map<(p, k) -> (p, k)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x7168xbf16>)
      outs(%copies_init : tensor<?x7168xbf16>) {
  ^bb0(%in0: bf16, %unused: bf16):
    linalg.yield %in0 : bf16
  } -> tensor<?x7168xbf16>
  %copies_codes, %copies_scales = qgemm.quantize %copies format(#fp8_rows) fastmath<arcp, afn>
      : tensor<?x7168xbf16>
  %copies_codes_sorted = qgemm.scatter %copies_codes[%rows] sizes(%pick_count)
      : tensor<?x7168xf8E4M3FN>, tensor<?xi32> -> tensor<?x7168xf8E4M3FN>
  %copies_scales_sorted = qgemm.scatter %copies_scales[%rows] sizes(%pick_count)
      : tensor<?x56xf32>, tensor<?xi32> -> tensor<?x56xf32>
  %a = qgemm.dequantize %copies_codes_sorted, %copies_scales_sorted format(#fp8_rows)
      : tensor<?x7168xf8E4M3FN>, tensor<?x56xf32> -> tensor<?x7168xf32>

  // Gate and up, the activation and its encoding are one kernel.
  %gate_up = qgemm.dequantize %gate_up_data, %gate_up_scales format(#fp8_weights)
      : tensor<256x4096x7168xf8E4M3FN>, tensor<256x32x56xf32> -> tensor<256x4096x7168xf32>
  %gate_up_sums = qgemm.matmul %a, %gate_up
      groups(%counts : tensor<256xi32>, #qgemm.grouping<counts>)
      : tensor<?x7168xf32>, tensor<256x4096x7168xf32> -> tensor<?x4096xf32>
  %gate_up_sums_0 = tensor.extract_slice %gate_up_sums[0, 0] [%pick_count, 2048] [1, 1]
      : tensor<?x4096xf32> to tensor<?x2048xf32>
  %gate_init = tensor.empty(%pick_count) : tensor<?x2048xf32>
  %gate = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums_0 : tensor<?x2048xf32>)
      outs(%gate_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %unused: f32):
    linalg.yield %in0 : f32
  } -> tensor<?x2048xf32>
  %gate_up_sums_1 = tensor.extract_slice %gate_up_sums[0, 2048] [%pick_count, 2048] [1, 1]
      : tensor<?x4096xf32> to tensor<?x2048xf32>
  %up_init = tensor.empty(%pick_count) : tensor<?x2048xf32>
  %up = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums_1 : tensor<?x2048xf32>)
      outs(%up_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %unused: f32):
    linalg.yield %in0 : f32
  } -> tensor<?x2048xf32>
  %h_init = tensor.empty(%pick_count) : tensor<?x2048xf32>
  %h = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : tensor<?x2048xf32>, tensor<?x2048xf32>)
      outs(%h_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.constant -1.0 : f32
    %v1 = arith.mulf %in0, %v0 fastmath<arcp, afn> : f32
    %v2 = math.exp %v1 fastmath<arcp, afn> : f32
    %v3 = arith.constant 1.0 : f32
    %v4 = arith.addf %v3, %v2 fastmath<arcp, afn> : f32
    %v5 = arith.divf %in0, %v4 fastmath<arcp, afn> : f32
    %v6 = arith.mulf %v5, %in1 fastmath<arcp, afn> : f32
    linalg.yield %v6 : f32
  } -> tensor<?x2048xf32>
  %h_codes, %h_scales = qgemm.quantize %h format(#fp8_rows) fastmath<arcp, afn> : tensor<?x2048xf32>

  // The down projection reads those arrays as they are.
  %b = qgemm.dequantize %h_codes, %h_scales format(#fp8_rows)
      : tensor<?x2048xf8E4M3FN>, tensor<?x16xf32> -> tensor<?x2048xf32>
  %down = qgemm.dequantize %down_data, %down_scales format(#fp8_weights)
      : tensor<256x7168x2048xf8E4M3FN>, tensor<256x56x16xf32> -> tensor<256x7168x2048xf32>
  %down_sums = qgemm.matmul %b, %down groups(%counts : tensor<256xi32>, #qgemm.grouping<counts>)
      : tensor<?x2048xf32>, tensor<256x7168x2048xf32> -> tensor<?x7168xf32>
  %expert_outputs = qgemm.convert %down_sums
      : tensor<?x7168xf32> -> tensor<?x7168xbf16>

  // Each token adds its picks in their order, so results repeat bit for bit.
  %picked = qgemm.take %expert_outputs[%token_rows]
      : tensor<?x7168xbf16>, tensor<?x8xi32> -> tensor<?x8x7168xbf16>
  %wide_picked = qgemm.convert %picked
      : tensor<?x8x7168xbf16> -> tensor<?x8x7168xf32>
  %total_init = tensor.empty(%tokens) : tensor<?x7168xf32>
  %total = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, 0, n)>, affine_map<(m, n) -> (m, 1, n)>,
      affine_map<(m, n) -> (m, 2, n)>, affine_map<(m, n) -> (m, 3, n)>,
      affine_map<(m, n) -> (m, 4, n)>, affine_map<(m, n) -> (m, 5, n)>,
      affine_map<(m, n) -> (m, 6, n)>, affine_map<(m, n) -> (m, 7, n)>,
      affine_map<(m, n) -> (m, 0)>, affine_map<(m, n) -> (m, 1)>, affine_map<(m, n) -> (m, 2)>,
      affine_map<(m, n) -> (m, 3)>, affine_map<(m, n) -> (m, 4)>, affine_map<(m, n) -> (m, 5)>,
      affine_map<(m, n) -> (m, 6)>, affine_map<(m, n) -> (m, 7)>, affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%wide_picked, %wide_picked, %wide_picked, %wide_picked, %wide_picked, %wide_picked,
      %wide_picked, %wide_picked, %weights, %weights, %weights, %weights, %weights, %weights,
      %weights, %weights
      : tensor<?x8x7168xf32>, tensor<?x8x7168xf32>, tensor<?x8x7168xf32>, tensor<?x8x7168xf32>,
      tensor<?x8x7168xf32>, tensor<?x8x7168xf32>, tensor<?x8x7168xf32>, tensor<?x8x7168xf32>,
      tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>,
      tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>)
      outs(%total_init : tensor<?x7168xf32>) {
  ^bb0(%in0: f32, %in1: f32, %in2: f32, %in3: f32, %in4: f32, %in5: f32, %in6: f32, %in7: f32,
      %in8: f32, %in9: f32, %in10: f32, %in11: f32, %in12: f32, %in13: f32, %in14: f32, %in15: f32,
      %unused: f32):
    %v0 = arith.mulf %in0, %in8 : f32
    %v1 = arith.mulf %in1, %in9 : f32
    %v2 = arith.mulf %in2, %in10 : f32
    %v3 = arith.mulf %in3, %in11 : f32
    %v4 = arith.mulf %in4, %in12 : f32
    %v5 = arith.mulf %in5, %in13 : f32
    %v6 = arith.mulf %in6, %in14 : f32
    %v7 = arith.mulf %in7, %in15 : f32
    %v8 = arith.addf %v0, %v1 : f32
    %v9 = arith.addf %v8, %v2 : f32
    %v10 = arith.addf %v9, %v3 : f32
    %v11 = arith.addf %v10, %v4 : f32
    %v12 = arith.addf %v11, %v5 : f32
    %v13 = arith.addf %v12, %v6 : f32
    %v14 = arith.addf %v13, %v7 : f32
    linalg.yield %v14 : f32
  } -> tensor<?x7168xf32>
  %y = qgemm.convert %total
      : tensor<?x7168xf32> -> tensor<?x7168xbf16>
  return %y : tensor<?x7168xbf16>
}
