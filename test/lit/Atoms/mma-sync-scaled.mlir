// Block scales are operands of the instruction, and FP4 codes are not decoded.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_120a | qgemm-translate --emit-ptx | FileCheck %s

// CHECK-LABEL: .entry qgemm_nvfp4(
// CHECK-NOT: e2m1x2
// CHECK: mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3
func.func @nvfp4(%xq: tensor<16x128xi8>, %xs: tensor<16x16xf8E4M3FN>,
    %wq: tensor<32x128xi8>, %ws: tensor<32x16xf8E4M3FN>) -> tensor<16x32xf32> {
  %xc = qgemm.unpack %xq : tensor<16x128xi8> -> tensor<16x256xf4E2M1FN>
  %x = qgemm.dequantize %xc, %xs format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>)
      : tensor<16x256xf4E2M1FN>, tensor<16x16xf8E4M3FN> -> tensor<16x256xf32>
  %wc = qgemm.unpack %wq : tensor<32x128xi8> -> tensor<32x256xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>)
      : tensor<32x256xf4E2M1FN>, tensor<32x16xf8E4M3FN> -> tensor<32x256xf32>
  %y = qgemm.matmul %x, %w : tensor<16x256xf32>, tensor<32x256xf32> -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}

// CHECK-LABEL: .entry qgemm_mxfp4(
// CHECK-NOT: e2m1x2
// CHECK: mma.sync.aligned.m16n8k64.row.col.kind::{{mxf4|mxf4nvf4}}.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0
func.func @mxfp4(%xq: tensor<16x128xi8>, %xs: tensor<16x8xf8E8M0FNU>,
    %wq: tensor<32x128xi8>, %ws: tensor<32x8xf8E8M0FNU>) -> tensor<16x32xf32> {
  %xc = qgemm.unpack %xq : tensor<16x128xi8> -> tensor<16x256xf4E2M1FN>
  %x = qgemm.dequantize %xc, %xs format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<16x256xf4E2M1FN>, tensor<16x8xf8E8M0FNU> -> tensor<16x256xf32>
  %wc = qgemm.unpack %wq : tensor<32x128xi8> -> tensor<32x256xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<32x256xf4E2M1FN>, tensor<32x8xf8E8M0FNU> -> tensor<32x256xf32>
  %y = qgemm.matmul %x, %w : tensor<16x256xf32>, tensor<32x256xf32> -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}

// The weights are the instruction's first operand.
// CHECK-LABEL: .entry qgemm_mxfp8(
// CHECK: mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e5m2.e4m3.f32.ue8m0
func.func @mxfp8(%xq: tensor<16x256xf8E4M3FN>, %xs: tensor<16x8xf8E8M0FNU>,
    %wq: tensor<32x256xf8E5M2>, %ws: tensor<32x8xf8E8M0FNU>) -> tensor<16x32xf32> {
  %x = qgemm.dequantize %xq, %xs format(#qgemm.format<f8E4M3FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<16x256xf8E4M3FN>, tensor<16x8xf8E8M0FNU> -> tensor<16x256xf32>
  %w = qgemm.dequantize %wq, %ws format(#qgemm.format<f8E5M2, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<32x256xf8E5M2>, tensor<32x8xf8E8M0FNU> -> tensor<32x256xf32>
  %y = qgemm.matmul %x, %w : tensor<16x256xf32>, tensor<32x256xf32> -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}

// No GPU has run these instructions, so self-tests follow.
// CHECK-LABEL: .entry qgemm_probe(
