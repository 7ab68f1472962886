// RUN: qgemm-opt %s --qgemm-expand-quantization | FileCheck %s

// A scale that grows with the block's largest magnitude keeps the quotients small.
// CHECK-LABEL: @own_scales
// CHECK-COUNT-2: math.fma
// CHECK-NOT: arith.select
// CHECK: qgemm.convert
func.func @own_scales(%x: tensor<4x32xf32>) -> tensor<4x32xi8> {
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 32], scale = f32>)
      : tensor<4x32xf32>
  return %q : tensor<4x32xi8>
}

// CHECK-LABEL: @scales_that_saturate
// CHECK-COUNT-2: math.fma
// CHECK: %[[QUOTIENT:.*]] = arith.select
// CHECK-NEXT: qgemm.convert %[[QUOTIENT]]
func.func @scales_that_saturate(%x: tensor<4x32xf32>) -> tensor<4x32xi8> {
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 32], scale = f16>)
      : tensor<4x32xf32>
  return %q : tensor<4x32xi8>
}
