// Blocks sort the picks where a bound on them is known, and read each row where it lies.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm --mlir-print-ir-before=qgemm-narrow-mmas --mlir-print-local-scope \
// RUN:   -o %t 2>&1 | FileCheck %s
// RUN: qgemm-translate --emit-ptx %t | FileCheck %s --check-prefix=PTX

#fp4 = #qgemm.format<f4E2M1FN, block = [1, 1, 32], scale = f8E8M0FNU>
#picks = #qgemm.grouping<indices>
!x = tensor<32x160xbf16>
!w = tensor<4x64x160xbf16>
!y = tensor<32x2x64xf32>

// One launch, whose blocks stay.
// CHECK-LABEL: qgemm.plan @bounded
// CHECK: qgemm.plan.launch {{.*}} persistent
// CHECK-NOT: qgemm.plan.launch
// CHECK-LABEL: qgemm.plan @one_token
// CHECK-LABEL: qgemm.plan @two_products
// CHECK-LABEL: qgemm.plan @taken

// CHECK-LABEL: gpu.func @qgemm_bounded(
// CHECK: qgemm.for_tiles{{.*}} by #qgemm.sorted<inner = #qgemm.persistent<{{.*}}>, groups = 4, capacity = 64>
// Codes past K are staged as zeros, so their values need no mask.
// CHECK: qgemm.ring.wait
// CHECK-NOT: arith.select {{.*}}bf16>
// CHECK: qgemm.mma.start
// CHECK: qgemm.sorted_row
// PTX-LABEL: .entry qgemm_bounded(
// PTX-DAG: vote.sync.ballot
// PTX-DAG: cp.async.cg.shared.global
// The copying warp fetches the scales, whose rows are too short to be staged.
// PTX-DAG: prefetch.global.L2
func.func @bounded(%x: !x, %codes: tensor<4x64x80xi8>, %scales: tensor<4x64x5xf8E8M0FNU>, %picks: tensor<32x2xi32>) -> !y
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma_swapped, rows = 16, columns = 64, depth = 64, warps = 4, split = 1>} {
  %fp4 = qgemm.unpack %codes : tensor<4x64x80xi8> -> tensor<4x64x160xf4E2M1FN>
  %w = qgemm.dequantize %fp4, %scales format(#fp4) : tensor<4x64x160xf4E2M1FN>, tensor<4x64x5xf8E8M0FNU> -> !w
  %y = qgemm.matmul %x, %w groups(%picks : tensor<32x2xi32>, #picks) : !x, !w -> !y
  return %y : !y
}

// One token's picks differ, so there is nothing to sort.
// CHECK-LABEL: gpu.func @qgemm_one_token(
// CHECK-NOT: #qgemm.sorted
// PTX-LABEL: .entry qgemm_one_token(
// PTX-NOT: vote.sync.ballot
func.func @one_token(%x: tensor<1x160xbf16>, %w: !w, %picks: tensor<1x2xi32>) -> tensor<1x2x64xf32> {
  %y = qgemm.matmul %x, %w groups(%picks : tensor<1x2xi32>, #picks) : tensor<1x160xbf16>, !w -> tensor<1x2x64xf32>
  return %y : tensor<1x2x64xf32>
}

// The first launch has waited for whatever wrote the arguments, so the second one fills its ring with them early.
// CHECK-LABEL: gpu.func @qgemm_two_products(
// CHECK-NOT: qgemm.ahead
// CHECK-LABEL: gpu.func @qgemm_two_products_{{.*}}(
// CHECK: qgemm.copy_box {{.*}} {qgemm.ahead}
// CHECK: qgemm.await_predecessor
// PTX-LABEL: .entry qgemm_two_products(
func.func @two_products(%x: tensor<2x256xbf16>, %w: tensor<4x256x256xbf16>, %picks: tensor<2x2xi32>) -> tensor<2x2x256xf32> {
  %h = qgemm.matmul %x, %w groups(%picks : tensor<2x2xi32>, #picks)
      : tensor<2x256xbf16>, tensor<4x256x256xbf16> -> tensor<2x2x256xbf16>
  %y = qgemm.matmul %h, %w groups(%picks : tensor<2x2xi32>, #picks)
      : tensor<2x2x256xbf16>, tensor<4x256x256xbf16> -> tensor<2x2x256xf32>
  return %y : tensor<2x2x256xf32>
}

// The copies follow a take of rows, and three more warps make them for a tall tile.
// CHECK-LABEL: gpu.func @qgemm_taken(
// CHECK: qgemm.roles warps [8, 1, 3]
// CHECK: qgemm.copy_box
// CHECK: qgemm.ring.commit
// CHECK: }, {
// CHECK: nvvm.cp.async
// CHECK: qgemm.ring.commit
// PTX-LABEL: .entry qgemm_taken(
// A slot is full with the boxes and 96 lanes.
// PTX: mov.b32 [[WRITERS:%r[0-9]+]], 97;
// PTX: mbarrier.init{{.*}}, [[WRITERS]];
// PTX-NOT: .entry
func.func @taken(%x: tensor<9x256xbf16>, %owners: tensor<512xi32>, %w: tensor<4x256x256xbf16>, %counts: tensor<4xi32>) -> tensor<512x256xf32>
    attributes {qgemm.skip_unused_rows, qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 128, columns = 128, warps = 8, cluster = 1>} {
  %rows = qgemm.take %x[%owners] : tensor<9x256xbf16>, tensor<512xi32> -> tensor<512x256xbf16>
  %y = qgemm.matmul %rows, %w groups(%counts : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<512x256xbf16>, tensor<4x256x256xbf16> -> tensor<512x256xf32>
  return %y : tensor<512x256xf32>
}
