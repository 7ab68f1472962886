// RUN: qgemm-opt %s --qgemm-fuse | FileCheck %s --check-prefix=FUSED
// RUN: qgemm-opt %s --qgemm-fuse --qgemm-select-schedule=chip=sm_90a --qgemm-tile \
// RUN:   --qgemm-assign-layouts --qgemm-pipeline=chip=sm_90a --qgemm-specialize-warps \
// RUN:   --qgemm-plan-launch=chip=sm_90a --mlir-print-local-scope -o %t
// RUN: FileCheck %s < %t
// RUN: qgemm-opt %t --qgemm-distribute=chip=sm_90a | FileCheck %s --check-prefix=THREADS

#picks = #qgemm.grouping<indices>
!picks = tensor<1x2xi32>
!x = tensor<1x256xbf16>
!w = tensor<4x96x256xbf16>
!terms = tensor<2x96xf32>
!y = tensor<1x96xf32>

// FUSED-LABEL: @sum_of_picks
// FUSED: qgemm.fusion -> tensor<1x2xi32> attributes {qgemm.prologue}
// FUSED: qgemm.product
// FUSED: qgemm.fusion -> tensor<1x96xf32> attributes {qgemm.closing}

// Three columns of tiles have a cluster each.
// CHECK-LABEL: qgemm.plan @sum_of_picks
// CHECK-NOT: workspace
// CHECK: qgemm.plan.launch {{.*}} cluster = 2 {{.*}} tiles = affine_map<() -> (6, 12)>
// CHECK-NOT: qgemm.plan.launch
// CHECK-LABEL: qgemm.plan @many_picks

// The copying warp needs the picks too, so they come before the roles.
// CHECK-LABEL: gpu.func @qgemm_sum_of_picks
// CHECK: %[[PICKS:.*]] = qgemm.local_buffer rows 1 length 2
// CHECK: qgemm.await_predecessor
// CHECK: qgemm.prologue
// CHECK: qgemm.store %{{.*}}, %[[PICKS]]
// CHECK: qgemm.barrier
// CHECK: qgemm.roles
// CHECK: %[[TERMS:.*]] = qgemm.local_buffer rows 2 length 32 pitch 32 {qgemm.first_block}
// CHECK: qgemm.for_tiles{{.*}} #qgemm.columns<blocks = 2, cluster = true>{{.*}} groups(%[[PICKS]] :
// CHECK: qgemm.store %{{.*}}, %[[TERMS]]
// CHECK: qgemm.prologue shape [1, 32] run 1 attributes {qgemm.first_block}
// CHECK-COUNT-2: qgemm.load %[[TERMS]]
// CHECK: qgemm.store %{{.*}}, %arg

// THREADS-LABEL: gpu.func @qgemm_sum_of_picks
// THREADS: nvvm.cluster.wait
// THREADS: nvvm.mapa
// THREADS: nvvm.barrier0
// THREADS: llvm.store {{.*}} !llvm.ptr<7>
// THREADS: nvvm.cluster.arrive
// THREADS: scf.if
// THREADS-NEXT: nvvm.cluster.wait
// THREADS: llvm.load {{.*}} !llvm.ptr<7>
func.func @sum_of_picks(%x: !x, %w: !w, %given: !picks) -> !y attributes {qgemm.closing_rows = 1} {
  %picks = arith.muli %given, %given : !picks
  %terms = qgemm.product mma_sync %x, %w depth 16 groups(%picks : !picks, #picks)
      {repeat = 2, qgemm.schedule = #qgemm.schedule<columns = 32, warps = 2, teams = 1>}
      : !x, !w -> !terms
  %first = tensor.extract_slice %terms[0, 0] [1, 96] [1, 1] : !terms to !y
  %second = tensor.extract_slice %terms[1, 0] [1, 96] [1, 1] : !terms to !y
  %y = arith.addf %first, %second : !y
  return %y : !y
}

// More picks than a cluster has blocks go through workspace.
// CHECK-LABEL: gpu.func @qgemm_many_picks
// CHECK: qgemm.for_tiles{{.*}} #qgemm.columns<blocks = 12>
// CHECK: qgemm.store %{{[^,]*}}, %[[TERMS:arg[0-9]*]]
// CHECK: %[[LAST:.*]] = qgemm.arrive %{{.*}} of 12
// CHECK: scf.if %[[LAST]]
// CHECK: qgemm.prologue shape [8, 32] run 4 {
// CHECK-COUNT-2: qgemm.load %[[TERMS]]

// A word that the maximum could not tag is counted by a loop.
// THREADS-LABEL: gpu.func @qgemm_many_picks
// THREADS: red.relaxed.gpu.global.max.s64 {{.*}} atom.acq_rel.gpu.global.add.u64
// THREADS: } else {
// THREADS: llvm.cmpxchg
// THREADS: nvvm.barrier
// THREADS: llvm.store %c0_i64
func.func @many_picks(%x: tensor<6x256xbf16>, %w: !w, %picks: tensor<6x2xi32>) -> tensor<6x96xf32>
    attributes {qgemm.closing_rows = 6} {
  %terms = qgemm.product mma_sync %x, %w depth 16 groups(%picks : tensor<6x2xi32>, #picks)
      {repeat = 2, qgemm.schedule = #qgemm.schedule<columns = 32, warps = 2, teams = 1>}
      : tensor<6x256xbf16>, !w -> tensor<12x96xf32>
  %first = tensor.extract_slice %terms[0, 0] [6, 96] [2, 1] : tensor<12x96xf32> to tensor<6x96xf32>
  %second = tensor.extract_slice %terms[1, 0] [6, 96] [2, 1] : tensor<12x96xf32> to tensor<6x96xf32>
  %y = arith.addf %first, %second : tensor<6x96xf32>
  return %y : tensor<6x96xf32>
}
