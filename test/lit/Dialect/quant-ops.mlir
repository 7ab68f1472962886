// RUN: qgemm-opt %s | qgemm-opt | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt | FileCheck %s

#nvfp4 = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
#fp8 = #qgemm.format<f8E4M3FN, block = [1, all], scale = f32>
#uint8 = #qgemm.format<i8, unsigned, block = [all, all], scale = f32, zero = i8>
#uint4 = #qgemm.format<i4, unsigned, block = [1, 128], scale = f16, zero = i4>

// CHECK-LABEL: @given_global_scale
// CHECK: qgemm.quantize %{{.*}} global(%{{.*}}) format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>) : tensor<?x2048xf32>
// CHECK: qgemm.dequantize %{{.*}}, %{{.*}} global(%{{.*}}) format(
// CHECK: qgemm.quantize %{{.*}} inverse_global(%{{.*}}) format(
func.func @given_global_scale(%x: tensor<?x2048xf32>, %g: tensor<f32>) -> tensor<?x128xf8E4M3FN> {
  %q, %s = qgemm.quantize %x global(%g) format(#nvfp4) : tensor<?x2048xf32>
  %y = qgemm.dequantize %q, %s global(%g) format(#nvfp4)
      : tensor<?x2048xf4E2M1FN>, tensor<?x128xf8E4M3FN> -> tensor<?x2048xf32>
  %r:2 = qgemm.quantize %y inverse_global(%g) format(#nvfp4) : tensor<?x2048xf32>
  return %r#1 : tensor<?x128xf8E4M3FN>
}

// CHECK-LABEL: @computed_global_scale
// CHECK: recipe(#qgemm.recipe<modelopt>) : tensor<?x2048xbf16>
func.func @computed_global_scale(%x: tensor<?x2048xbf16>) -> tensor<f32> {
  %q, %s, %g = qgemm.quantize %x format(#nvfp4)
      recipe(#qgemm.recipe<modelopt>) : tensor<?x2048xbf16>
  return %g : tensor<f32>
}

// CHECK-LABEL: @own_recipe
// CHECK: recipe(#qgemm.recipe<plain, scale = "max(amax, 1e-4) / qmax", code = "x * (1 / s)">) fastmath<arcp,afn>
func.func @own_recipe(%x: tensor<?x2048xf32>) -> tensor<?x1xf32> {
  %q, %s = qgemm.quantize %x format(#fp8)
      recipe(#qgemm.recipe<code = "x * (1 / s)", scale = "max(amax, 1e-4) / qmax">)
      fastmath<arcp, afn> : tensor<?x2048xf32>
  return %s : tensor<?x1xf32>
}

// CHECK-LABEL: @given_scales
// CHECK: scales(%{{.*}} : tensor<f32>) zero(%{{.*}} : tensor<i8>) format(#qgemm.format<i8, unsigned, block = [all, all], scale = f32, zero = i8>)
func.func @given_scales(%x: tensor<?x2048xf32>, %s: tensor<f32>, %z: tensor<i8>) -> tensor<?x2048xi8> {
  %q = qgemm.quantize %x scales(%s : tensor<f32>) zero(%z : tensor<i8>)
      format(#uint8) : tensor<?x2048xf32>
  return %q : tensor<?x2048xi8>
}

// CHECK-LABEL: @partial_blocks
// CHECK: qgemm.dequantize %{{.*}}, %{{.*}} zero(%{{.*}} : tensor<64x2xi4>)
func.func @partial_blocks(%x: tensor<64x200xf16>) -> tensor<64x200xf16> {
  %q, %s, %z = qgemm.quantize %x format(#uint4) : tensor<64x200xf16>
  %w = qgemm.dequantize %q, %s zero(%z : tensor<64x2xi4>) format(#uint4)
      : tensor<64x200xi4>, tensor<64x2xf16> -> tensor<64x200xf16>
  return %w : tensor<64x200xf16>
}

// CHECK-LABEL: @offsets
// CHECK: global(%{{.*}}) offset(%{{.*}} : tensor<64x8xbf16>) format(#qgemm.format<i5, block = [1, 32], scale = f32, zero = f16, global = f32, offset = bf16>)
func.func @offsets(%q: tensor<64x256xi5>, %s: tensor<64x8xf32>, %z: tensor<64x8xf16>, %g: tensor<f32>, %m: tensor<64x8xbf16>) -> tensor<64x256xf32> {
  %w = qgemm.dequantize %q, %s zero(%z : tensor<64x8xf16>) global(%g) offset(%m : tensor<64x8xbf16>)
      format(#qgemm.format<i5, block = [1, 32], scale = f32, zero = f16, global = f32, offset = bf16>)
      : tensor<64x256xi5>, tensor<64x8xf32> -> tensor<64x256xf32>
  return %w : tensor<64x256xf32>
}
