// One product on its way through the passes that make up --qgemm-tile.
// RUN: qgemm-opt %s --qgemm-normalize --qgemm-place-scales --qgemm-fuse --qgemm-select-schedule -o %t.0
// RUN: qgemm-opt %t.0 --qgemm-unfold-schedule | FileCheck %s --check-prefix=UNFOLD
// RUN: qgemm-opt %t.0 --qgemm-unfold-schedule | qgemm-opt --qgemm-tile-fusions | FileCheck %s --check-prefix=TILE
// RUN: qgemm-opt %t.0 --qgemm-unfold-schedule --qgemm-tile-fusions -o %t.1
// RUN: qgemm-opt %t.1 --qgemm-place-operands | FileCheck %s --check-prefix=PLACE
// RUN: qgemm-opt %t.1 --qgemm-interleave-products | FileCheck %s --check-prefix=PIECES
// RUN: qgemm-opt %t.1 --qgemm-promote-sums | FileCheck %s --check-prefix=PROMOTE
// RUN: qgemm-opt %t.1 --qgemm-split-k | FileCheck %s --check-prefix=SPLIT

// UNFOLD: qgemm.decisions = {{.*}}work = #qgemm.grid<split = 2>
// TILE: scf.for
// TILE: qgemm.accumulate wgmma_swapped {{.*}} from 0 depth 128
// PLACE: qgemm.gather
// PIECES: qgemm.accumulate {{.*}} from 0 depth 64
// PIECES-NEXT: qgemm.accumulate {{.*}} from 64 depth 64
// PROMOTE: qgemm.mma wgmma_swapped
// SPLIT: qgemm.combine <cluster> add
func.func @f(%x: tensor<8x512xbf16>, %w: tensor<64x512xi8>) -> tensor<8x64xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma_swapped, rows = 8, columns = 64, warps = 4, depth = 128, split = 2, teams = 1>} {
  %wide = arith.sitofp %w : tensor<64x512xi8> to tensor<64x512xbf16>
  %y = qgemm.matmul %x, %wide : tensor<8x512xbf16>, tensor<64x512xbf16> -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}
