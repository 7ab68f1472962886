// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_90a --qgemm-expand-quantization --qgemm-fuse | FileCheck %s

#rows = #qgemm.format<f8E4M3FN, block = [1, all], scale = f32>

// The quantizer stores its scale and not its maximum, so no tile divides again.
// CHECK: arith.divf
// CHECK: qgemm.yield
// CHECK-NOT: arith.divf
// CHECK: qgemm.product
// CHECK-NOT: arith.divf
func.func @scaled(%x: tensor<512x512xbf16>, %w: tensor<256x512xf8E4M3FN>) -> tensor<512x256xf32> {
  %codes, %scales = qgemm.quantize %x format(#rows) : tensor<512x512xbf16>
  %a = qgemm.dequantize %codes, %scales format(#rows)
      : tensor<512x512xf8E4M3FN>, tensor<512x1xf32> -> tensor<512x512xf32>
  %b = arith.extf %w : tensor<256x512xf8E4M3FN> to tensor<256x512xf32>
  %y = qgemm.matmul %a, %b : tensor<512x512xf32>, tensor<256x512xf32> -> tensor<512x256xf32>
  return %y : tensor<512x256xf32>
}
