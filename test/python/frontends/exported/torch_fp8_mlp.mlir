// From torch.export, through the torch-mlir of IREE 3.14.
#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<?x256xf8E4M3FN>, %arg1: tensor<?x2xf32>, %arg2: tensor<256x256xf8E4M3FN>, %arg3: tensor<256x2xf32>, %arg4: tensor<256x256xf8E4M3FN>, %arg5: tensor<256x2xf32>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>) {
    %c0_i64 = arith.constant 0 : i64
    %c0 = arith.constant 0 : index
    %c1_i64 = arith.constant 1 : i64
    %c128_i64 = arith.constant 128 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant 0xFF800000 : f32
    %c256_i64 = arith.constant 256 : i64
    %cst_2 = arith.constant 4.480000e+02 : f32
    %cst_3 = arith.constant -4.480000e+02 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x256xf8E4M3FN>
    %0 = arith.index_cast %dim : index to i64
    %1 = tensor.empty(%dim) : tensor<?x256xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<?x256xf8E4M3FN>) outs(%1 : tensor<?x256xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %47 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %47 : f32
    } -> tensor<?x256xf32>
    %3 = arith.cmpi slt, %0, %c0_i64 : i64
    %4 = arith.select %3, %c1_i64, %0 : i64
    %5 = arith.extui %3 : i1 to i64
    %6 = arith.addi %5, %c1_i64 : i64
    %7 = arith.muli %4, %c128_i64 : i64
    %8 = arith.cmpi sle, %6, %c1_i64 : i64
    cf.assert %8, "must have at most one inferred (negative) dimension"
    %9 = arith.muli %0, %c256_i64 : i64
    %10 = arith.divsi %9, %7 : i64
    %11 = arith.select %3, %10, %0 : i64
    %from_elements = tensor.from_elements %11, %10, %c128_i64 : tensor<3xi64>
    %reshape = tensor.reshape %2(%from_elements) : (tensor<?x256xf32>, tensor<3xi64>) -> tensor<?x2x128xf32>
    %dim_4 = tensor.dim %arg1, %c0 : tensor<?x2xf32>
    %expanded = tensor.expand_shape %arg1 [[0], [1, 2]] output_shape [%dim_4, 2, 1] : tensor<?x2xf32> into tensor<?x2x1xf32>
    %12 = arith.index_cast %11 : i64 to index
    %13 = arith.cmpi eq, %12, %dim_4 : index
    cf.assert %13, "mismatched size for broadcast"
    %14 = tensor.empty(%12) : tensor<?x2x128xf32>
    %15 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%reshape, %expanded : tensor<?x2x128xf32>, tensor<?x2x1xf32>) outs(%14 : tensor<?x2x128xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.mulf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<?x2x128xf32>
    %collapsed = tensor.collapse_shape %15 [[0], [1, 2]] : tensor<?x2x128xf32> into tensor<?x256xf32>
    %16 = tensor.empty() : tensor<256x256xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg2 : tensor<256x256xf8E4M3FN>) outs(%16 : tensor<256x256xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %47 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %47 : f32
    } -> tensor<256x256xf32>
    %expanded_5 = tensor.expand_shape %17 [[0], [1, 2]] output_shape [256, 2, 128] : tensor<256x256xf32> into tensor<256x2x128xf32>
    %expanded_6 = tensor.expand_shape %arg3 [[0], [1, 2]] output_shape [256, 2, 1] : tensor<256x2xf32> into tensor<256x2x1xf32>
    %18 = tensor.empty() : tensor<256x2x128xf32>
    %19 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_5, %expanded_6 : tensor<256x2x128xf32>, tensor<256x2x1xf32>) outs(%18 : tensor<256x2x128xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.mulf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<256x2x128xf32>
    %collapsed_7 = tensor.collapse_shape %19 [[0], [1, 2]] : tensor<256x2x128xf32> into tensor<256x256xf32>
    %transposed = linalg.transpose ins(%collapsed_7 : tensor<256x256xf32>) outs(%16 : tensor<256x256xf32>) permutation = [1, 0] 
    %20 = arith.index_cast %11 : i64 to index
    %21 = tensor.empty(%20) : tensor<?x256xf32>
    %22 = linalg.fill ins(%cst : f32) outs(%21 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %23 = linalg.matmul ins(%collapsed, %transposed : tensor<?x256xf32>, tensor<256x256xf32>) outs(%22 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %24 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%23 : tensor<?x256xf32>) outs(%21 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.negf %in : f32
      %48 = math.exp %47 : f32
      %49 = arith.addf %48, %cst_0 : f32
      %50 = arith.divf %cst_0, %49 : f32
      linalg.yield %50 : f32
    } -> tensor<?x256xf32>
    %25 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%24, %23 : tensor<?x256xf32>, tensor<?x256xf32>) outs(%21 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.mulf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<?x256xf32>
    cf.assert %8, "must have at most one inferred (negative) dimension"
    cf.assert %13, "mismatched size for broadcast"
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg4 : tensor<256x256xf8E4M3FN>) outs(%16 : tensor<256x256xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %47 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %47 : f32
    } -> tensor<256x256xf32>
    %expanded_8 = tensor.expand_shape %26 [[0], [1, 2]] output_shape [256, 2, 128] : tensor<256x256xf32> into tensor<256x2x128xf32>
    %expanded_9 = tensor.expand_shape %arg5 [[0], [1, 2]] output_shape [256, 2, 1] : tensor<256x2xf32> into tensor<256x2x1xf32>
    %27 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_8, %expanded_9 : tensor<256x2x128xf32>, tensor<256x2x1xf32>) outs(%18 : tensor<256x2x128xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.mulf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<256x2x128xf32>
    %collapsed_10 = tensor.collapse_shape %27 [[0], [1, 2]] : tensor<256x2x128xf32> into tensor<256x256xf32>
    %transposed_11 = linalg.transpose ins(%collapsed_10 : tensor<256x256xf32>) outs(%16 : tensor<256x256xf32>) permutation = [1, 0] 
    %28 = linalg.matmul ins(%collapsed, %transposed_11 : tensor<?x256xf32>, tensor<256x256xf32>) outs(%22 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %29 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%25, %28 : tensor<?x256xf32>, tensor<?x256xf32>) outs(%21 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.mulf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<?x256xf32>
    cf.assert %8, "must have at most one inferred (negative) dimension"
    %30 = arith.muli %11, %c256_i64 : i64
    %31 = arith.divsi %30, %7 : i64
    %32 = arith.select %3, %31, %0 : i64
    %from_elements_12 = tensor.from_elements %32, %31, %c128_i64 : tensor<3xi64>
    %reshape_13 = tensor.reshape %29(%from_elements_12) : (tensor<?x256xf32>, tensor<3xi64>) -> tensor<?x2x128xf32>
    %33 = arith.index_cast %32 : i64 to index
    %34 = tensor.empty(%33) : tensor<?x2x128xf32>
    %35 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%reshape_13 : tensor<?x2x128xf32>) outs(%34 : tensor<?x2x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = math.absf %in : f32
      linalg.yield %47 : f32
    } -> tensor<?x2x128xf32>
    %36 = tensor.empty(%33) : tensor<?x2xi64>
    %37 = linalg.fill ins(%c0_i64 : i64) outs(%36 : tensor<?x2xi64>) -> tensor<?x2xi64>
    %38 = tensor.empty(%33) : tensor<?x2xf32>
    %39 = linalg.fill ins(%cst_1 : f32) outs(%38 : tensor<?x2xf32>) -> tensor<?x2xf32>
    %40:2 = linalg.generic {indexing_maps = [#map1, #map3, #map3], iterator_types = ["parallel", "parallel", "reduction"]} ins(%35 : tensor<?x2x128xf32>) outs(%39, %37 : tensor<?x2xf32>, tensor<?x2xi64>) {
    ^bb0(%in: f32, %out: f32, %out_17: i64):
      %47 = linalg.index 2 : index
      %48 = arith.index_cast %47 : index to i64
      %49 = arith.maximumf %in, %out : f32
      %50 = arith.cmpf ogt, %in, %out : f32
      %51 = arith.select %50, %48, %out_17 : i64
      linalg.yield %49, %51 : f32, i64
    } -> (tensor<?x2xf32>, tensor<?x2xi64>)
    %expanded_14 = tensor.expand_shape %40#0 [[0], [1, 2]] output_shape [%33, 2, 1] : tensor<?x2xf32> into tensor<?x2x1xf32>
    %41 = tensor.empty(%33) : tensor<?x2x1xf32>
    %42 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_14 : tensor<?x2x1xf32>) outs(%41 : tensor<?x2x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.divf %in, %cst_2 : f32
      linalg.yield %47 : f32
    } -> tensor<?x2x1xf32>
    %43 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%reshape_13, %42 : tensor<?x2x128xf32>, tensor<?x2x1xf32>) outs(%34 : tensor<?x2x128xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %47 = arith.divf %in, %in_17 : f32
      linalg.yield %47 : f32
    } -> tensor<?x2x128xf32>
    %44 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%43 : tensor<?x2x128xf32>) outs(%34 : tensor<?x2x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.cmpf ult, %in, %cst_3 : f32
      %48 = arith.select %47, %cst_3, %in : f32
      %49 = arith.cmpf ugt, %48, %cst_2 : f32
      %50 = arith.select %49, %cst_2, %48 : f32
      linalg.yield %50 : f32
    } -> tensor<?x2x128xf32>
    %45 = tensor.empty(%33) : tensor<?x2x128xf8E4M3FN>
    %46 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%44 : tensor<?x2x128xf32>) outs(%45 : tensor<?x2x128xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %47 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %47 : f8E4M3FN
    } -> tensor<?x2x128xf8E4M3FN>
    %collapsed_15 = tensor.collapse_shape %46 [[0], [1, 2]] : tensor<?x2x128xf8E4M3FN> into tensor<?x256xf8E4M3FN>
    %collapsed_16 = tensor.collapse_shape %42 [[0], [1, 2]] : tensor<?x2x1xf32> into tensor<?x2xf32>
    return %collapsed_15, %collapsed_16 : tensor<?x256xf8E4M3FN>, tensor<?x2xf32>
  }
}
