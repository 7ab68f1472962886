// RUN: qgemm-opt %s --qgemm-tile-fusions --split-input-file --mlir-print-local-scope | FileCheck %s

// The kernel keeps the decisions of later passes, and each part has a sum of its own.
// CHECK-LABEL: gpu.func @qgemm_two_parts
// CHECK-SAME: {qgemm.decisions = {mma = {run = 2 : i64}, pipeline = {stages = 3 : i64}}, qgemm.warps = 4 : i64}
// CHECK: qgemm.for_tiles({{.*}} shape [64, 128] parts 2 by #qgemm.persistent<multicast = 2, band = 2>
// CHECK: %[[C:.*]]:2 = scf.for {{.*}} to %c8_i32 {{.*}} iter_args(%[[S0:[^ ]*]] = %{{[^ ]*}}, %[[S1:[^ ]*]] =
// CHECK: %[[A:.*]] = qgemm.stage %arg0
// CHECK: %[[W0:.*]] = qgemm.stage %arg1{{.*}} multicast : {{.*}} -> !qgemm.shared<64x64xbf16>
// CHECK: %[[N0:.*]] = qgemm.accumulate wgmma %[[A]], %[[W0]] into %[[S0]] from 0 depth 64 :
// CHECK: %[[W1:.*]] = qgemm.stage %arg1
// CHECK: %[[N1:.*]] = qgemm.accumulate wgmma %[[A]], %[[W1]] into %[[S1]] from 0 depth 64 :
// CHECK-NEXT: scf.yield %[[N0]], %[[N1]]
// CHECK: qgemm.store %[[C]]#0
// CHECK: qgemm.store %[[C]]#1
func.func @two_parts(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.decisions = {
      tile = {rows = 64, columns = 128, parts = 2, depth = 64, warps = 4},
      distribution = {work = #qgemm.persistent<multicast = 2, band = 2>},
      mma = {run = 2}, pipeline = {stages = 3}}} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

// The loop covers all of K, whoever is to share it.
// CHECK-LABEL: gpu.func @qgemm_decoded
// CHECK-SAME: attributes {qgemm.teams = 2 : i64, qgemm.warps = 8 : i64}
// CHECK: shape [8, 64] by #qgemm.grid<split = 2>
// CHECK: %[[C:.*]] = scf.for %{{.*}} = %c0_i32 to %c4_i32 step %c1_i32
// CHECK: %[[CODES:.*]] = qgemm.load %arg1{{.*}} side 1 : {{.*}} -> tensor<64x128xi8>
// CHECK: %[[W:.*]] = arith.sitofp %[[CODES]]
// CHECK: %[[A:.*]] = qgemm.load %arg0{{.*}} side 0 : {{.*}} -> tensor<8x128xbf16>
// CHECK: qgemm.accumulate mma_sync %[[A]], %[[W]]
// CHECK: qgemm.store %[[C]]
func.func @decoded(%x: tensor<8x512xbf16>, %w: tensor<256x512xi8>) -> tensor<8x256xf32> {
  %y = qgemm.fusion -> tensor<8x256xf32> attributes {qgemm.decisions = {
      tile = {rows = 8, columns = 64, depth = 128, warps = 8, teams = 2},
      distribution = {work = #qgemm.grid<split = 2>}}} {
    %wide = arith.sitofp %w : tensor<256x512xi8> to tensor<256x512xbf16>
    %c = qgemm.product mma_sync %x, %wide depth 128
        : tensor<8x512xbf16>, tensor<256x512xbf16> -> tensor<8x256xf32>
    qgemm.yield %c : tensor<8x256xf32>
  }
  return %y : tensor<8x256xf32>
}
