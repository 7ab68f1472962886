// RUN: qgemm-opt %s --qgemm-normalize | FileCheck %s

!x = tensor<8x64xf16>
!pairs = tensor<32x2xf32>
!square = tensor<2x2xf32>

func.func private @pairs(%x: !x) -> !pairs {
  %c = qgemm.matmul %x, %x : !x, !x -> tensor<8x8xf32>
  %flat = tensor.collapse_shape %c [[0, 1]] : tensor<8x8xf32> into tensor<64xf32>
  %pairs = tensor.expand_shape %flat [[0, 1]] output_shape [32, 2] : tensor<64xf32> into !pairs
  return %pairs : !pairs
}

// CHECK-LABEL: @hadamard
// CHECK: qgemm.matmul
// CHECK: arith.constant dense<5.000000e-01> : tensor<2xf32>
// CHECK: arith.negf
// CHECK: arith.addf
// CHECK-NOT: qgemm.matmul
func.func @hadamard(%x: !x) -> !pairs {
  %pairs = call @pairs(%x) : (!x) -> !pairs
  %h = arith.constant dense<[[0.5, 0.5], [0.5, -0.5]]> : !square
  %y = qgemm.matmul %pairs, %h : !pairs, !square -> !pairs
  return %y : !pairs
}

// CHECK-LABEL: @any_matrix
// CHECK: qgemm.matmul
// CHECK: %[[FIRST:.*]] = math.fma
// CHECK: math.fma %{{.*}}, %{{.*}}, %[[FIRST]]
// CHECK-NOT: qgemm.matmul
func.func @any_matrix(%x: !x, %m: !square) -> !pairs {
  %pairs = call @pairs(%x) : (!x) -> !pairs
  %y = qgemm.matmul %pairs, %m : !pairs, !square -> !pairs
  return %y : !pairs
}

// CHECK-LABEL: @strict_or_alone
// CHECK-COUNT-3: qgemm.matmul
func.func @strict_or_alone(%x: !x, %other: !pairs, %m: !square) -> (!pairs, !pairs) {
  %pairs = call @pairs(%x) : (!x) -> !pairs
  %y = qgemm.matmul %pairs, %m strict : !pairs, !square -> !pairs
  %z = qgemm.matmul %other, %m : !pairs, !square -> !pairs
  return %y, %z : !pairs, !pairs
}
