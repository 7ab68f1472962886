// RUN: qgemm-opt %s --qgemm-fuse --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

!a = tensor<?x64xf16>
!w = tensor<64x64xf16>
!c = tensor<?x64xf32>

// CHECK-LABEL: @epilogue_joins_the_product
// CHECK: %[[R:.*]]:2 = qgemm.fusion
// CHECK-NEXT: %[[C:.*]] = qgemm.product
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[C]]
// CHECK-NEXT: %[[MAX:.*]] = qgemm.block_reduce maximum %[[EXP]]
// CHECK-NEXT: qgemm.yield %[[EXP]], %[[MAX]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[R]]#0, %[[R]]#1
func.func @epilogue_joins_the_product(%a: !a, %w: !w) -> (!c, tensor<?x4xf32>) {
  %c = qgemm.product wgmma %a, %w depth 64 : !a, !w -> !c
  %y = math.exp %c : !c
  %max = qgemm.block_reduce maximum %y [1, 16] : !c -> tensor<?x4xf32>
  return %y, %max : !c, tensor<?x4xf32>
}

// CHECK-LABEL: @computed_operand
// CHECK: %[[ABS:.*]] = qgemm.fusion
// CHECK-NEXT: math.absf
// CHECK: qgemm.fusion
// CHECK-NEXT: qgemm.product wgmma %[[ABS]],
func.func @computed_operand(%a: !a, %w: !w) -> !c {
  // expected-remark @+1 {{this value goes through memory to another launch, because the tensor cores read their operands from memory}}
  %abs = math.absf %a : !a
  %c = qgemm.product wgmma %abs, %w depth 64 : !a, !w -> !c
  return %c : !c
}

// CHECK-LABEL: @cheap_ops_are_repeated
// CHECK-SAME: (%[[X:.*]]: tensor<8x64xf32>)
// CHECK: qgemm.fusion
// CHECK-NEXT: math.exp %[[X]]
// CHECK: qgemm.fusion
// CHECK-NEXT: math.exp %[[X]]
func.func @cheap_ops_are_repeated(%x: tensor<8x64xf32>) -> (tensor<8x32xf32>, tensor<4x64xf32>) {
  %exp = math.exp %x : tensor<8x64xf32>
  %left = tensor.extract_slice %exp[0, 0] [8, 32] [1, 1] : tensor<8x64xf32> to tensor<8x32xf32>
  // expected-remark @+1 {{this value needs another launch, because the results have different shapes}}
  %top = tensor.extract_slice %exp[0, 0] [4, 64] [1, 1] : tensor<8x64xf32> to tensor<4x64xf32>
  return %left, %top : tensor<8x32xf32>, tensor<4x64xf32>
}

// CHECK-LABEL: @products_are_not_repeated
// CHECK: qgemm.product
// CHECK-NOT: qgemm.product
// CHECK: return
func.func @products_are_not_repeated(%w: !w) -> (tensor<64x32xf32>, tensor<4x64xf32>) {
  // expected-remark @+1 {{two launches need it, and a matmul is never repeated}}
  %c = qgemm.product wgmma %w, %w depth 64 : !w, !w -> tensor<64x64xf32>
  %left = tensor.extract_slice %c[0, 0] [64, 32] [1, 1] : tensor<64x64xf32> to tensor<64x32xf32>
  %top = tensor.extract_slice %c[0, 0] [4, 64] [1, 1] : tensor<64x64xf32> to tensor<4x64xf32>
  return %left, %top : tensor<64x32xf32>, tensor<4x64xf32>
}

// CHECK-LABEL: @two_loops_over_k
// CHECK: qgemm.fusion
// CHECK-NEXT: qgemm.product
// CHECK: qgemm.fusion
// CHECK-NEXT: qgemm.product
func.func @two_loops_over_k(%a: !a, %w: !w) -> !c {
  %c = qgemm.product wgmma %a, %w depth 64 : !a, !w -> !c
  // expected-remark @+1 {{another matmul in the launch has another K loop}}
  %d = qgemm.product wgmma %a, %w depth 32 : !a, !w -> !c
  %y = arith.addf %d, %c : !c
  return %y : !c
}

// CHECK-LABEL: @reduction_over_all_rows
// CHECK: %[[MAX:.*]] = qgemm.fusion
// CHECK-NEXT: qgemm.block_reduce
// CHECK: qgemm.fusion
// CHECK-NEXT: qgemm.block_broadcast %[[MAX]]
func.func @reduction_over_all_rows(%x: !c) -> tensor<8x64xf32> {
  // expected-remark @+1 {{its blocks do not stay inside a tile of its users}}
  %max = qgemm.block_reduce maximum %x [all, 1] : !c -> tensor<1x64xf32>
  %y = qgemm.block_broadcast %max [all, 1] : tensor<1x64xf32> -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}

// CHECK-LABEL: @reordered_matrix
// CHECK: %[[STORED:.*]] = qgemm.fusion
// CHECK-NEXT: qgemm.pack
// CHECK: qgemm.fusion
// CHECK-NEXT: math.exp %[[STORED]]
func.func @reordered_matrix(%w: !w) -> !w {
  // expected-remark @+1 {{a matrix is reordered on its way to memory}}
  %t = qgemm.pack %w order(#qgemm.order<transposed>) : !w -> !w
  %y = math.exp %t : !w
  return %y : !w
}

// CHECK-LABEL: @each_result_is_stored
// CHECK: %[[R:.*]]:2 = qgemm.fusion
// CHECK: return %[[R]]#0, %[[R]]#1
func.func @each_result_is_stored(%x: !c) -> (!c, !c) {
  return %x, %x : !c, !c
}

// CHECK-LABEL: @residuals_join_their_products
// CHECK: %[[FIRST:.*]] = qgemm.fusion
// CHECK-NEXT: qgemm.product
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: qgemm.yield
// CHECK: %[[SECOND:.*]] = qgemm.fusion
// CHECK-NEXT: qgemm.product wgmma %[[FIRST]],
// CHECK-NEXT: %[[SUMS:.*]] = arith.truncf
// CHECK-NEXT: arith.addf %[[SUMS]], %[[FIRST]]
// CHECK-NEXT: qgemm.yield
// CHECK-NEXT: }
// CHECK-NEXT: return %[[SECOND]]
func.func @residuals_join_their_products(%x: !w, %w: !w) -> !w {
  %c = qgemm.product wgmma %x, %w depth 64 : !w, !w -> tensor<64x64xf32>
  %h = arith.truncf %c : tensor<64x64xf32> to !w
  // expected-remark @+1 {{the tensor cores read their operands from memory}}
  %r = arith.addf %h, %x : !w
  %d = qgemm.product wgmma %r, %w depth 64 : !w, !w -> tensor<64x64xf32>
  %g = arith.truncf %d : tensor<64x64xf32> to !w
  %y = arith.addf %g, %r : !w
  return %y : !w
}

// CHECK-LABEL: @only_the_shape_of_a_product
// CHECK: qgemm.fusion
// CHECK-NOT: math.absf
// CHECK: linalg.generic
// CHECK-NOT: qgemm.fusion
// CHECK: return
func.func @only_the_shape_of_a_product(%a: !a, %w: !w) -> !c {
  %one = arith.constant 1.0 : f32
  %abs = math.absf %a : !a
  %c = qgemm.product wgmma %abs, %w depth 64 : !a, !w -> !c
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} outs(%c : !c) {
  ^bb0(%unused: f32):
    linalg.yield %one : f32
  } -> !c
  return %y : !c
}

// -----

// What the compiler adds for a matmul has its location, and gets one remark.
// CHECK-LABEL: @copied_operands
// CHECK-COUNT-3: qgemm.fusion
func.func @copied_operands(%a: tensor<?x64xi8>, %w: tensor<32x64xi8>) -> tensor<?x32xf32> {
  %x = arith.sitofp %a : tensor<?x64xi8> to tensor<?x64xf16> loc("matmul")
  %y = arith.sitofp %w : tensor<32x64xi8> to tensor<32x64xf16> loc("matmul")
  %c = qgemm.product wgmma %x, %y depth 64 : tensor<?x64xf16>, tensor<32x64xf16> -> tensor<?x32xf32> loc("matmul")
  return %c : tensor<?x32xf32>
}
// expected-remark @unknown {{an operand of this matmul is copied in another launch}}
