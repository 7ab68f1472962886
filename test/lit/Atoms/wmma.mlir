// Volta's fragments are opaque, so operands and sums pass through shared memory.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_70 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --implicit-check-not=cp.async

// CHECK-LABEL: .entry qgemm_halves(
// CHECK: st.shared
// CHECK: bar.sync
// CHECK-DAG: wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 [[A:{[^}]*}]]
// CHECK-DAG: wmma.load.b.sync.aligned.col.m16n16k16.shared.f16 [[B:{[^}]*}]]
// CHECK: wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32
// CHECK-NEXT: {{[{].*[}]}},
// CHECK-NEXT: [[A]],
// CHECK-NEXT: [[B]],
// CHECK: wmma.store.d.sync.aligned.row.m16n16k16.shared.f32
// CHECK: ld.shared
// CHECK: st.global
func.func @halves(%x: tensor<16x256xf16>, %w: tensor<16x256xf16>) -> tensor<16x16xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<rows = 16, columns = 16, warps = 1>}
      : tensor<16x256xf16>, tensor<16x256xf16> -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}

// The codes become f16 before they go to shared memory.
// CHECK-LABEL: .entry qgemm_int4_weights(
// CHECK: {{(sub|add|fma)}}.rn.f16x2
// CHECK: st.shared
// CHECK: wmma.load.b
// CHECK: wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32
func.func @int4_weights(%x: tensor<16x256xf16>, %wq: tensor<32x128xi8>, %ws: tensor<32x2xf32>)
    -> tensor<16x32xf32> {
  %wc = qgemm.unpack %wq : tensor<32x128xi8> -> tensor<32x256xi4>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<i4, block = [1, 128], scale = f32>)
      : tensor<32x256xi4>, tensor<32x2xf32> -> tensor<32x256xf32>
  %y = qgemm.matmul %x, %w : tensor<16x256xf16>, tensor<32x256xf32> -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}
