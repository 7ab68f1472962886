// What the fields of a schedule become in the kernel. No sum needs atomics.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --implicit-check-not=atom. --implicit-check-not=red.global

// The blocks of a cluster add their sums through each other's shared memory.
// CHECK-LABEL: .entry qgemm_split(
// CHECK: mma.sync
// CHECK: mapa
// CHECK: add.rn.f32
// CHECK: st.global
func.func @split(%x: tensor<16x1024xf16>, %w: tensor<128x1024xf16>) -> tensor<16x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 32, teams = 1, split = 2>} {
  %y = qgemm.matmul %x, %w : tensor<16x1024xf16>, tensor<128x1024xf16> -> tensor<16x128xf32>
  return %y : tensor<16x128xf32>
}

// The warps of one block add theirs through its own.
// CHECK-LABEL: .entry qgemm_teams(
// CHECK-NOT: mapa
// CHECK: mma.sync
// CHECK: st.shared
// CHECK: bar.sync
// CHECK: ld.shared
// CHECK: add.rn.f32
// CHECK-NOT: mapa
func.func @teams(%x: tensor<16x1024xf16>, %w: tensor<128x1024xf16>) -> tensor<16x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 32, teams = 2, split = 1>} {
  %y = qgemm.matmul %x, %w : tensor<16x1024xf16>, tensor<128x1024xf16> -> tensor<16x128xf32>
  return %y : tensor<16x128xf32>
}

// Operands go from global memory straight into registers.
// CHECK-LABEL: .entry qgemm_one_stage(
// CHECK-NOT: {{cp.async|mbarrier}}
// CHECK: ld.global
// CHECK: mma.sync
func.func @one_stage(%x: tensor<16x1024xf16>, %w: tensor<128x1024xf16>) -> tensor<16x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 16, columns = 32, teams = 1, stages = 1>} {
  %y = qgemm.matmul %x, %w : tensor<16x1024xf16>, tensor<128x1024xf16> -> tensor<16x128xf32>
  return %y : tensor<16x128xf32>
}

// Each part has an accumulator, and so an instruction, of its own width.
// CHECK-LABEL: .entry qgemm_parts(
// CHECK: wgmma.mma_async.sync.aligned.m64n64k16
func.func @parts(%x: tensor<128x1024xf16>, %w: tensor<128x1024xf16>) -> tensor<128x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128, parts = 2>} {
  %y = qgemm.matmul %x, %w : tensor<128x1024xf16>, tensor<128x1024xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// The warpgroups hand the epilogue to each other through named barriers.
// CHECK-LABEL: .entry qgemm_turns(
// CHECK-DAG: bar.arrive
// CHECK-DAG: bar.sync {{.*}}, 256;
func.func @turns(%x: tensor<128x1024xf16>, %w: tensor<128x1024xf16>) -> tensor<128x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128, turns = 2>} {
  %y = qgemm.matmul %x, %w : tensor<128x1024xf16>, tensor<128x1024xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// The wait for the next step's copies lies behind a running MMA.
// CHECK-LABEL: .entry qgemm_horizon(
// CHECK: wgmma.commit_group
// CHECK-NOT: wgmma.wait_group
// CHECK: mbarrier.{{try|test}}_wait
// CHECK: wgmma.wait_group
func.func @horizon(%x: tensor<128x1024xf8E4M3FN>, %w: tensor<128x1024xf8E4M3FN>) -> tensor<128x128xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128, parts = 1, horizon = 2>} {
  %y = qgemm.matmul %x, %w : tensor<128x1024xf8E4M3FN>, tensor<128x1024xf8E4M3FN> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}
