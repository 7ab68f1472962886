// The weights' way from memory to an MMA's registers, at each level.
// RUN: qgemm-opt %s --qgemm-normalize --qgemm-place-scales --qgemm-expand-quantization --qgemm-fuse \
// RUN:   --qgemm-select-schedule --qgemm-tile -o %t.tiles && FileCheck %s --check-prefix=TILE < %t.tiles
// RUN: qgemm-opt %t.tiles --qgemm-assign-layouts --qgemm-pipeline --qgemm-prefetch --qgemm-specialize-warps \
// RUN:   --qgemm-plan-launch --qgemm-distribute | FileCheck %s --check-prefix=THREAD --implicit-check-not=tensor'<'

// Bytes are staged as they are stored, and each group's sum is scaled.
// TILE: %[[SUM:.*]] = scf.for
// TILE: %[[STAGED:.*]] = qgemm.stage {{.*}} -> !qgemm.shared<64x64xi8>
// TILE: %[[BYTES:.*]] = qgemm.gather %[[STAGED]]
// TILE: qgemm.unpack %[[BYTES]] : tensor<64x64xi8> -> tensor<64x128xi4>
// TILE-DAG: qgemm.column %{{.*}}[0] : tensor<64x2xf32> -> tensor<1x64xf32>
// TILE-DAG: qgemm.mma mma_sync
// TILE-DAG: qgemm.column %{{.*}}[1]
// TILE-DAG: qgemm.mma mma_sync
// TILE: qgemm.combine <cluster> add(%[[SUM]] :
// TILE-NEXT: ^bb0(%[[TOTAL:.*]]: tensor<8x64xf32>)
// TILE-NEXT: qgemm.store %[[TOTAL]]

// THREAD: qgemm.plan.launch {{.*}}cluster = 2
// THREAD-COUNT-8: nvvm.mma.sync
// THREAD-NOT: nvvm.mma.sync
// THREAD: nvvm.mapa
func.func @decode(%x: tensor<8x512xbf16>, %bytes: tensor<64x256xi8>, %scales: tensor<64x8xf32>) -> tensor<8x64xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = mma_sync, rows = 8, columns = 64, warps = 4, depth = 128, split = 2, teams = 1>} {
  %codes = qgemm.unpack %bytes : tensor<64x256xi8> -> tensor<64x512xi4>
  %w = qgemm.dequantize %codes, %scales format(#qgemm.format<i4, block = [1, 64], scale = f32>)
      : tensor<64x512xi4>, tensor<64x8xf32> -> tensor<64x512xf32>
  %y = qgemm.matmul %x, %w : tensor<8x512xbf16>, tensor<64x512xf32> -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}
