// Both operands come from shared memory, or the weights are decoded in registers.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --implicit-check-not=mma.sync

// One MMA stays in flight from step to step. The copying warps give their registers away.
// CHECK-LABEL: .entry qgemm_halves(
// CHECK-DAG: setmaxnreg.dec
// CHECK-DAG: setmaxnreg.inc
// CHECK-DAG: cp.async.bulk.tensor
// CHECK-DAG: wgmma.fence
// CHECK-DAG: wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {{[{][^}]*[}]}}, %rd{{[0-9]+}}, %rd{{[0-9]+}},
// CHECK-DAG: wgmma.commit_group
// CHECK-DAG: wgmma.wait_group.sync.aligned 1;
// CHECK-DAG: wgmma.wait_group.sync.aligned 0;
func.func @halves(%x: tensor<128x512xf16>, %w: tensor<128x512xf16>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128>}
      : tensor<128x512xf16>, tensor<128x512xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// CHECK-LABEL: .entry qgemm_wide_tile(
// CHECK: wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16
func.func @wide_tile(%x: tensor<128x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<128x256xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 256, parts = 1>}
      : tensor<128x512xbf16>, tensor<256x512xbf16> -> tensor<128x256xf32>
  return %y : tensor<128x256xf32>
}

// CHECK-LABEL: .entry qgemm_bytes(
// CHECK: wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8
func.func @bytes(%x: tensor<128x512xi8>, %w: tensor<128x512xi8>) -> tensor<128x128xi32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128>}
      : tensor<128x512xi8>, tensor<128x512xi8> -> tensor<128x128xi32>
  return %y : tensor<128x128xi32>
}

// FP8 sums lose bits, so they are added to a total in f32 after every 128 of K.
// CHECK-LABEL: .entry qgemm_fp8(
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e5m2
// CHECK-NOT: wgmma.mma_async
// CHECK: wgmma.wait_group.sync.aligned 0;
// CHECK: {{add|fma}}.rn.f32
func.func @fp8(%x: tensor<128x512xf8E4M3FN>, %w: tensor<128x512xf8E5M2>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128>}
      : tensor<128x512xf8E4M3FN>, tensor<128x512xf8E5M2> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// The blocks of a cluster share their copies of the weights.
// CHECK-LABEL: .entry qgemm_cluster(
// CHECK-DAG: barrier.cluster.arrive
// CHECK-DAG: cp.async.bulk.tensor{{.*}}.multicast::cluster
func.func @cluster(%x: tensor<256x512xf16>, %w: tensor<128x512xf16>) -> tensor<256x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128, cluster = 2>}
      : tensor<256x512xf16>, tensor<128x512xf16> -> tensor<256x128xf32>
  return %y : tensor<256x128xf32>
}

// The weights are the instruction's first operand, in four registers, and the rows are its N.
// CHECK-LABEL: .entry qgemm_swapped(
// CHECK: wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {{[{][^}]*[}]}}, {{[{](%r[0-9]+,? ?){4}[}]}}, %rd{{[0-9]+}},
func.func @swapped(%x: tensor<32x512xbf16>, %wq: tensor<128x256xi8>, %ws: tensor<128x4xf32>)
    -> tensor<32x128xf32> {
  %wc = qgemm.unpack %wq : tensor<128x256xi8> -> tensor<128x512xi4>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<i4, block = [1, 128], scale = f32>)
      : tensor<128x512xi4>, tensor<128x4xf32> -> tensor<128x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma_swapped, rows = 32>}
      : tensor<32x512xbf16>, tensor<128x512xf32> -> tensor<32x128xf32>
  return %y : tensor<32x128xf32>
}

// The weights' rows are interleaved, so a thread stores pairs of columns.
// CHECK-LABEL: .entry qgemm_transposed(
// CHECK: wgmma.mma_async.sync.aligned.m64n128k32.f32.e5m2.e4m3
// CHECK: st.global.v2
func.func @transposed(%x: tensor<128x512xf8E4M3FN>, %codes: tensor<128x512xf8E5M2>,
                      %scales: tensor<128x4xf32>) -> tensor<128x128xf32> {
  %w = qgemm.dequantize %codes, %scales format(#qgemm.format<f8E5M2, block = [1, 128], scale = f32>)
      : tensor<128x512xf8E5M2>, tensor<128x4xf32> -> tensor<128x512xf32>
  %wide = arith.extf %x : tensor<128x512xf8E4M3FN> to tensor<128x512xf32>
  %y = qgemm.matmul %wide, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma_transposed, columns = 128, split = 1>}
      : tensor<128x512xf32>, tensor<128x512xf32> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}
