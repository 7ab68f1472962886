// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_90a --qgemm-fuse | FileCheck %s

// A launch with few rows holds blocks of 256 columns.
// CHECK-LABEL: func.func @wide_blocks
// CHECK: qgemm.fusion
// CHECK: qgemm.product {{.*}}qgemm.wide_blocks
// CHECK-NOT: qgemm.fusion
// CHECK: qgemm.block_reduce
// CHECK-NOT: qgemm.fusion
// CHECK: return
func.func @wide_blocks(%x: tensor<2x64xf16>, %w: tensor<1024x64xf16>) -> tensor<2x1024xf32> {
  %y = qgemm.matmul %x, %w : tensor<2x64xf16>, tensor<1024x64xf16> -> tensor<2x1024xf32>
  %peaks = qgemm.block_reduce maximum %y [1, 256] : tensor<2x1024xf32> -> tensor<2x4xf32>
  %spread = qgemm.block_broadcast %peaks [1, 256] : tensor<2x4xf32> -> tensor<2x1024xf32>
  %z = arith.subf %y, %spread : tensor<2x1024xf32>
  return %z : tensor<2x1024xf32>
}

// A number for each row, which only the epilogue reads, is a prologue too.
// CHECK-LABEL: func.func @factor_of_rows
// CHECK: qgemm.fusion {{.*}}qgemm.prologue
// CHECK: qgemm.block_reduce
// CHECK: qgemm.fusion
// CHECK: qgemm.product
func.func @factor_of_rows(%x: tensor<2x64xf16>, %w: tensor<512x64xf16>, %parts: tensor<2x128xf32>)
    -> tensor<2x512xf32> {
  %sums = qgemm.block_reduce add %parts [1, all] : tensor<2x128xf32> -> tensor<2x1xf32>
  %factors = qgemm.block_broadcast %sums [1, all] : tensor<2x1xf32> -> tensor<2x512xf32>
  %y = qgemm.matmul %x, %w : tensor<2x64xf16>, tensor<512x64xf16> -> tensor<2x512xf32>
  %z = arith.mulf %y, %factors : tensor<2x512xf32>
  return %z : tensor<2x512xf32>
}
