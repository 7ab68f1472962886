// RUN: qgemm-opt %s --qgemm-choose-atoms | FileCheck %s

// A tile of wgmma would be half empty, and there would be few of them.
// CHECK-LABEL: @narrow(
// CHECK: qgemm.matmul {{.*}}atom = {{mma_sync|wgmma_swapped}}>
func.func @narrow(%x: tensor<33x4096xf16>, %w: tensor<256x4096xf16>) -> tensor<33x256xf32> {
  %y = qgemm.matmul %x, %w : tensor<33x4096xf16>, tensor<256x4096xf16> -> tensor<33x256xf32>
  return %y : tensor<33x256xf32>
}

// CHECK-LABEL: @invariant(
// CHECK-NOT: atom =
func.func @invariant(%x: tensor<64x16384xf16>, %w: tensor<256x16384xf16>) -> tensor<64x256xf32>
    attributes {qgemm.batch_invariant} {
  %y = qgemm.matmul %x, %w : tensor<64x16384xf16>, tensor<256x16384xf16> -> tensor<64x256xf32>
  return %y : tensor<64x256xf32>
}

// CHECK-LABEL: @square(
// CHECK: qgemm.matmul {{.*}}atom = wgmma>
func.func @square(%x: tensor<2048x2048xf16>, %w: tensor<2048x2048xf16>) -> tensor<2048x2048xf32> {
  %y = qgemm.matmul %x, %w : tensor<2048x2048xf16>, tensor<2048x2048xf16> -> tensor<2048x2048xf32>
  return %y : tensor<2048x2048xf32>
}
