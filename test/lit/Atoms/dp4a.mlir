// Volta has no integer tensor cores, so bytes go through dot products of four, straight from registers.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_70 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --implicit-check-not=mma --implicit-check-not=.shared

// The sums stay integers.
// CHECK-LABEL: .entry qgemm_bytes(
// CHECK: dp4a.s32.s32
// CHECK-NOT: f32
func.func @bytes(%x: tensor<16x64xi8>, %w: tensor<16x64xi8>) -> tensor<16x16xi32> {
  %y = qgemm.matmul %x, %w : tensor<16x64xi8>, tensor<16x64xi8> -> tensor<16x16xi32>
  return %y : tensor<16x16xi32>
}

// Each block's sum is converted, and then scaled.
// CHECK-LABEL: .entry qgemm_block_scales(
// CHECK: dp4a.s32.s32
// CHECK: cvt.rn.f32.s32
// CHECK: fma.rn.f32
func.func @block_scales(%xq: tensor<16x128xi8>, %xs: tensor<16x4xf32>, %wq: tensor<16x128xi8>, %ws: tensor<16x4xf32>)
    -> tensor<16x16xf32> {
  %x = qgemm.dequantize %xq, %xs format(#qgemm.format<i8, block = [1, 32], scale = f32>)
      : tensor<16x128xi8>, tensor<16x4xf32> -> tensor<16x128xf32>
  %w = qgemm.dequantize %wq, %ws format(#qgemm.format<i8, block = [1, 32], scale = f32>)
      : tensor<16x128xi8>, tensor<16x4xf32> -> tensor<16x128xf32>
  %y = qgemm.matmul %x, %w : tensor<16x128xf32>, tensor<16x128xf32> -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}
