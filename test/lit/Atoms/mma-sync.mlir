// The instruction's shape and the way to shared memory depend on the chip.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_75 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SM75,NO-FP8 --implicit-check-not=cp.async
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FROM80,ASYNC,NO-FP8 --implicit-check-not=cp.async.bulk
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_89 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FROM80,ASYNC,FP8 --implicit-check-not=cp.async.bulk
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FROM80,TMA,NO-FP8 --implicit-check-not=wgmma

// CHECK-LABEL: .entry qgemm_halves(
// SM75-DAG: st.shared
// SM75-DAG: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
// ASYNC-DAG: cp.async.cg.shared.global
// ASYNC-DAG: cp.async.wait_group
// TMA-DAG: cp.async.bulk.tensor
// TMA-DAG: mbarrier.try_wait
// FROM80-DAG: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
func.func @halves(%x: tensor<16x512xf16>, %w: tensor<64x512xf16>) -> tensor<16x64xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, stages = 2, teams = 1, split = 1>}
      : tensor<16x512xf16>, tensor<64x512xf16> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// CHECK-LABEL: .entry qgemm_bytes(
// SM75: mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32
// FROM80: mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32
func.func @bytes(%x: tensor<16x512xi8>, %w: tensor<64x512xi8>) -> tensor<16x64xi32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, stages = 2, teams = 1, split = 1>}
      : tensor<16x512xi8>, tensor<64x512xi8> -> tensor<16x64xi32>
  return %y : tensor<16x64xi32>
}

// Where the instruction has no FP8 of its own, the codes are widened to f16.
// CHECK-LABEL: .entry qgemm_fp8(
// FP8: mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32
// NO-FP8: mma.sync.aligned.m16n8k{{8|16}}.row.col.f32.f16.f16.f32
func.func @fp8(%x: tensor<16x512xf8E4M3FN>, %w: tensor<64x512xf8E4M3FN>) -> tensor<16x64xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, stages = 2, teams = 1, split = 1>}
      : tensor<16x512xf8E4M3FN>, tensor<64x512xf8E4M3FN> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// Codes become floats by bit operations and one subtraction, with no conversion instruction.
// CHECK-LABEL: .entry qgemm_int4_weights(
// CHECK-NOT: cvt.rn.f16
// CHECK: {{(sub|add|fma)}}.rn.f16x2
// CHECK-NOT: cvt.rn.f16
// CHECK: mma.sync.aligned.m16n8k{{8|16}}.row.col.f32.f16.f16.f32
func.func @int4_weights(%x: tensor<16x512xf16>, %wq: tensor<64x256xi8>, %ws: tensor<64x4xf32>)
    -> tensor<16x64xf32> {
  %wc = qgemm.unpack %wq : tensor<64x256xi8> -> tensor<64x512xi4>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<i4, block = [1, 128], scale = f32>)
      : tensor<64x512xi4>, tensor<64x4xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, stages = 2, teams = 1, split = 1>}
      : tensor<16x512xf16>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}

// Beside INT8 activations, they become bytes.
// CHECK-LABEL: .entry qgemm_int4_weights_int8_activations(
// CHECK: mma.sync.aligned.{{m8n8k16|m16n8k32}}.row.col.s32.s8.s8.s32
func.func @int4_weights_int8_activations(%xq: tensor<16x512xi8>, %xs: tensor<16x4xf32>,
    %wq: tensor<64x256xi8>, %ws: tensor<64x4xf32>) -> tensor<16x64xf32> {
  %x = qgemm.dequantize %xq, %xs format(#qgemm.format<i8, block = [1, 128], scale = f32>)
      : tensor<16x512xi8>, tensor<16x4xf32> -> tensor<16x512xf32>
  %wc = qgemm.unpack %wq : tensor<64x256xi8> -> tensor<64x512xi4>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<i4, block = [1, 128], scale = f32>)
      : tensor<64x512xi4>, tensor<64x4xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 64, stages = 2, teams = 1, split = 1>}
      : tensor<16x512xf32>, tensor<64x512xf32> -> tensor<16x64xf32>
  return %y : tensor<16x64xf32>
}
