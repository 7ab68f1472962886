// RUN: qgemm-opt %s --qgemm-split-reductions | FileCheck %s

!a = tensor<256x64xf16>
!c = tensor<256x256xf32>
!heads = tensor<256x4x64xf32>

// CHECK-LABEL: @over_all_heads
// CHECK: qgemm.block_reduce add %{{.*}} [1, 128] : tensor<256x256xf32>
func.func @over_all_heads(%a: !a) -> tensor<256x1x1xf32> {
  %c = qgemm.product wgmma %a, %a depth 64 : !a, !a -> !c
  %heads = tensor.expand_shape %c [[0], [1, 2]] output_shape [256, 4, 64] : !c into !heads
  %y = qgemm.block_reduce add %heads [1, all, all] : !heads -> tensor<256x1x1xf32>
  return %y : tensor<256x1x1xf32>
}

// CHECK-LABEL: @over_rows_and_each_head
// CHECK: qgemm.block_reduce add %{{.*}} [128, 1] : tensor<256x256xf32>
// CHECK: qgemm.block_reduce add {{.*}} : tensor<1x4x64xf32>
func.func @over_rows_and_each_head(%a: !a) -> tensor<1x4x1xf32> {
  %c = qgemm.product wgmma %a, %a depth 64 : !a, !a -> !c
  %heads = tensor.expand_shape %c [[0], [1, 2]] output_shape [256, 4, 64] : !c into !heads
  %y = qgemm.block_reduce add %heads [all, 1, all] : !heads -> tensor<1x4x1xf32>
  return %y : tensor<1x4x1xf32>
}
