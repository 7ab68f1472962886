// RUN: qgemm-opt %s --qgemm-place-scales --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s
// RUN: not qgemm-opt %s --qgemm-place-scales=chip=sm_1 --split-input-file 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: expected one of the chips {{.*}}sm_90a, {{.*}}but got 'sm_1'

// CHECK-LABEL: @blocks_scale_each_step
// CHECK-SAME: (%[[P:[^:]*]]: {{[^ ]*}}, %[[S:[^:]*]]: {{[^ ]*}}, %[[W:[^:]*]]:
// CHECK: %[[EACH:.*]] = qgemm.block_broadcast %[[S]] [2, 1] : tensor<40x2xf32> -> tensor<80x2xf32>
// CHECK: %[[Y:.*]] = qgemm.product wgmma %[[P]], %[[W]] depth 128 lhs_scales(%[[EACH]] :
// CHECK-NEXT: return %[[Y]]
func.func @blocks_scale_each_step(%p: tensor<80x256xf8E4M3FN>, %s: tensor<40x2xf32>, %w: tensor<16x256xf8E4M3FN>)
    -> tensor<80x16xf32> {
  %a = qgemm.dequantize %p, %s format(#qgemm.format<f8E4M3FN, block = [2, 128], scale = f32>)
      : tensor<80x256xf8E4M3FN>, tensor<40x2xf32> -> tensor<80x256xf32>
  %y = qgemm.matmul %a, %w : tensor<80x256xf32>, tensor<16x256xf8E4M3FN> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @short_blocks_shorten_the_step
// CHECK-SAME: (%[[P:[^:]*]]: {{[^ ]*}}, %[[S:[^:]*]]: {{[^ ]*}}, %[[W:[^:]*]]:
// CHECK: qgemm.product wgmma %[[P]], %[[W]] depth 32 lhs_scales(
func.func @short_blocks_shorten_the_step(%p: tensor<80x256xf8E4M3FN>, %s: tensor<80x8xf32>, %w: tensor<16x256xf8E4M3FN>)
    -> tensor<80x16xf32> {
  %a = qgemm.dequantize %p, %s format(#qgemm.format<f8E4M3FN, block = [1, 32], scale = f32>)
      : tensor<80x256xf8E4M3FN>, tensor<80x8xf32> -> tensor<80x256xf32>
  %y = qgemm.matmul %a, %w : tensor<80x256xf32>, tensor<16x256xf8E4M3FN> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @row_scales_follow_the_product
// CHECK-SAME: (%[[P:[^:]*]]: {{[^ ]*}}, %[[S:[^:]*]]: {{[^ ]*}}, %[[W:[^:]*]]:
// CHECK: %[[C:.*]] = qgemm.product wgmma %[[P]], %[[W]] depth 128 :
// CHECK: linalg.generic {{.*}}(d0, d1) -> (d0, 0){{.*}} ins(%[[C]], %[[S]] :
// CHECK: arith.mulf
func.func @row_scales_follow_the_product(%p: tensor<80x256xf8E4M3FN>, %s: tensor<80x1xf32>, %w: tensor<16x256xf8E4M3FN>)
    -> tensor<80x16xf32> {
  %a = qgemm.dequantize %p, %s format(#qgemm.format<f8E4M3FN, block = [1, all], scale = f32>)
      : tensor<80x256xf8E4M3FN>, tensor<80x1xf32> -> tensor<80x256xf32>
  %y = qgemm.matmul %a, %w : tensor<80x256xf32>, tensor<16x256xf8E4M3FN> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @blocks_below_one_instruction
// CHECK: qgemm.product wgmma_swapped {{.*}} depth 16 lhs_scales({{.*}} : tensor<262144x256xf16>, tensor<16x256xf16>
func.func @blocks_below_one_instruction(%p: tensor<262144x256xf8E4M3FN>, %s: tensor<262144x16xf32>, %w: tensor<16x256xf8E4M3FN>)
    -> tensor<262144x16xf32> {
  %a = qgemm.dequantize %p, %s format(#qgemm.format<f8E4M3FN, block = [1, 16], scale = f32>)
      : tensor<262144x256xf8E4M3FN>, tensor<262144x16xf32> -> tensor<262144x256xf32>
  %y = qgemm.matmul %a, %w : tensor<262144x256xf32>, tensor<16x256xf8E4M3FN> -> tensor<262144x16xf32>
  return %y : tensor<262144x16xf32>
}

// CHECK-LABEL: @widens_one_side_and_rounds_once
// CHECK: %[[WIDE:.*]] = qgemm.convert %{{.*}} -> tensor<16x64xbf16>
// CHECK: %[[C:.*]] = qgemm.product wgmma_swapped %{{.*}}, %[[WIDE]] depth 128 : {{.*}} -> tensor<80x16xf32>
// CHECK: qgemm.convert %[[C]] : tensor<80x16xf32> -> tensor<80x16xf16>
func.func @widens_one_side_and_rounds_once(%a: tensor<80x64xbf16>, %w: tensor<16x64xf8E5M2>) -> tensor<80x16xf16> {
  %y = qgemm.matmul %a, %w : tensor<80x64xbf16>, tensor<16x64xf8E5M2> -> tensor<80x16xf16>
  return %y : tensor<80x16xf16>
}

// CHECK-LABEL: @pads_rows_to_16_bytes
// CHECK: qgemm.product wgmma {{.*}} : tensor<80x24xf16>, tensor<16x24xf16>
func.func @pads_rows_to_16_bytes(%a: tensor<80x20xf16>, %w: tensor<16x20xf16>) -> tensor<80x16xf32> {
  %y = qgemm.matmul %a, %w : tensor<80x20xf16>, tensor<16x20xf16> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @never_narrows
// CHECK: qgemm.product fma
func.func @never_narrows(%a: tensor<80x64xf32>, %w: tensor<16x64xf16>) -> tensor<80x16xf32> {
  // expected-remark @+1 {{this matmul takes the slow general path: mma_sync does not multiply f32 by f16}}
  %y = qgemm.matmul %a, %w : tensor<80x64xf32>, tensor<16x64xf16> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// The launch leaves the padding to the copy engine, if the rows are aligned.
// CHECK-LABEL: @dynamic_k
// CHECK: %[[A:.*]] = qgemm.pack %arg0 order
// CHECK: %[[W:.*]] = qgemm.pack %arg1 order
// CHECK: qgemm.product wgmma %[[A]], %[[W]]
func.func @dynamic_k(%a: tensor<80x?xf16>, %w: tensor<16x?xf16>) -> tensor<80x16xf32> {
  %y = qgemm.matmul %a, %w : tensor<80x?xf16>, tensor<16x?xf16> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @short_product_follows
// CHECK: qgemm.product wgmma %arg2, %arg3 depth 16 {qgemm.follows}
// CHECK: qgemm.product wgmma %arg0, %arg1 depth 64 :
func.func @short_product_follows(%a: tensor<80x512xf16>, %w: tensor<16x512xf16>,
                                 %t: tensor<80x8xf16>, %b: tensor<16x8xf16>) -> tensor<80x16xf32> {
  %d = qgemm.matmul %t, %b : tensor<80x8xf16>, tensor<16x8xf16> -> tensor<80x16xf32>
  %c = qgemm.matmul %a, %w : tensor<80x512xf16>, tensor<16x512xf16> -> tensor<80x16xf32>
  %y = arith.addf %c, %d : tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @fma_on_request_needs_no_remark
// CHECK: qgemm.product fma {{.*}}#qgemm.schedule<atom = fma, rows = 8>
func.func @fma_on_request_needs_no_remark(%a: tensor<80x64xf16>, %w: tensor<16x64xf16>) -> tensor<80x16xf32> {
  %y = qgemm.matmul %a, %w {qgemm.schedule = #qgemm.schedule<atom = fma, rows = 8>}
      : tensor<80x64xf16>, tensor<16x64xf16> -> tensor<80x16xf32>
  return %y : tensor<80x16xf32>
}

// CHECK-LABEL: @unsigned_bytes_become_floats
// CHECK: qgemm.product wgmma {{.*}} : tensor<80x128xi8>, tensor<80x128xi8>
// So little work is not worth a launch that widens lhs.
// CHECK: qgemm.product mma_sync {{.*}} : tensor<80x128xf16>, tensor<80x128xf16>
func.func @unsigned_bytes_become_floats(%p: tensor<80x128xi8>, %s: tensor<80x1xf32>)
    -> (tensor<80x80xf32>, tensor<80x80xf32>) {
  %a = qgemm.dequantize %p, %s format(#qgemm.format<i8, block = [1, all], scale = f32>)
      : tensor<80x128xi8>, tensor<80x1xf32> -> tensor<80x128xf32>
  %u = qgemm.dequantize %p, %s format(#qgemm.format<i8, unsigned, block = [1, all], scale = f32>)
      : tensor<80x128xi8>, tensor<80x1xf32> -> tensor<80x128xf32>
  %y = qgemm.matmul %a, %a : tensor<80x128xf32>, tensor<80x128xf32> -> tensor<80x80xf32>
  %z = qgemm.matmul %a, %u : tensor<80x128xf32>, tensor<80x128xf32> -> tensor<80x80xf32>
  return %y, %z : tensor<80x80xf32>, tensor<80x80xf32>
}
