// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_75 --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @fp8_is_widened
// CHECK: qgemm.product mma_sync {{.*}} tensor<64x64xf16>, tensor<16x64xf16>
func.func @fp8_is_widened(%a: tensor<64x64xf8E4M3FN>, %w: tensor<16x64xf8E4M3FN>) -> tensor<64x16xf32> {
  %y = qgemm.matmul %a, %w : tensor<64x64xf8E4M3FN>, tensor<16x64xf8E4M3FN> -> tensor<64x16xf32>
  return %y : tensor<64x16xf32>
}

// -----

// CHECK-LABEL: @general_path
// CHECK: qgemm.product fma
func.func @general_path(%a: tensor<8x64xbf16>, %w: tensor<16x64xbf16>) -> tensor<8x16xf32> {
  // expected-remark @+1 {{this matmul takes the slow general path: mma_sync does not multiply bf16 by bf16 on sm_75}}
  %y = qgemm.matmul %a, %w : tensor<8x64xbf16>, tensor<16x64xbf16> -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// -----

func.func @f(%a: tensor<8x64xbf16>, %w: tensor<16x64xbf16>) -> tensor<8x16xf32> {
  // expected-error @+1 {{expected a chip that has mma_sync for bf16, but got sm_75; the first that has it is sm_80}}
  %y = qgemm.matmul %a, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync>}
      : tensor<8x64xbf16>, tensor<16x64xbf16> -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// -----

func.func @f(%a: tensor<8x64xf16>, %w: tensor<16x64xf16>) -> tensor<8x16xf32> {
  // expected-error @+1 {{expected a chip that has wgmma, but got sm_75; the first that has it is sm_90a}}
  %y = qgemm.matmul %a, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma>}
      : tensor<8x64xf16>, tensor<16x64xf16> -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}
