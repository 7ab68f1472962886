// From JAX 0.10.2, through IREE 3.14's lowering of StableHLO to linalg.
#map = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map2 = affine_map<(d0, d1) -> (d0, d1)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map4 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d1)>
module @jit_mlp {
  func.func public @main(%arg0: tensor<16x128xbf16>, %arg1: tensor<256x4x32xi4>, %arg2: tensor<256x4xbf16>, %arg3: tensor<256x4x32xi4>, %arg4: tensor<256x4xbf16>, %arg5: tensor<128x8x32xi4>, %arg6: tensor<128x8xbf16>) -> tensor<16x128xbf16> {
    %cst = arith.constant 1.000000e+00 : f32
    %cst_0 = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<256x4x32xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg1 : tensor<256x4x32xi4>) outs(%0 : tensor<256x4x32xf32>) {
    ^bb0(%in: i4, %out: f32):
      %55 = arith.sitofp %in : i4 to f32
      linalg.yield %55 : f32
    } -> tensor<256x4x32xf32>
    %expanded = tensor.expand_shape %arg2 [[0], [1, 2]] output_shape [256, 4, 1] : tensor<256x4xbf16> into tensor<256x4x1xbf16>
    %2 = tensor.empty() : tensor<256x4x1xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded : tensor<256x4x1xbf16>) outs(%2 : tensor<256x4x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<256x4x1xf32>
    %4 = tensor.empty() : tensor<256x4x32xf32>
    %5 = linalg.generic {indexing_maps = [#map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%3 : tensor<256x4x1xf32>) outs(%4 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<256x4x32xf32>
    %6 = tensor.empty() : tensor<256x4x32xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1, %5 : tensor<256x4x32xf32>, tensor<256x4x32xf32>) outs(%6 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      linalg.yield %55 : f32
    } -> tensor<256x4x32xf32>
    %collapsed = tensor.collapse_shape %7 [[0], [1, 2]] : tensor<256x4x32xf32> into tensor<256x128xf32>
    %8 = tensor.empty() : tensor<16x128xf32>
    %9 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<16x128xbf16>) outs(%8 : tensor<16x128xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<16x128xf32>
    %10 = tensor.empty() : tensor<16x256xf32>
    %11 = linalg.fill ins(%cst_0 : f32) outs(%10 : tensor<16x256xf32>) -> tensor<16x256xf32>
    %12 = linalg.generic {indexing_maps = [#map3, #map4, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%9, %collapsed : tensor<16x128xf32>, tensor<256x128xf32>) outs(%11 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      %56 = arith.addf %out, %55 : f32
      linalg.yield %56 : f32
    } -> tensor<16x256xf32>
    %13 = tensor.empty() : tensor<16x256xf32>
    %14 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%12 : tensor<16x256xf32>) outs(%13 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %55 = arith.negf %in : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %15 = tensor.empty() : tensor<16x256xf32>
    %16 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%14 : tensor<16x256xf32>) outs(%15 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %55 = math.exp %in : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %17 = tensor.empty() : tensor<16x256xf32>
    %18 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%16 : tensor<16x256xf32>) outs(%17 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %55 = arith.addf %in, %cst : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %19 = tensor.empty() : tensor<16x256xf32>
    %20 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%18 : tensor<16x256xf32>) outs(%19 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %55 = arith.divf %cst, %in : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %21 = tensor.empty() : tensor<16x256xf32>
    %22 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%12, %20 : tensor<16x256xf32>, tensor<16x256xf32>) outs(%21 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %23 = tensor.empty() : tensor<256x4x32xf32>
    %24 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg3 : tensor<256x4x32xi4>) outs(%23 : tensor<256x4x32xf32>) {
    ^bb0(%in: i4, %out: f32):
      %55 = arith.sitofp %in : i4 to f32
      linalg.yield %55 : f32
    } -> tensor<256x4x32xf32>
    %expanded_1 = tensor.expand_shape %arg4 [[0], [1, 2]] output_shape [256, 4, 1] : tensor<256x4xbf16> into tensor<256x4x1xbf16>
    %25 = tensor.empty() : tensor<256x4x1xf32>
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_1 : tensor<256x4x1xbf16>) outs(%25 : tensor<256x4x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<256x4x1xf32>
    %27 = tensor.empty() : tensor<256x4x32xf32>
    %28 = linalg.generic {indexing_maps = [#map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%26 : tensor<256x4x1xf32>) outs(%27 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<256x4x32xf32>
    %29 = tensor.empty() : tensor<256x4x32xf32>
    %30 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%24, %28 : tensor<256x4x32xf32>, tensor<256x4x32xf32>) outs(%29 : tensor<256x4x32xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      linalg.yield %55 : f32
    } -> tensor<256x4x32xf32>
    %collapsed_2 = tensor.collapse_shape %30 [[0], [1, 2]] : tensor<256x4x32xf32> into tensor<256x128xf32>
    %31 = tensor.empty() : tensor<16x128xf32>
    %32 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<16x128xbf16>) outs(%31 : tensor<16x128xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<16x128xf32>
    %33 = tensor.empty() : tensor<16x256xf32>
    %34 = linalg.fill ins(%cst_0 : f32) outs(%33 : tensor<16x256xf32>) -> tensor<16x256xf32>
    %35 = linalg.generic {indexing_maps = [#map3, #map4, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%32, %collapsed_2 : tensor<16x128xf32>, tensor<256x128xf32>) outs(%34 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      %56 = arith.addf %out, %55 : f32
      linalg.yield %56 : f32
    } -> tensor<16x256xf32>
    %36 = tensor.empty() : tensor<16x256xf32>
    %37 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%22, %35 : tensor<16x256xf32>, tensor<16x256xf32>) outs(%36 : tensor<16x256xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %38 = tensor.empty() : tensor<16x256xbf16>
    %39 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%37 : tensor<16x256xf32>) outs(%38 : tensor<16x256xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %55 = arith.truncf %in : f32 to bf16
      linalg.yield %55 : bf16
    } -> tensor<16x256xbf16>
    %40 = tensor.empty() : tensor<128x8x32xf32>
    %41 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg5 : tensor<128x8x32xi4>) outs(%40 : tensor<128x8x32xf32>) {
    ^bb0(%in: i4, %out: f32):
      %55 = arith.sitofp %in : i4 to f32
      linalg.yield %55 : f32
    } -> tensor<128x8x32xf32>
    %expanded_3 = tensor.expand_shape %arg6 [[0], [1, 2]] output_shape [128, 8, 1] : tensor<128x8xbf16> into tensor<128x8x1xbf16>
    %42 = tensor.empty() : tensor<128x8x1xf32>
    %43 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_3 : tensor<128x8x1xbf16>) outs(%42 : tensor<128x8x1xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<128x8x1xf32>
    %44 = tensor.empty() : tensor<128x8x32xf32>
    %45 = linalg.generic {indexing_maps = [#map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%43 : tensor<128x8x1xf32>) outs(%44 : tensor<128x8x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<128x8x32xf32>
    %46 = tensor.empty() : tensor<128x8x32xf32>
    %47 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%41, %45 : tensor<128x8x32xf32>, tensor<128x8x32xf32>) outs(%46 : tensor<128x8x32xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      linalg.yield %55 : f32
    } -> tensor<128x8x32xf32>
    %collapsed_4 = tensor.collapse_shape %47 [[0], [1, 2]] : tensor<128x8x32xf32> into tensor<128x256xf32>
    %48 = tensor.empty() : tensor<16x256xf32>
    %49 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%39 : tensor<16x256xbf16>) outs(%48 : tensor<16x256xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %55 = arith.extf %in : bf16 to f32
      linalg.yield %55 : f32
    } -> tensor<16x256xf32>
    %50 = tensor.empty() : tensor<16x128xf32>
    %51 = linalg.fill ins(%cst_0 : f32) outs(%50 : tensor<16x128xf32>) -> tensor<16x128xf32>
    %52 = linalg.generic {indexing_maps = [#map3, #map4, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%49, %collapsed_4 : tensor<16x256xf32>, tensor<128x256xf32>) outs(%51 : tensor<16x128xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %55 = arith.mulf %in, %in_5 : f32
      %56 = arith.addf %out, %55 : f32
      linalg.yield %56 : f32
    } -> tensor<16x128xf32>
    %53 = tensor.empty() : tensor<16x128xbf16>
    %54 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%52 : tensor<16x128xf32>) outs(%53 : tensor<16x128xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %55 = arith.truncf %in : f32 to bf16
      linalg.yield %55 : bf16
    } -> tensor<16x128xbf16>
    return %54 : tensor<16x128xbf16>
  }
}
