// RUN: qgemm-opt %s --qgemm-place-scales=chip=sm_90a --qgemm-fuse | FileCheck %s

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
