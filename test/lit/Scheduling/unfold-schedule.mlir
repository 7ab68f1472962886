// RUN: qgemm-opt %s --qgemm-unfold-schedule --mlir-print-local-scope | FileCheck %s

// Defaults are left out.
// CHECK-LABEL: @no_product
// CHECK: qgemm.decisions = {distribution = {work = #qgemm.grid<>}, mma = {run = 4 : i64},
// CHECK-SAME: tile = {columns = 64 : i64, rows = 16 : i64, warps = 4 : i64}}
func.func @no_product(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = fma,
      rows = 16, columns = 64, parts = 1, strips = 1, warps = 4, run = 4, stages = 1,
      cluster = 1, band = 1>} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// CHECK-LABEL: @persistent
// CHECK: distribution = {min_blocks = 1 : i64, work = #qgemm.persistent<multicast = 2, band = 8>}
// CHECK-SAME: epilogue = {stores = 2 : i64}
// CHECK-SAME: pipeline = {copy_warps = 4 : i64, horizon = 2 : i64, stages = 4 : i64}
// CHECK-SAME: tile = {columns = 128 : i64, depth = 64 : i64, rows = 128 : i64, warps = 8 : i64}
func.func @persistent(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 2, band = 8, horizon = 2, stores = 2>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// CHECK-LABEL: @split
// CHECK: work = #qgemm.grid<split = 4>
func.func @split(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 1, band = 1, split = 4>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// CHECK-LABEL: @stream
// CHECK: work = #qgemm.stream_k<band = 4, sharers = 3>
func.func @stream(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 1, band = 4, stream = 3>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// The only product is cut in two, and the weights pass through the cache once.
// CHECK-LABEL: @few_rows
// CHECK: distribution = {blocks = 2 : i64, min_blocks = 2 : i64, work = #qgemm.grid<split = 2>}
// CHECK-SAME: mma = {depth_run = 2 : i64, piece = 64 : i64, stage_operands = 1 : i64}
// CHECK-SAME: early_bytes = 16384 : i64, {{.*}}evict_first = 1 : i64
func.func @few_rows(%x: tensor<8x512xbf16>, %w: tensor<256x512xi8>) -> tensor<8x256xf32> {
  %y = qgemm.fusion -> tensor<8x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma_swapped,
      rows = 8, columns = 64, parts = 1, strips = 1, warps = 4, run = 1, stages = 2,
      cluster = 1, band = 1, depth = 128, depth_run = 2, split = 2, blocks = 2>} {
    %wide = arith.sitofp %w : tensor<256x512xi8> to tensor<256x512xbf16>
    %c = qgemm.product wgmma_swapped %x, %wide depth 128
        : tensor<8x512xbf16>, tensor<256x512xbf16> -> tensor<8x256xf32>
    qgemm.yield %c : tensor<8x256xf32>
  }
  return %y : tensor<8x256xf32>
}

// Its registers are bounded, and more weights come early than its ring holds.
// CHECK-LABEL: @leaves_room
// CHECK: distribution = {blocks = 2 : i64, min_blocks = 2 : i64, work
// CHECK-SAME: early_bytes = 262144 : i64
func.func @leaves_room(%x: tensor<8x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<8x256xf32>
    attributes {qgemm.leave_room} {
  %y = qgemm.fusion -> tensor<8x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = mma_sync,
      rows = 8, columns = 64, parts = 1, strips = 1, warps = 4, run = 1, stages = 2,
      cluster = 1, band = 1, depth = 128, depth_run = 2, split = 1, blocks = 2>} {
    %c = qgemm.product mma_sync %x, %w depth 128
        : tensor<8x512xbf16>, tensor<256x512xbf16> -> tensor<8x256xf32>
    qgemm.yield %c : tensor<8x256xf32>
  }
  return %y : tensor<8x256xf32>
}

// CHECK-LABEL: @decided
// CHECK: attributes {qgemm.decisions = {tile = {rows = 2 : i64}}}
func.func @decided(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.decisions = {tile = {rows = 2}}} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}
