// Each kind of grouping is one launch, which reports a count or an index that is out of range.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm -o %t && FileCheck %s --check-prefix=PLAN < %t
// RUN: qgemm-translate --emit-ptx %t | FileCheck %s

#tiles = #qgemm.schedule<atom = wgmma, rows = 64, columns = 64>
#warps = #qgemm.schedule<atom = mma_sync, rows = 8, columns = 64>
!x = tensor<?x128xbf16>
!w = tensor<4x64x128xbf16>
!y = tensor<?x64xf32>

// A warp sums the counts into a table in shared memory.
// PLAN-LABEL: qgemm.plan @counts
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// PLAN-NOT: qgemm.plan.launch
// CHECK-LABEL: .entry qgemm_counts(
// CHECK: shfl.sync.up
// CHECK: st.shared
// CHECK: wgmma.mma_async
func.func @counts(%x: !x, %w: !w, %n: tensor<4xi32>) -> !y attributes {qgemm.schedule = #tiles, qgemm.skip_unused_rows} {
  %y = qgemm.matmul %x, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts, align = 64>) : !x, !w -> !y
  return %y : !y
}

// A bias for each group is part of the epilogue.
// PLAN-LABEL: qgemm.plan @offsets
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// PLAN-NOT: qgemm.plan.launch
// CHECK-LABEL: .entry qgemm_offsets(
// CHECK: wgmma.mma_async
// CHECK: add.rn.f32
func.func @offsets(%x: !x, %w: !w, %o: tensor<5xi32>, %bias: tensor<4x64xf32>) -> !y
    attributes {qgemm.schedule = #tiles, qgemm.skip_unused_rows} {
  %c = qgemm.matmul %x, %w groups(%o : tensor<5xi32>, #qgemm.grouping<offsets>) : !x, !w -> !y
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !x
  %b = qgemm.per_group %bias groups(%o : tensor<5xi32>, #qgemm.grouping<offsets>) sizes(%m) : tensor<4x64xf32> -> !y
  %y = arith.addf %c, %b : !y
  return %y : !y
}

// PLAN-LABEL: qgemm.plan @masked
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// PLAN-NOT: qgemm.plan.launch
// CHECK-LABEL: .entry qgemm_masked(
// CHECK: wgmma.mma_async
func.func @masked(%x: tensor<4x?x128xbf16>, %w: !w, %n: tensor<4xi32>) -> tensor<4x?x64xf32>
    attributes {qgemm.schedule = #tiles, qgemm.skip_unused_rows} {
  %y = qgemm.matmul %x, %w groups(%n : tensor<4xi32>, #qgemm.grouping<masked>)
      : tensor<4x?x128xbf16>, !w -> tensor<4x?x64xf32>
  return %y : tensor<4x?x64xf32>
}

// Each pick names its group, so there is no table to sum.
// PLAN-LABEL: qgemm.plan @indices
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// PLAN-NOT: qgemm.plan.launch
// CHECK-LABEL: .entry qgemm_indices(
// CHECK-NOT: shfl.sync.up
// CHECK: mma.sync
func.func @indices(%x: !x, %w: !w, %picks: tensor<?x2xi32>) -> tensor<?x2x64xf32>
    attributes {qgemm.schedule = #warps} {
  %y = qgemm.matmul %x, %w groups(%picks : tensor<?x2xi32>, #qgemm.grouping<indices>) : !x, !w -> tensor<?x2x64xf32>
  return %y : tensor<?x2x64xf32>
}

// Rows that indices choose still move as vectors.
// PLAN-LABEL: qgemm.plan @take
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// PLAN-NOT: qgemm.plan.launch
// CHECK-LABEL: .entry qgemm_take(
// CHECK: ld.global{{.*}}.v{{2.b64|4.b32}}
// CHECK: st.global.v{{2.b64|4.b32}}
func.func @take(%x: !x, %rows: tensor<32xi32>) -> tensor<32x128xbf16> {
  %y = qgemm.take %x[%rows] : !x, tensor<32xi32> -> tensor<32x128xbf16>
  return %y : tensor<32x128xbf16>
}

// A scatter is the store of the launch that computes its source.
// PLAN-LABEL: qgemm.plan @scatter
// PLAN: %[[STATUS:.*]] = qgemm.plan.status
// PLAN: qgemm.plan.launch {{.*}}%[[STATUS]]
// CHECK-LABEL: .entry qgemm_scatter{{.*}}(
// CHECK: st.global.v{{2.b64|4.b32}}
func.func @scatter(%x: tensor<32x128xf32>, %rows: tensor<32xi32>) -> tensor<32x128xf32>
    attributes {qgemm.skip_unused_rows} {
  %twice = arith.addf %x, %x : tensor<32x128xf32>
  %y = qgemm.scatter %twice[%rows] : tensor<32x128xf32>, tensor<32xi32> -> tensor<32x128xf32>
  return %y : tensor<32x128xf32>
}
