// RUN: qgemm-opt %s --qgemm-factor-zero-points | FileCheck %s

#row = #qgemm.format<i8, unsigned, block = [1, all], scale = f32, zero = i8>
#plain = #qgemm.format<i8, block = [1, all], scale = f32>
#groups = #qgemm.format<i8, block = [1, 2048], scale = f32>

// Only the weights' rows are summed, because only lhs has zero points.
// CHECK-LABEL: @dequantized
// CHECK-SAME: %[[A:[^:]*]]: tensor<4096x4096xi8>, {{.*}} %[[W:[^:]*]]: tensor<2048x4096xi8>
// CHECK: %[[SIGNED:.*]] = linalg.generic {{.*}} ins(%[[A]] :
// CHECK: arith.xori
// CHECK: qgemm.matmul %[[SIGNED]], %[[W]] : {{.*}} -> tensor<4096x2048xi32>
// CHECK: qgemm.block_reduce add {{.*}} -> tensor<2048x1xf32>
// CHECK-NOT: block_reduce
// CHECK: arith.muli
// CHECK: arith.subi
// CHECK: arith.sitofp
// CHECK-COUNT-2: arith.mulf
func.func @dequantized(%a: tensor<4096x4096xi8>, %s: tensor<4096x1xf32>, %z: tensor<4096x1xi8>,
                       %w: tensor<2048x4096xi8>, %t: tensor<2048x1xf32>) -> tensor<4096x2048xf32> {
  %x = qgemm.dequantize %a, %s zero(%z : tensor<4096x1xi8>) format(#row)
      : tensor<4096x4096xi8>, tensor<4096x1xf32> -> tensor<4096x4096xf32>
  %y = qgemm.dequantize %w, %t format(#plain)
      : tensor<2048x4096xi8>, tensor<2048x1xf32> -> tensor<2048x4096xf32>
  %c = qgemm.matmul %x, %y : tensor<4096x4096xf32>, tensor<2048x4096xf32> -> tensor<4096x2048xf32>
  return %c : tensor<4096x2048xf32>
}

// A zero point of 128 is what flipping the top bit subtracts.
// CHECK-LABEL: @tensor_ops
// CHECK: arith.xori
// CHECK: qgemm.matmul {{.*}} : tensor<4x64xi8>, tensor<8x64xi8>
// CHECK-NOT: arith.subi
// CHECK: return
func.func @tensor_ops(%a: tensor<4x64xi8>, %w: tensor<8x64xi8>) -> tensor<4x8xi32> {
  %wide = arith.extui %a : tensor<4x64xi8> to tensor<4x64xi16>
  %zero = arith.constant dense<128> : tensor<4x64xi16>
  %x = arith.subi %wide, %zero : tensor<4x64xi16>
  %c = qgemm.matmul %x, %w : tensor<4x64xi16>, tensor<8x64xi8> -> tensor<4x8xi32>
  return %c : tensor<4x8xi32>
}

// CHECK-LABEL: @zero_points_along_k
// CHECK: qgemm.matmul {{.*}} : tensor<4x64xi16>
func.func @zero_points_along_k(%a: tensor<4x64xi8>, %z: tensor<64xi16>, %w: tensor<8x64xi8>)
    -> tensor<4x8xi32> {
  %wide = arith.extui %a : tensor<4x64xi8> to tensor<4x64xi16>
  %zero = linalg.broadcast ins(%z : tensor<64xi16>) outs(%wide : tensor<4x64xi16>) dimensions = [0]
  %x = arith.subi %wide, %zero : tensor<4x64xi16>
  %c = qgemm.matmul %x, %w : tensor<4x64xi16>, tensor<8x64xi8> -> tensor<4x8xi32>
  return %c : tensor<4x8xi32>
}

// CHECK-LABEL: @difference_that_may_wrap
// CHECK: qgemm.matmul {{.*}} : tensor<4x64xi16>
func.func @difference_that_may_wrap(%a: tensor<4x64xi8>, %z: i16, %w: tensor<8x64xi8>)
    -> tensor<4x8xi32> {
  %wide = arith.extui %a : tensor<4x64xi8> to tensor<4x64xi16>
  %zero = tensor.splat %z : tensor<4x64xi16>
  %x = arith.subi %wide, %zero : tensor<4x64xi16>
  %c = qgemm.matmul %x, %w : tensor<4x64xi16>, tensor<8x64xi8> -> tensor<4x8xi32>
  return %c : tensor<4x8xi32>
}

// CHECK-LABEL: @sum_that_may_wrap
// CHECK: qgemm.matmul {{.*}} : tensor<4096x33026xf32>
func.func @sum_that_may_wrap(%a: tensor<4096x33026xi8>, %s: tensor<4096x1xf32>, %z: tensor<4096x1xi8>)
    -> tensor<4096x4096xf32> {
  %x = qgemm.dequantize %a, %s zero(%z : tensor<4096x1xi8>) format(#row)
      : tensor<4096x33026xi8>, tensor<4096x1xf32> -> tensor<4096x33026xf32>
  %c = qgemm.matmul %x, %x : tensor<4096x33026xf32>, tensor<4096x33026xf32> -> tensor<4096x4096xf32>
  return %c : tensor<4096x4096xf32>
}

// Scales along K, an operand of floats, no zero points, and `strict`.
// CHECK-LABEL: @left_alone
// CHECK-COUNT-4: qgemm.matmul {{.*}} : tensor<4096x4096xf32>
func.func @left_alone(%a: tensor<4096x4096xi8>, %s: tensor<4096x1xf32>, %z: tensor<4096x1xi8>,
                      %t: tensor<4096x2xf32>, %f: tensor<4096x4096xf32>)
    -> (tensor<4096x4096xf32>, tensor<4096x4096xf32>, tensor<4096x4096xf32>, tensor<4096x4096xf32>) {
  %x = qgemm.dequantize %a, %s zero(%z : tensor<4096x1xi8>) format(#row)
      : tensor<4096x4096xi8>, tensor<4096x1xf32> -> tensor<4096x4096xf32>
  %g = qgemm.dequantize %a, %t format(#groups)
      : tensor<4096x4096xi8>, tensor<4096x2xf32> -> tensor<4096x4096xf32>
  %p = qgemm.dequantize %a, %s format(#plain)
      : tensor<4096x4096xi8>, tensor<4096x1xf32> -> tensor<4096x4096xf32>
  %0 = qgemm.matmul %x, %g : tensor<4096x4096xf32>, tensor<4096x4096xf32> -> tensor<4096x4096xf32>
  %1 = qgemm.matmul %f, %x : tensor<4096x4096xf32>, tensor<4096x4096xf32> -> tensor<4096x4096xf32>
  %2 = qgemm.matmul %p, %p : tensor<4096x4096xf32>, tensor<4096x4096xf32> -> tensor<4096x4096xf32>
  %3 = qgemm.matmul %x, %x strict : tensor<4096x4096xf32>, tensor<4096x4096xf32> -> tensor<4096x4096xf32>
  return %0, %1, %2, %3
      : tensor<4096x4096xf32>, tensor<4096x4096xf32>, tensor<4096x4096xf32>, tensor<4096x4096xf32>
}
