// The general path: single multiply-adds, on any chip and without shared memory.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --implicit-check-not=mma --implicit-check-not=.shared
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm --verify-diagnostics -o /dev/null

// CHECK-LABEL: .entry qgemm_wide_floats(
// CHECK: fma.rn.f32
func.func @wide_floats(%x: tensor<16x?xf32>, %w: tensor<16x?xf32>) -> tensor<16x16xf32> {
  // expected-remark @below {{does not multiply f32 by f32}}
  %y = qgemm.matmul %x, %w : tensor<16x?xf32>, tensor<16x?xf32> -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}

// CHECK-LABEL: .entry qgemm_wide_integers(
// CHECK: mad.lo.s32
func.func @wide_integers(%x: tensor<16x64xi32>, %w: tensor<16x64xi32>) -> tensor<16x16xi32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = fma>}
      : tensor<16x64xi32>, tensor<16x64xi32> -> tensor<16x16xi32>
  return %y : tensor<16x16xi32>
}

// A compensated sum recovers each product's rounding error with a fused multiply-add.
// CHECK-LABEL: .entry qgemm_strict(
// CHECK: mul.rn.f32
// CHECK: fma.rn.f32
func.func @strict(%x: tensor<16x64xf32>, %w: tensor<16x64xf32>) -> tensor<16x16xf32> {
  // expected-remark @below {{cannot compensate a strict sum}}
  %y = qgemm.matmul %x, %w strict : tensor<16x64xf32>, tensor<16x64xf32> -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}
