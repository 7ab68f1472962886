// RUN: qgemm-opt %s --qgemm-expand-quantization | FileCheck %s --implicit-check-not=arith.divf --implicit-check-not=quantize

#nvfp4 = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
#mxfp8 = #qgemm.format<f8E4M3FN, block = [1, 32], scale = f8E8M0FNU>
#fp8 = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
#uint8 = #qgemm.format<i8, unsigned, block = [all, all], scale = f32, zero = i8>
#uint4 = #qgemm.format<i4, unsigned, block = [1, 128], scale = f16, zero = i4>

// One reciprocal per tensor, one per block, and none per element.
// CHECK-LABEL: @corrected_division
// CHECK: qgemm.block_reduce maximum %{{.*}} [1, 16]
// CHECK: linalg.generic {{.*}} iterator_types = []
// CHECK: arith.divf
// CHECK: linalg.generic {{.*}} tensor<?x128xf8E4M3FN>
// CHECK: qgemm.convert %{{.*}} saturate : f32 -> f8E4M3FN
// CHECK: arith.divf
// CHECK: qgemm.block_broadcast
// CHECK-COUNT-2: math.fma
// CHECK: qgemm.convert %{{.*}} saturate : f32 -> f4E2M1FN
func.func @corrected_division(%x: tensor<?x2048xf32>, %g: tensor<f32>) -> tensor<?x2048xf4E2M1FN> {
  %q, %s = qgemm.quantize %x global(%g) format(#nvfp4) : tensor<?x2048xf32>
  return %q : tensor<?x2048xf4E2M1FN>
}

// CHECK-LABEL: @approximate_division
// CHECK-COUNT-2: arith.divf {{.*}} fastmath<arcp,afn>
// CHECK: qgemm.block_broadcast
// CHECK: ^bb0(%[[X:.*]]: f32, %[[RECIPROCAL:.*]]: f32, %{{.*}}: f4E2M1FN):
// CHECK-NEXT: %[[SCALED:.*]] = arith.mulf %[[X]], %[[RECIPROCAL]]
// CHECK-NEXT: qgemm.convert %[[SCALED]] saturate
func.func @approximate_division(%x: tensor<?x2048xf32>, %g: tensor<f32>) -> tensor<?x2048xf4E2M1FN> {
  %q, %s = qgemm.quantize %x global(%g) format(#nvfp4) fastmath<fast> : tensor<?x2048xf32>
  return %q : tensor<?x2048xf4E2M1FN>
}

// CHECK-LABEL: @exponent_scales_need_no_division
// CHECK: qgemm.block_broadcast
// CHECK: ^bb0(%[[X:.*]]: f32, %[[RECIPROCAL:.*]]: f32, %{{.*}}: f8E4M3FN):
// CHECK-NEXT: %[[SCALED:.*]] = arith.mulf %[[X]], %[[RECIPROCAL]]
// CHECK-NEXT: qgemm.convert %[[SCALED]] saturate
func.func @exponent_scales_need_no_division(%x: tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN> {
  %q, %s = qgemm.quantize %x format(#mxfp8) : tensor<4x64xf32>
  return %q : tensor<4x64xf8E4M3FN>
}

// A quotient that is scaled again could be told from its correction.
// CHECK-LABEL: @exposed_quotient_is_divided
// CHECK: qgemm.block_broadcast
// CHECK: arith.divf
func.func @exposed_quotient_is_divided(%x: tensor<4x128xf32>) -> tensor<4x128xf8E4M3FN> {
  %q, %s = qgemm.quantize %x format(#fp8)
      recipe(#qgemm.recipe<scale = "amax", code = "x / s * 1e30">) : tensor<4x128xf32>
  return %q : tensor<4x128xf8E4M3FN>
}

// CHECK-LABEL: @computed_global_scale
// CHECK: %[[MAX:.*]] = qgemm.block_reduce maximum %{{.*}} [all, all]
// CHECK: tensor.collapse_shape %[[MAX]] []
// CHECK: arith.maximumf
// CHECK-COUNT-3: arith.divf
func.func @computed_global_scale(%x: tensor<?x64xbf16>) -> tensor<f32> {
  %q, %s, %g = qgemm.quantize %x format(#nvfp4) : tensor<?x64xbf16>
  return %g : tensor<f32>
}

// CHECK-LABEL: @given_scales_need_no_reduction
// CHECK-NOT: qgemm.block_
// CHECK: arith.divf
// CHECK-NOT: qgemm.block_
// CHECK: math.roundeven
// CHECK-NEXT: arith.addf
// CHECK-NEXT: qgemm.convert %{{.*}} saturate unsigned : f32 -> i8
func.func @given_scales_need_no_reduction(%x: tensor<?x64xf32>, %s: tensor<f32>, %z: tensor<i8>) -> tensor<?x64xi8> {
  %q = qgemm.quantize %x scales(%s : tensor<f32>) zero(%z : tensor<i8>)
      format(#uint8) : tensor<?x64xf32>
  return %q : tensor<?x64xi8>
}

// CHECK-LABEL: @decode_widens_before_the_broadcast
// CHECK-DAG: qgemm.convert %{{.*}} unsigned : i4 -> f32
// CHECK-DAG: qgemm.convert %{{.*}} : f16 -> f32
// CHECK-COUNT-2: qgemm.block_broadcast {{.*}} -> tensor<64x200xf32>
// CHECK: arith.subf
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: qgemm.convert %{{[^ ]*}} : f32 -> bf16
func.func @decode_widens_before_the_broadcast(%q: tensor<64x200xi4>, %s: tensor<64x2xf16>, %z: tensor<64x2xi4>) -> tensor<64x200xbf16> {
  %w = qgemm.dequantize %q, %s zero(%z : tensor<64x2xi4>) format(#uint4)
      : tensor<64x200xi4>, tensor<64x2xf16> -> tensor<64x200xbf16>
  return %w : tensor<64x200xbf16>
}

// CHECK-LABEL: @the_offset_is_added_after_the_product_is_rounded
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf
func.func @the_offset_is_added_after_the_product_is_rounded(%q: tensor<64x200xi4>, %s: tensor<64x7xf32>, %m: tensor<64x7xf16>) -> tensor<64x200xf32> {
  %w = qgemm.dequantize %q, %s offset(%m : tensor<64x7xf16>) format(#qgemm.format<i4, block = [1, 32], scale = f32, offset = f16>)
      : tensor<64x200xi4>, tensor<64x7xf32> -> tensor<64x200xf32>
  return %w : tensor<64x200xf32>
}
