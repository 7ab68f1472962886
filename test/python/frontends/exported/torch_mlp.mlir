// From torch.export, through the torch-mlir of IREE 3.14.
#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
module {
  func.func @main(%arg0: tensor<?x128xbf16>, %arg1: tensor<256x128xi8>, %arg2: tensor<256x4xbf16>, %arg3: tensor<256x128xi8>, %arg4: tensor<256x4xbf16>, %arg5: tensor<128x256xi8>, %arg6: tensor<128x8xbf16>) -> tensor<?x128xbf16> {
    %c0 = arith.constant 0 : index
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x128xbf16>
    %0 = tensor.empty(%dim) : tensor<?x128xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<?x128xbf16>) outs(%0 : tensor<?x128xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %31 = arith.extf %in : bf16 to f32
      linalg.yield %31 : f32
    } -> tensor<?x128xf32>
    %expanded = tensor.expand_shape %arg1 [[0], [1, 2]] output_shape [256, 4, 32] : tensor<256x128xi8> into tensor<256x4x32xi8>
    %2 = tensor.empty() : tensor<256x4x32xf32>
    %3 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded : tensor<256x4x32xi8>) outs(%2 : tensor<256x4x32xf32>) {
    ^bb0(%in: i8, %out: f32):
      %31 = arith.sitofp %in : i8 to f32
      linalg.yield %31 : f32
    } -> tensor<256x4x32xf32>
    %expanded_1 = tensor.expand_shape %arg2 [[0], [1, 2]] output_shape [256, 4, 1] : tensor<256x4xbf16> into tensor<256x4x1xbf16>
    %4 = tensor.empty() : tensor<256x4x1xf32>
    %5 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_1 : tensor<256x4x1xbf16>) outs(%4 : tensor<256x4x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %31 = arith.extf %in : bf16 to f32
      linalg.yield %31 : f32
    } -> tensor<256x4x1xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%3, %5 : tensor<256x4x32xf32>, tensor<256x4x1xf32>) outs(%2 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %in_10: f32, %out: f32):
      %31 = arith.mulf %in, %in_10 : f32
      linalg.yield %31 : f32
    } -> tensor<256x4x32xf32>
    %collapsed = tensor.collapse_shape %6 [[0], [1, 2]] : tensor<256x4x32xf32> into tensor<256x128xf32>
    %7 = tensor.empty() : tensor<128x256xf32>
    %transposed = linalg.transpose ins(%collapsed : tensor<256x128xf32>) outs(%7 : tensor<128x256xf32>) permutation = [1, 0] 
    %8 = tensor.empty(%dim) : tensor<?x256xf32>
    %9 = linalg.fill ins(%cst : f32) outs(%8 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %10 = linalg.matmul ins(%1, %transposed : tensor<?x128xf32>, tensor<128x256xf32>) outs(%9 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%10 : tensor<?x256xf32>) outs(%8 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %31 = arith.negf %in : f32
      %32 = math.exp %31 : f32
      %33 = arith.addf %32, %cst_0 : f32
      %34 = arith.divf %cst_0, %33 : f32
      linalg.yield %34 : f32
    } -> tensor<?x256xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%11, %10 : tensor<?x256xf32>, tensor<?x256xf32>) outs(%8 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %in_10: f32, %out: f32):
      %31 = arith.mulf %in, %in_10 : f32
      linalg.yield %31 : f32
    } -> tensor<?x256xf32>
    %expanded_2 = tensor.expand_shape %arg3 [[0], [1, 2]] output_shape [256, 4, 32] : tensor<256x128xi8> into tensor<256x4x32xi8>
    %13 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_2 : tensor<256x4x32xi8>) outs(%2 : tensor<256x4x32xf32>) {
    ^bb0(%in: i8, %out: f32):
      %31 = arith.sitofp %in : i8 to f32
      linalg.yield %31 : f32
    } -> tensor<256x4x32xf32>
    %expanded_3 = tensor.expand_shape %arg4 [[0], [1, 2]] output_shape [256, 4, 1] : tensor<256x4xbf16> into tensor<256x4x1xbf16>
    %14 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_3 : tensor<256x4x1xbf16>) outs(%4 : tensor<256x4x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %31 = arith.extf %in : bf16 to f32
      linalg.yield %31 : f32
    } -> tensor<256x4x1xf32>
    %15 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%13, %14 : tensor<256x4x32xf32>, tensor<256x4x1xf32>) outs(%2 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %in_10: f32, %out: f32):
      %31 = arith.mulf %in, %in_10 : f32
      linalg.yield %31 : f32
    } -> tensor<256x4x32xf32>
    %collapsed_4 = tensor.collapse_shape %15 [[0], [1, 2]] : tensor<256x4x32xf32> into tensor<256x128xf32>
    %transposed_5 = linalg.transpose ins(%collapsed_4 : tensor<256x128xf32>) outs(%7 : tensor<128x256xf32>) permutation = [1, 0] 
    %16 = linalg.matmul ins(%1, %transposed_5 : tensor<?x128xf32>, tensor<128x256xf32>) outs(%9 : tensor<?x256xf32>) -> tensor<?x256xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%12, %16 : tensor<?x256xf32>, tensor<?x256xf32>) outs(%8 : tensor<?x256xf32>) {
    ^bb0(%in: f32, %in_10: f32, %out: f32):
      %31 = arith.mulf %in, %in_10 : f32
      linalg.yield %31 : f32
    } -> tensor<?x256xf32>
    %18 = tensor.empty(%dim) : tensor<?x256xbf16>
    %19 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%17 : tensor<?x256xf32>) outs(%18 : tensor<?x256xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %31 = arith.truncf %in : f32 to bf16
      linalg.yield %31 : bf16
    } -> tensor<?x256xbf16>
    %20 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%19 : tensor<?x256xbf16>) outs(%8 : tensor<?x256xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %31 = arith.extf %in : bf16 to f32
      linalg.yield %31 : f32
    } -> tensor<?x256xf32>
    %expanded_6 = tensor.expand_shape %arg5 [[0], [1, 2]] output_shape [128, 8, 32] : tensor<128x256xi8> into tensor<128x8x32xi8>
    %21 = tensor.empty() : tensor<128x8x32xf32>
    %22 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_6 : tensor<128x8x32xi8>) outs(%21 : tensor<128x8x32xf32>) {
    ^bb0(%in: i8, %out: f32):
      %31 = arith.sitofp %in : i8 to f32
      linalg.yield %31 : f32
    } -> tensor<128x8x32xf32>
    %expanded_7 = tensor.expand_shape %arg6 [[0], [1, 2]] output_shape [128, 8, 1] : tensor<128x8xbf16> into tensor<128x8x1xbf16>
    %23 = tensor.empty() : tensor<128x8x1xf32>
    %24 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_7 : tensor<128x8x1xbf16>) outs(%23 : tensor<128x8x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %31 = arith.extf %in : bf16 to f32
      linalg.yield %31 : f32
    } -> tensor<128x8x1xf32>
    %25 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%22, %24 : tensor<128x8x32xf32>, tensor<128x8x1xf32>) outs(%21 : tensor<128x8x32xf32>) {
    ^bb0(%in: f32, %in_10: f32, %out: f32):
      %31 = arith.mulf %in, %in_10 : f32
      linalg.yield %31 : f32
    } -> tensor<128x8x32xf32>
    %collapsed_8 = tensor.collapse_shape %25 [[0], [1, 2]] : tensor<128x8x32xf32> into tensor<128x256xf32>
    %26 = tensor.empty() : tensor<256x128xf32>
    %transposed_9 = linalg.transpose ins(%collapsed_8 : tensor<128x256xf32>) outs(%26 : tensor<256x128xf32>) permutation = [1, 0] 
    %27 = linalg.fill ins(%cst : f32) outs(%0 : tensor<?x128xf32>) -> tensor<?x128xf32>
    %28 = linalg.matmul ins(%20, %transposed_9 : tensor<?x256xf32>, tensor<256x128xf32>) outs(%27 : tensor<?x128xf32>) -> tensor<?x128xf32>
    %29 = tensor.empty(%dim) : tensor<?x128xbf16>
    %30 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%28 : tensor<?x128xf32>) outs(%29 : tensor<?x128xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %31 = arith.truncf %in : f32 to bf16
      linalg.yield %31 : bf16
    } -> tensor<?x128xbf16>
    return %30 : tensor<?x128xbf16>
  }
}
