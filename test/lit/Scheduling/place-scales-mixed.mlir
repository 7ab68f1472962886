// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_100a --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_120a --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=WIDENED

#fp4 = #qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>
#fp6 = #qgemm.format<f6E3M2FN, block = [1, 32], scale = f8E8M0FNU>
!scales = tensor<256x4xf8E8M0FNU>
!floats = tensor<256x128xf32>

// CHECK-LABEL: @stored
// CHECK-SAME: (%[[A:[^:]*]]: tensor<256x96xi8>, %[[W:[^:]*]]: tensor<256x64xi8>
// CHECK: qgemm.product tcgen05_scaled %[[A]], %[[W]] depth 128 block 32
// CHECK-SAME: lhs_codes(f6E3M2FN) rhs_codes(f4E2M1FN) lhs_scales({{.*}} : tensor<256x4xi8>)
// WIDENED: qgemm.product mma_sync_scaled {{.*}} : tensor<256x128xf8E4M3FN>, tensor<256x128xf8E4M3FN>
func.func @stored(%x: tensor<256x96xi8>, %w: tensor<256x64xi8>, %s: !scales) -> tensor<256x256xf32> {
  %p = qgemm.unpack %x : tensor<256x96xi8> -> tensor<256x128xf6E3M2FN>
  %q = qgemm.unpack %w : tensor<256x64xi8> -> tensor<256x128xf4E2M1FN>
  %a = qgemm.dequantize %p, %s format(#fp6) : tensor<256x128xf6E3M2FN>, !scales -> !floats
  %b = qgemm.dequantize %q, %s format(#fp4) : tensor<256x128xf4E2M1FN>, !scales -> !floats
  %y = qgemm.matmul %a, %b : !floats, !floats -> tensor<256x256xf32>
  return %y : tensor<256x256xf32>
}
