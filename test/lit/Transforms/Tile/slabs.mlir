// RUN: qgemm-opt %s --qgemm-fuse --qgemm-select-schedule=chip=sm_90a --split-input-file --verify-diagnostics \
// RUN:   --qgemm-tile --mlir-print-local-scope | FileCheck %s

!picks = tensor<32xi32>
!z = tensor<64x1024xf32>
!y = tensor<32x1024xf32>

// CHECK-LABEL: qgemm.plan @takes_rows
// CHECK: qgemm.plan.launch {{.*}} %c0_i32, %c1024_i32) {{.*}} qgemm.slab_tile = 64 : i64, qgemm.slabs = [array<i64: 256>]
// CHECK: qgemm.plan.launch {{.*}} %c0_i32{{.*}}, %c1024_i32{{.*}}) {{.*}} qgemm.slab_tile

// Only the buffer between the two counts its columns from the slab's first.
// CHECK-LABEL: gpu.func @qgemm_takes_rows(
// CHECK-SAME: %[[FIRST:[a-z0-9]*]]: i32, %[[COUNT:[a-z0-9]*]]: i32)
// CHECK: qgemm.for_tiles(%[[FIRST]], %[[COUNT]]) {{.*}} attributes {qgemm.slab}
// CHECK-NEXT: ^bb0(%{{[a-z0-9]*}}: i32, %[[COLUMN:[a-z0-9]*]]: i32
// CHECK: %[[OWN:.*]] = arith.subi %[[COLUMN]], %[[FIRST]]
// CHECK: qgemm.store %{{.*}}, %[[OWN]]]

// CHECK-LABEL: gpu.func @qgemm_takes_rows_0(
// CHECK: ^bb0(%{{[a-z0-9]*}}: i32, %[[COLUMN:[a-z0-9]*]]: i32
// CHECK: %[[OWN:.*]] = arith.subi %[[COLUMN]]
// CHECK: qgemm.load %{{.*}}, %[[OWN]]]
// CHECK: qgemm.store %{{.*}}, %[[COLUMN]]]
func.func @takes_rows(%x: tensor<64x256xbf16>, %w: tensor<4x1024x256xbf16>, %n: tensor<4xi32>, %picks: !picks) -> !y
    attributes {qgemm.slab_bytes = 65536} {
  // expected-remark @+1 {{this value goes through memory}}
  %z = qgemm.product mma_sync %x, %w depth 16 groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      {qgemm.schedule = #qgemm.schedule<columns = 64>} : tensor<64x256xbf16>, tensor<4x1024x256xbf16> -> !z
  %y = qgemm.take %z[%picks] : !z, !picks -> !y
  return %y : !y
}

// -----

!all = tensor<2048x1024xf32>
!half = tensor<1024x1024xf32>

// CHECK-LABEL: gpu.func @qgemm_reads_rows_once_0(
// CHECK-SAME: %[[TERMS:[a-z0-9]*]]: !qgemm.buffer
// CHECK-COUNT-2: qgemm.load %[[TERMS]]
// CHECK: qgemm.barrier
// CHECK-COUNT-2: qgemm.store %{{.*}}, %[[TERMS]]{{.*}} step [1, 32] {qgemm.discards}
func.func @reads_rows_once(%x: tensor<1024x256xbf16>, %w: tensor<4x1024x256xbf16>, %picks: tensor<1024x2xi32>) -> !half
    attributes {qgemm.slab_bytes = 0} {
  // expected-remark @+1 {{this value goes through memory}}
  %z = qgemm.product mma_sync %x, %w depth 16 groups(%picks : tensor<1024x2xi32>, #qgemm.grouping<indices>)
      {repeat = 2} : tensor<1024x256xbf16>, tensor<4x1024x256xbf16> -> !all
  %first = tensor.extract_slice %z[0, 0] [1024, 1024] [2, 1] : !all to !half
  %second = tensor.extract_slice %z[1, 0] [1024, 1024] [2, 1] : !all to !half
  %y = arith.addf %first, %second : !half
  return %y : !half
}

// -----

// expected-error @+1 {{expected 'qgemm.slab_bytes' to be a number of bytes, but got -1}}
func.func @no_bytes(%x: tensor<4xf32>) -> tensor<4xf32> attributes {qgemm.slab_bytes = -1} {
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
