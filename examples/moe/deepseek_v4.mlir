// DeepSeek-V4 Flash's routed experts: 6 of 256 per token, with NVFP4 weights and activations and
// a limit of 10. Gate and up alternate in runs of 8, and each has a tensor scale per expert. The
// hidden rows' scales are in 128x4 tiles, and the second result is their amax, for calibration.
// qgemm.moe writes this program for any shapes and formats.

#fp4_rows = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
#fp4_weights = #qgemm.format<f4E2M1FN, block = [1, 1, 16], scale = f8E4M3FN>

func.func @deepseek_v4(
    %x: tensor<?x4096xbf16>,
    %experts: tensor<?x6xi32>,
    %weights: tensor<?x6xf32>,
    %input_scale: tensor<f32>,
    %gate_up_data: tensor<256x4096x2048xi8>,
    %gate_up_scales: tensor<256x4096x256xf8E4M3FN>,
    %gate_up_expert_scales: tensor<256x2xf32>,
    %hidden_scale: tensor<f32>,
    %down_data: tensor<256x4096x1024xi8>,
    %down_scales: tensor<256x4096x128xf8E4M3FN>,
    %down_expert_scales: tensor<256x1xf32>)
    -> (tensor<?x4096xbf16>, tensor<f32>) attributes {qgemm.skip_unused_rows} {
  %tokens_axis = arith.constant 0 : index
  %tokens = tensor.dim %x, %tokens_axis : tensor<?x4096xbf16>
  %pick_count_by = arith.constant 6 : index
  %pick_count = arith.muli %tokens, %pick_count_by : index
  %picks = tensor.collapse_shape %experts [[0, 1]] : tensor<?x6xi32> into tensor<?xi32>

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
    %slack = arith.constant 127 : i32
    %mask = arith.constant -128 : i32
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
  %token_rows = tensor.expand_shape %rows [[0, 1]] output_shape [%tokens, 6]
      : tensor<?xi32> into tensor<?x6xi32>
  %most_rows_by = arith.constant 32512 : index
  %most_rows = arith.addi %pick_count, %most_rows_by : index
  %row_tiles_by = arith.constant 128 : index
  %row_tiles = arith.divui %most_rows, %row_tiles_by : index
  %row_count_by = arith.constant 128 : index
  %row_count = arith.muli %row_tiles, %row_count_by : index

  // Encode each token once per pick, and store it in that pick's row.
  %copies_init = tensor.empty(%pick_count) : tensor<?x4096xbf16>
  %copies = linalg.generic {
      indexing_maps = [affine_map<(p, k) -> (p floordiv 6, k)>, affine_map<(p, k) -> (p, k)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x4096xbf16>)
      outs(%copies_init : tensor<?x4096xbf16>) {
  ^bb0(%in0: bf16, %unused: bf16):
    linalg.yield %in0 : bf16
  } -> tensor<?x4096xbf16>
  %copies_codes, %copies_scales = qgemm.quantize %copies global(%input_scale) format(#fp4_rows)
      fastmath<arcp, afn> : tensor<?x4096xbf16>
  %copies_codes_packed = qgemm.pack %copies_codes : tensor<?x4096xf4E2M1FN> -> tensor<?x2048xi8>
  %copies_codes_packed_sorted = qgemm.scatter %copies_codes_packed[%rows] sizes(%row_count)
      : tensor<?x2048xi8>, tensor<?xi32> -> tensor<?x2048xi8>
  %copies_scales_sorted = qgemm.scatter %copies_scales[%rows] sizes(%row_count)
      : tensor<?x256xf8E4M3FN>, tensor<?xi32> -> tensor<?x256xf8E4M3FN>
  %a_data_unpacked = qgemm.unpack %copies_codes_packed_sorted : tensor<?x2048xi8>
      -> tensor<?x4096xf4E2M1FN>
  %a = qgemm.dequantize %a_data_unpacked, %copies_scales_sorted global(%input_scale)
      format(#fp4_rows) : tensor<?x4096xf4E2M1FN>, tensor<?x256xf8E4M3FN> -> tensor<?x4096xf32>

  // Gate and up, the activation and its encoding are one kernel.
  %gate_up_data_unpacked = qgemm.unpack %gate_up_data : tensor<256x4096x2048xi8>
      -> tensor<256x4096x4096xf4E2M1FN>
  %gate_up = qgemm.dequantize %gate_up_data_unpacked, %gate_up_scales format(#fp4_weights)
      : tensor<256x4096x4096xf4E2M1FN>, tensor<256x4096x256xf8E4M3FN> -> tensor<256x4096x4096xf32>
  %gate_up_sums = qgemm.matmul %a, %gate_up
      groups(%counts : tensor<256xi32>, #qgemm.grouping<counts, align = 128>)
      : tensor<?x4096xf32>, tensor<256x4096x4096xf32> -> tensor<?x4096xf32>
  %gate_up_expert_scales_rows = qgemm.per_group %gate_up_expert_scales
      groups(%counts : tensor<256xi32>, #qgemm.grouping<counts, align = 128>) sizes(%row_count)
      : tensor<256x2xf32> -> tensor<?x2xf32>
  %gate_init = tensor.empty(%row_count) : tensor<?x2048xf32>
  %gate = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n floordiv 8 * 16 + n mod 8)>,
      affine_map<(r, n) -> (r, 0)>, affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums, %gate_up_expert_scales_rows : tensor<?x4096xf32>, tensor<?x2xf32>)
      outs(%gate_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.mulf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x2048xf32>
  %up_init = tensor.empty(%row_count) : tensor<?x2048xf32>
  %up = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n floordiv 8 * 16 + n mod 8 + 8)>,
      affine_map<(r, n) -> (r, 1)>, affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate_up_sums, %gate_up_expert_scales_rows : tensor<?x4096xf32>, tensor<?x2xf32>)
      outs(%up_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.mulf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x2048xf32>
  %h_init = tensor.empty(%row_count) : tensor<?x2048xf32>
  %h = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, n)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : tensor<?x2048xf32>, tensor<?x2048xf32>)
      outs(%h_init : tensor<?x2048xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.constant 10.0 : f32
    %v1 = arith.minimumf %in0, %v0 fastmath<arcp, afn> : f32
    %v2 = arith.constant -1.0 : f32
    %v3 = arith.mulf %v1, %v2 fastmath<arcp, afn> : f32
    %v4 = math.exp %v3 fastmath<arcp, afn> : f32
    %v5 = arith.constant 1.0 : f32
    %v6 = arith.addf %v5, %v4 fastmath<arcp, afn> : f32
    %v7 = arith.divf %v1, %v6 fastmath<arcp, afn> : f32
    %v8 = arith.constant -10.0 : f32
    %v9 = arith.maximumf %in1, %v8 fastmath<arcp, afn> : f32
    %v10 = arith.constant 10.0 : f32
    %v11 = arith.minimumf %v9, %v10 fastmath<arcp, afn> : f32
    %v12 = arith.mulf %v7, %v11 fastmath<arcp, afn> : f32
    linalg.yield %v12 : f32
  } -> tensor<?x2048xf32>
  %h_codes, %h_scales = qgemm.quantize %h global(%hidden_scale) format(#fp4_rows)
      fastmath<arcp, afn> : tensor<?x2048xf32>
  %h_codes_packed = qgemm.pack %h_codes : tensor<?x2048xf4E2M1FN> -> tensor<?x1024xi8>
  %h_scales_stored = qgemm.pack %h_scales order(#qgemm.order<tiled_128x4>) : tensor<?x128xf8E4M3FN>
      -> tensor<?x128xf8E4M3FN>

  // The down projection reads those arrays as they are.
  %b_data_unpacked = qgemm.unpack %h_codes_packed : tensor<?x1024xi8> -> tensor<?x2048xf4E2M1FN>
  %b_scales_rows_axis = arith.constant 0 : index
  %b_scales_rows = tensor.dim %b_data_unpacked, %b_scales_rows_axis : tensor<?x2048xf4E2M1FN>
  %b_scales = qgemm.unpack %h_scales_stored order(#qgemm.order<tiled_128x4>) sizes(%b_scales_rows)
      : tensor<?x128xf8E4M3FN> -> tensor<?x128xf8E4M3FN>
  %b = qgemm.dequantize %b_data_unpacked, %b_scales global(%hidden_scale) format(#fp4_rows)
      : tensor<?x2048xf4E2M1FN>, tensor<?x128xf8E4M3FN> -> tensor<?x2048xf32>
  %down_data_unpacked = qgemm.unpack %down_data : tensor<256x4096x1024xi8>
      -> tensor<256x4096x2048xf4E2M1FN>
  %down = qgemm.dequantize %down_data_unpacked, %down_scales format(#fp4_weights)
      : tensor<256x4096x2048xf4E2M1FN>, tensor<256x4096x128xf8E4M3FN> -> tensor<256x4096x2048xf32>
  %down_sums = qgemm.matmul %b, %down
      groups(%counts : tensor<256xi32>, #qgemm.grouping<counts, align = 128>)
      : tensor<?x2048xf32>, tensor<256x4096x2048xf32> -> tensor<?x4096xf32>
  %down_expert_scales_rows = qgemm.per_group %down_expert_scales
      groups(%counts : tensor<256xi32>, #qgemm.grouping<counts, align = 128>) sizes(%row_count)
      : tensor<256x1xf32> -> tensor<?x1xf32>
  %z_init = tensor.empty(%row_count) : tensor<?x4096xf32>
  %z = linalg.generic {
      indexing_maps = [affine_map<(r, n) -> (r, n)>, affine_map<(r, n) -> (r, 0)>,
      affine_map<(r, n) -> (r, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%down_sums, %down_expert_scales_rows : tensor<?x4096xf32>, tensor<?x1xf32>)
      outs(%z_init : tensor<?x4096xf32>) {
  ^bb0(%in0: f32, %in1: f32, %unused: f32):
    %v0 = arith.mulf %in0, %in1 : f32
    linalg.yield %v0 : f32
  } -> tensor<?x4096xf32>
  %expert_outputs = qgemm.convert %z
      : tensor<?x4096xf32> -> tensor<?x4096xbf16>

  // Each token adds its picks in their order, so results repeat bit for bit.
  %picked = qgemm.take %expert_outputs[%token_rows]
      : tensor<?x4096xbf16>, tensor<?x6xi32> -> tensor<?x6x4096xbf16>
  %wide_picked = qgemm.convert %picked
      : tensor<?x6x4096xbf16> -> tensor<?x6x4096xf32>
  %total_init = tensor.empty(%tokens) : tensor<?x4096xf32>
  %total = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, 0, n)>, affine_map<(m, n) -> (m, 1, n)>,
      affine_map<(m, n) -> (m, 2, n)>, affine_map<(m, n) -> (m, 3, n)>,
      affine_map<(m, n) -> (m, 4, n)>, affine_map<(m, n) -> (m, 5, n)>,
      affine_map<(m, n) -> (m, 0)>, affine_map<(m, n) -> (m, 1)>, affine_map<(m, n) -> (m, 2)>,
      affine_map<(m, n) -> (m, 3)>, affine_map<(m, n) -> (m, 4)>, affine_map<(m, n) -> (m, 5)>,
      affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%wide_picked, %wide_picked, %wide_picked, %wide_picked, %wide_picked, %wide_picked,
      %weights, %weights, %weights, %weights, %weights, %weights
      : tensor<?x6x4096xf32>, tensor<?x6x4096xf32>, tensor<?x6x4096xf32>, tensor<?x6x4096xf32>,
      tensor<?x6x4096xf32>, tensor<?x6x4096xf32>, tensor<?x6xf32>, tensor<?x6xf32>, tensor<?x6xf32>,
      tensor<?x6xf32>, tensor<?x6xf32>, tensor<?x6xf32>)
      outs(%total_init : tensor<?x4096xf32>) {
  ^bb0(%in0: f32, %in1: f32, %in2: f32, %in3: f32, %in4: f32, %in5: f32, %in6: f32, %in7: f32,
      %in8: f32, %in9: f32, %in10: f32, %in11: f32, %unused: f32):
    %v0 = arith.mulf %in0, %in6 : f32
    %v1 = arith.mulf %in1, %in7 : f32
    %v2 = arith.mulf %in2, %in8 : f32
    %v3 = arith.mulf %in3, %in9 : f32
    %v4 = arith.mulf %in4, %in10 : f32
    %v5 = arith.mulf %in5, %in11 : f32
    %v6 = arith.addf %v0, %v1 : f32
    %v7 = arith.addf %v6, %v2 : f32
    %v8 = arith.addf %v7, %v3 : f32
    %v9 = arith.addf %v8, %v4 : f32
    %v10 = arith.addf %v9, %v5 : f32
    linalg.yield %v10 : f32
  } -> tensor<?x4096xf32>
  %y = qgemm.convert %total
      : tensor<?x4096xf32> -> tensor<?x4096xbf16>

  // The largest magnitude among the hidden rows that belong to a pick.
  %magnitudes = math.absf %h : tensor<?x2048xf32>
  %peaks = qgemm.block_reduce maximum %magnitudes [1, 32]
      : tensor<?x2048xf32> -> tensor<?x64xf32>
  %real_peaks = qgemm.take %peaks[%token_rows]
      : tensor<?x64xf32>, tensor<?x6xi32> -> tensor<?x6x64xf32>
  %peak = qgemm.block_reduce maximum %real_peaks [all, all, all]
      : tensor<?x6x64xf32> -> tensor<1x1x1xf32>
  %amax_init = tensor.empty() : tensor<f32>
  %amax = linalg.generic {
      indexing_maps = [affine_map<() -> (0, 0, 0)>, affine_map<() -> ()>],
      iterator_types = []}
      ins(%peak : tensor<1x1x1xf32>)
      outs(%amax_init : tensor<f32>) {
  ^bb0(%in0: f32, %unused: f32):
    %v0 = arith.constant 0.0 : f32
    %v1 = arith.maximumf %in0, %v0 : f32
    linalg.yield %v1 : f32
  } -> tensor<f32>
  return %y, %amax : tensor<?x4096xbf16>, tensor<f32>
}
