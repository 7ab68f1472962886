// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @orders
// CHECK-SAME: a = #qgemm.order<transposed>, b = #qgemm.order<tiled_128x4>
// CHECK-SAME: c = #qgemm.order<[row(?, 2), col(?, 1), row(2, 1)]>
// CHECK-SAME: d = #qgemm.order<pairs_v1_1bit>, e = #qgemm.order<pairs_v1_2bit>
// CHECK-SAME: f = #qgemm.order<pairs_v1_4bit>, g = #qgemm.order<pairs_v1_8bit>
func.func private @orders() attributes {
  a = #qgemm.order<[col(?, 1), row(?, 1)]>,
  b = #qgemm.order<[row(?, 128), col(?, 4), row(32, 1), row(4, 32), col(4, 1)]>,
  c = #qgemm.order<[row(?, 2), col(?, 1), row(2, 1)]>,
  d = #qgemm.order<[row(?, 1), col(?, 128), col(4, 2), col(2, 1), col(16, 8)]>,
  e = #qgemm.order<[row(?, 1), col(?, 64), col(4, 2), col(2, 1), col(8, 8)]>,
  f = #qgemm.order<[row(?, 1), col(?, 32), col(4, 2), col(2, 1), col(4, 8)]>,
  g = #qgemm.order<[row(?, 1), col(?, 16), col(4, 2), col(2, 1), col(2, 8)]>}

// CHECK-LABEL: @matmul
// CHECK-SAME: (%[[A:.*]]: tensor<?x7168xf32>, %[[W:.*]]: tensor<4096x7168xf32>)
func.func @matmul(%a: tensor<?x7168xf32>, %w: tensor<4096x7168xf32>) {
  // CHECK: qgemm.matmul %[[A]], %[[W]] : tensor<?x7168xf32>, tensor<4096x7168xf32> -> tensor<?x4096xf32>
  %c = qgemm.matmul %a, %w
      : tensor<?x7168xf32>, tensor<4096x7168xf32> -> tensor<?x4096xf32>
  return
}

// CHECK-LABEL: @packing
func.func @packing(%codes: tensor<?x2048xf4E2M1FN>, %scales: tensor<?x126xf8E4M3FN>, %m: index) {
  // CHECK: %[[BYTES:.*]] = qgemm.pack %{{.*}} : tensor<?x2048xf4E2M1FN> -> tensor<?x1024xi8>
  %bytes = qgemm.pack %codes : tensor<?x2048xf4E2M1FN> -> tensor<?x1024xi8>
  // CHECK: %[[TILED:.*]] = qgemm.pack %{{.*}} order(#qgemm.order<tiled_128x4>) :
  %tiled = qgemm.pack %scales order(#qgemm.order<tiled_128x4>)
      : tensor<?x126xf8E4M3FN> -> tensor<?x128xf8E4M3FN>
  // CHECK: qgemm.unpack %[[BYTES]] : tensor<?x1024xi8> -> tensor<?x2048xf4E2M1FN>
  %0 = qgemm.unpack %bytes : tensor<?x1024xi8> -> tensor<?x2048xf4E2M1FN>
  // CHECK: qgemm.unpack %[[TILED]] order(#qgemm.order<tiled_128x4>) sizes({{.*}}) :
  %1 = qgemm.unpack %tiled order(#qgemm.order<tiled_128x4>) sizes(%m)
      : tensor<?x128xf8E4M3FN> -> tensor<?x126xf8E4M3FN>
  return
}

// CHECK-LABEL: @convert
func.func @convert(%x: f32, %v: vector<8xbf16>) {
  // CHECK: qgemm.convert %{{.*}} saturate : f32 -> f8E4M3FN
  %fp8 = qgemm.convert %x saturate : f32 -> f8E4M3FN
  // CHECK: qgemm.convert %{{.*}} rounding({{ ?}}down) saturate unsigned : vector<8xbf16> -> vector<8xi4>
  %u4 = qgemm.convert %v rounding(down) saturate unsigned
      : vector<8xbf16> -> vector<8xi4>
  return
}

// CHECK-LABEL: @blocks
func.func @blocks(%magnitudes: tensor<?x2048xf32>, %m: index) {
  // CHECK: %[[AMAX:.*]] = qgemm.block_reduce maximum %{{.*}} [1, 16] : tensor<?x2048xf32> -> tensor<?x128xf32>
  %amax = qgemm.block_reduce maximum %magnitudes [1, 16]
      : tensor<?x2048xf32> -> tensor<?x128xf32>
  // CHECK: qgemm.block_reduce add %[[AMAX]] [all, 100] : tensor<?x128xf32> -> tensor<1x2xf32>
  %sum = qgemm.block_reduce add %amax [all, 100] : tensor<?x128xf32> -> tensor<1x2xf32>
  // CHECK: qgemm.block_broadcast %[[AMAX]] [1, 16] sizes(%{{.*}}) : tensor<?x128xf32> -> tensor<?x2048xf32>
  %each = qgemm.block_broadcast %amax [1, 16] sizes(%m)
      : tensor<?x128xf32> -> tensor<?x2048xf32>
  return
}

// CHECK-LABEL: @fusion
func.func @fusion(%x: tensor<?x64xf32>) {
  // CHECK: qgemm.fusion -> tensor<?x64xf32> {
  // CHECK-NEXT: %[[EXP:.*]] = math.exp
  // CHECK-NEXT: qgemm.yield %[[EXP]] : tensor<?x64xf32>
  %y = qgemm.fusion -> tensor<?x64xf32> {
    %0 = math.exp %x : tensor<?x64xf32>
    qgemm.yield %0 : tensor<?x64xf32>
  }
  return
}

// CHECK-LABEL: @product
func.func @product(%a: tensor<?x256xf8E4M3FN>, %w: tensor<64x256xf8E4M3FN>,
                   %s: tensor<?x2xf32>, %t: tensor<64x2xf32>) {
  // CHECK: qgemm.product wgmma %{{.*}} depth 128 lhs_scales(%{{.*}} : tensor<?x2xf32>) :
  %c = qgemm.product wgmma %a, %w depth 128 lhs_scales(%s : tensor<?x2xf32>)
      : tensor<?x256xf8E4M3FN>, tensor<64x256xf8E4M3FN> -> tensor<?x64xf32>
  // CHECK: qgemm.product wgmma %{{.*}} depth 128 rhs_scales(%{{.*}} : tensor<64x2xf32>) :
  %d = qgemm.product wgmma %a, %w depth 128 rhs_scales(%t : tensor<64x2xf32>)
      : tensor<?x256xf8E4M3FN>, tensor<64x256xf8E4M3FN> -> tensor<?x64xf32>
  return
}
