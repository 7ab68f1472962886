// RUN: qgemm-opt %s --qgemm-expand-quant-casts --mlir-print-local-scope | FileCheck %s --implicit-check-not=quant.

!codes = !quant.uniform<u8:f32, 0.5:3>

// CHECK-LABEL: @decode(
// CHECK-SAME: tensor<4xi8>) -> tensor<4xf32>
// CHECK: %[[CODE:.*]] = arith.uitofp
// CHECK: %[[CENTRED:.*]] = arith.subf %[[CODE]],
// CHECK: %[[VALUE:.*]] = arith.mulf %[[CENTRED]],
// CHECK: linalg.yield %[[VALUE]]
func.func @decode(%q: tensor<4x!codes>) -> tensor<4xf32> {
  %x = quant.dcast %q : tensor<4x!codes> to tensor<4xf32>
  return %x : tensor<4xf32>
}

// The zero point is added before the rounding, and the result saturates.
// CHECK-LABEL: @encode(
// CHECK-SAME: -> tensor<4xi8>
// CHECK: %[[SCALED:.*]] = arith.divf
// CHECK: %[[SHIFTED:.*]] = arith.addf %[[SCALED]],
// CHECK: %[[WHOLE:.*]] = math.roundeven %[[SHIFTED]]
// CHECK: %[[ABOVE:.*]] = arith.max{{.*}} %[[WHOLE]],
// CHECK: %[[CLAMPED:.*]] = arith.min{{.*}} %[[ABOVE]],
// CHECK: arith.fptoui %[[CLAMPED]]
func.func @encode(%x: tensor<4xf32>) -> tensor<4x!codes> {
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!codes>
  return %q : tensor<4x!codes>
}

!rows = !quant.uniform<i8:f32:0, {0.5, 2.0}>

// CHECK-LABEL: @per_axis(
// CHECK: %[[SCALES:.*]] = arith.constant dense<{{\[+}}5.000000e-01{{.*}}2.000000e+00{{\]+}}>
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[SCALES]] :
// CHECK: arith.sitofp
func.func @per_axis(%q: tensor<2x4x!rows>) -> tensor<2x4xf32> {
  %x = quant.dcast %q : tensor<2x4x!rows> to tensor<2x4xf32>
  return %x : tensor<2x4xf32>
}
