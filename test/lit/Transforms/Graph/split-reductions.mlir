// RUN: qgemm-opt %s --qgemm-split-reductions --split-input-file --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @fits_a_tile
// CHECK-NEXT: %[[Y:.*]] = qgemm.block_reduce maximum %{{.*}} [1, all]
// CHECK-NEXT: return %[[Y]]
func.func @fits_a_tile(%x: tensor<?x4096xf32>) -> tensor<?x1xf32> {
  %y = qgemm.block_reduce maximum %x [1, all] : tensor<?x4096xf32> -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// CHECK-LABEL: @long_rows
// CHECK-NEXT: %[[STAGE:.*]] = qgemm.block_reduce maximum %{{.*}} [1, {{[0-9]+}}]
// CHECK-NEXT: qgemm.block_reduce maximum %[[STAGE]] [{{1|all}}, all]
func.func @long_rows(%x: tensor<?x65536xf32>) -> tensor<?x1xf32> {
  %y = qgemm.block_reduce maximum %x [1, all] : tensor<?x65536xf32> -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// CHECK-LABEL: @takes_out_the_power_of_two
// CHECK-NEXT: %[[STAGE:.*]] = qgemm.block_reduce maximum %{{.*}} [1, 32]
// CHECK-NEXT: qgemm.block_reduce maximum %[[STAGE]] [1, 3]
func.func @takes_out_the_power_of_two(%x: tensor<?x960xf32>) -> tensor<?x10xf32> {
  %y = qgemm.block_reduce maximum %x [1, 96] : tensor<?x960xf32> -> tensor<?x10xf32>
  return %y : tensor<?x10xf32>
}

// CHECK-LABEL: @dynamic_extents_take_two_stages
// CHECK-COUNT-2: qgemm.block_reduce maximum %{{.*}} [{{[0-9]+, [0-9]+}}]
// CHECK-NEXT: qgemm.block_reduce maximum %{{.*}} [all, all]
func.func @dynamic_extents_take_two_stages(%x: tensor<?x?xf32>) -> tensor<1x1xf32> {
  %y = qgemm.block_reduce maximum %x [all, all] : tensor<?x?xf32> -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// CHECK-LABEL: @other_ranks_become_matrices
// CHECK: %[[MATRIX:.*]] = tensor.collapse_shape {{.*}} into tensor<6x65536xf32>
// CHECK: %[[STAGE:.*]] = qgemm.block_reduce maximum %[[MATRIX]]
// CHECK: %[[Y:.*]] = qgemm.block_reduce maximum %[[STAGE]]
// CHECK: tensor.expand_shape %[[Y]]
func.func @other_ranks_become_matrices(%x: tensor<2x3x65536xf32>) -> tensor<2x3x1xf32> {
  %y = qgemm.block_reduce maximum %x [1, 1, all] : tensor<2x3x65536xf32> -> tensor<2x3x1xf32>
  return %y : tensor<2x3x1xf32>
}

// CHECK-LABEL: @exponentials_of_a_product
// CHECK: %[[C:.*]] = qgemm.product
// CHECK: qgemm.block_reduce maximum %[[C]] [1, 128]
// CHECK: %[[PARTS:.*]] = qgemm.block_reduce add %{{.*}} [1, 128]
// CHECK: %[[RESCALED:.*]] = arith.mulf %[[PARTS]]
// CHECK: qgemm.block_reduce add %[[RESCALED]] [1, all]
func.func @exponentials_of_a_product(%a: tensor<8x64xf16>, %w: tensor<512x64xf16>) -> tensor<8x1xf32> {
  %c = qgemm.product wgmma %a, %w depth 64 : tensor<8x64xf16>, tensor<512x64xf16> -> tensor<8x512xf32>
  %max = qgemm.block_reduce maximum %c [1, all] : tensor<8x512xf32> -> tensor<8x1xf32>
  %each = qgemm.block_broadcast %max [1, all] : tensor<8x1xf32> -> tensor<8x512xf32>
  %shifted = arith.subf %c, %each : tensor<8x512xf32>
  %terms = math.exp %shifted : tensor<8x512xf32>
  %y = qgemm.block_reduce add %terms [1, all] : tensor<8x512xf32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}
