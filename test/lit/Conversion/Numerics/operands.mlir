// Each way in which stored codes become the words of an MMA's operand.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a | qgemm-translate --emit-ptx | FileCheck %s

// Codes that fit the fraction are put there, and the float's bias is subtracted.
// CHECK-LABEL: .entry qgemm_int4_to_bf16(
// CHECK-NOT: cvt.rn.bf16
// CHECK: lop3.b32 [[BIASED:%r[0-9]+]],
// CHECK: add.rn.bf16x2 {{%r[0-9]+}}, [[BIASED]],
// CHECK: mma.sync
func.func @int4_to_bf16(%x: tensor<16x512xbf16>, %wq: tensor<64x256xi8>, %ws: tensor<64x4xf32>)
    -> tensor<16x64xf32> {
  %wc = qgemm.unpack %wq : tensor<64x256xi8> -> tensor<64x512xi4>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<i4, block = [1, 128], scale = f32>)
      : tensor<64x512xi4>, tensor<64x4xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, teams = 1, split = 1>}
      : tensor<16x512xbf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// A byte has one bit more than the fraction of bf16, and still needs no conversion.
// CHECK-LABEL: .entry qgemm_int8_to_bf16(
// CHECK-NOT: cvt.rn.bf16
// CHECK: {{sub|add|fma}}.rn.bf16x2
// CHECK-NOT: cvt.rn.bf16
// CHECK: mma.sync
func.func @int8_to_bf16(%x: tensor<16x512xbf16>, %wq: tensor<64x512xi8>, %ws: tensor<64x4xf32>)
    -> tensor<16x64xf32> {
  %w = qgemm.dequantize %wq, %ws format(#qgemm.format<i8, block = [1, 128], scale = f32>)
      : tensor<64x512xi8>, tensor<64x4xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, teams = 1, split = 1>}
      : tensor<16x512xbf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// FP4's bits move into place, and a multiplication applies the scale.
// CHECK-LABEL: .entry qgemm_nvfp4_to_f16(
// CHECK-NOT: e2m1x2
// CHECK: {{mul|fma}}.rn.f16x2
// CHECK: mma.sync
func.func @nvfp4_to_f16(%x: tensor<16x512xf16>, %wq: tensor<64x256xi8>, %ws: tensor<64x32xf8E4M3FN>)
    -> tensor<16x64xf32> {
  %wc = qgemm.unpack %wq : tensor<64x256xi8> -> tensor<64x512xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>)
      : tensor<64x512xf4E2M1FN>, tensor<64x32xf8E4M3FN> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, teams = 1, split = 1>}
      : tensor<16x512xf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// E8M0 is the exponent of a bf16, apart from its smallest value.
// CHECK-LABEL: .entry qgemm_mxfp4_to_bf16(
// CHECK: max{{(.NaN)?}}.bf16x2
// CHECK: mma.sync
func.func @mxfp4_to_bf16(%x: tensor<16x512xbf16>, %wq: tensor<64x256xi8>, %ws: tensor<64x16xf8E8M0FNU>)
    -> tensor<16x64xf32> {
  %wc = qgemm.unpack %wq : tensor<64x256xi8> -> tensor<64x512xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<64x512xf4E2M1FN>, tensor<64x16xf8E8M0FNU> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, teams = 1, split = 1>}
      : tensor<16x512xbf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// CHECK-LABEL: .entry qgemm_fp8_to_f16(
// CHECK: cvt.rn.f16x2.e4m3x2
// CHECK: mma.sync
func.func @fp8_to_f16(%x: tensor<16x512xf16>, %wq: tensor<64x512xf8E4M3FN>, %ws: tensor<64x4xf32>)
    -> tensor<16x64xf32> {
  %w = qgemm.dequantize %wq, %ws format(#qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>)
      : tensor<64x512xf8E4M3FN>, tensor<64x4xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, teams = 1, split = 1>}
      : tensor<16x512xf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}
