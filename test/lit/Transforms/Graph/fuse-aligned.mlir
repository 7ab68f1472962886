// RUN: qgemm-opt %s --qgemm-fuse --verify-diagnostics | FileCheck %s
// RUN: qgemm-opt %s --qgemm-fuse --qgemm-select-schedule=chip=sm_90a --qgemm-tile \
// RUN:   | FileCheck %s --check-prefix=TILE

!a = tensor<256x64xf16>
!c = tensor<256x256xf32>

// CHECK-LABEL: @other_half
// CHECK: qgemm.fusion
// CHECK-NOT: qgemm.fusion
// TILE-LABEL: gpu.func @qgemm_other_half
// TILE: qgemm.exchange %{{.*}} from [32, 33, {{.*}}, 63, 0, 1,
func.func @other_half(%a: !a) -> !c {
  %c = qgemm.product wgmma %a, %a depth 64 : !a, !a -> !c
  %y = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
      affine_map<(m, n) -> (m, n floordiv 64 * 64 + (n + 32) mod 64)>, affine_map<(m, n) -> (m, n)>]}
      ins(%c : !c) outs(%c : !c) {
  ^bb0(%other: f32, %own: f32):
    %sum = arith.addf %own, %other : f32
    linalg.yield %sum : f32
  } -> !c
  return %y : !c
}

// CHECK-LABEL: @ranges_of_columns
// CHECK: %{{.*}}:2 = qgemm.fusion
// CHECK-NOT: qgemm.fusion
// TILE-LABEL: gpu.func @qgemm_ranges_of_columns
// TILE: scf.if
// TILE-NEXT: qgemm.store %{{.*}}, %arg1
// TILE: scf.if
// TILE-NEXT: qgemm.store %{{.*}}, %arg2
func.func @ranges_of_columns(%a: !a) -> (tensor<256x192xf32>, tensor<256x64xf32>) {
  %c = qgemm.product wgmma %a, %a depth 64 : !a, !a -> !c
  %q = tensor.extract_slice %c[0, 0] [256, 192] [1, 1] : !c to tensor<256x192xf32>
  %k = tensor.extract_slice %c[0, 192] [256, 64] [1, 1] : !c to tensor<256x64xf32>
  return %q, %k : tensor<256x192xf32>, tensor<256x64xf32>
}

// CHECK-LABEL: @ranges_of_one_row
// CHECK: %{{.*}}:2 = qgemm.fusion
// CHECK-NOT: qgemm.fusion
// TILE-LABEL: gpu.func @qgemm_ranges_of_one_row
func.func @ranges_of_one_row(%x: tensor<1x64xf16>, %a: !a) -> (tensor<1x192xf32>, tensor<1x64xf32>) {
  %c = qgemm.product wgmma %x, %a depth 64 : tensor<1x64xf16>, !a -> tensor<1x256xf32>
  %q = tensor.extract_slice %c[0, 0] [1, 192] [1, 1] : tensor<1x256xf32> to tensor<1x192xf32>
  %k = tensor.extract_slice %c[0, 192] [1, 64] [1, 1] : tensor<1x256xf32> to tensor<1x64xf32>
  return %q, %k : tensor<1x192xf32>, tensor<1x64xf32>
}

!d = tensor<256x768xf32>

// CHECK-LABEL: @blocks_of_96
// CHECK: qgemm.fusion
// CHECK-NOT: qgemm.fusion
// TILE-LABEL: gpu.func @qgemm_blocks_of_96
// TILE: qgemm.block_reduce maximum %{{.*}} [1, 96]
func.func @blocks_of_96(%a: !a, %w: tensor<768x64xf16>) -> tensor<256x8xf32> {
  %d = qgemm.product wgmma %a, %w depth 64 : !a, tensor<768x64xf16> -> !d
  %peaks = qgemm.block_reduce maximum %d [1, 96] : !d -> tensor<256x8xf32>
  return %peaks : tensor<256x8xf32>
}

// CHECK-LABEL: @blocks_of_96_in_registers
// CHECK-COUNT-2: qgemm.fusion
func.func @blocks_of_96_in_registers(%a: !a, %w: tensor<768x64xf16>) -> tensor<256x8xf32> {
  // expected-remark @+1 {{no power of two wide, and only wgmma has such tiles}}
  %d = qgemm.product mma_sync %a, %w depth 64 : !a, tensor<768x64xf16> -> !d
  %peaks = qgemm.block_reduce maximum %d [1, 96] : !d -> tensor<256x8xf32>
  return %peaks : tensor<256x8xf32>
}

// CHECK-LABEL: @blocks_of_256
// CHECK: qgemm.fusion
// CHECK-NOT: qgemm.fusion
// TILE-LABEL: gpu.func @qgemm_blocks_of_256
func.func @blocks_of_256(%a: !a, %w: tensor<768x64xf16>) -> tensor<256x3xf32> {
  %d = qgemm.product mma_sync %a, %w depth 64 : !a, tensor<768x64xf16> -> !d
  %peaks = qgemm.block_reduce maximum %d [1, 256] : !d -> tensor<256x3xf32>
  return %peaks : tensor<256x3xf32>
}
