// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @types
// CHECK-SAME: !qgemm.buffer<f32, 16>, !qgemm.shared<128x128xf8E4M3FN, run = 32>,
// CHECK-SAME: !qgemm.shared<8x16xf16>, !qgemm.shared<128x8xf32, dense>, !qgemm.tensor_map
// CHECK-SAME: !qgemm.shared<128x8xf32, run = 1, dense>
func.func private @types(!qgemm.buffer<f32, 16>, !qgemm.shared<128x128xf8E4M3FN, run = 32>,
    !qgemm.shared<8x16xf16, run = 2>, !qgemm.shared<128x8xf32, dense>, !qgemm.tensor_map,
    !qgemm.shared<128x8xf32, run = 1, dense>)

// CHECK-LABEL: @layouts_and_schedules
// CHECK-SAME: a = #qgemm.layout<[warp(8, 1), reg(2), lane(8, 4)], [lane(4, 1), reg(32)]>
// CHECK-SAME: b = #qgemm.layout<[], []>
// CHECK-SAME: c = #qgemm.schedule<rows = 128, columns = 128, stages = 4, cluster = 2>
// CHECK-SAME: d = #qgemm.schedule<atom = fma, band = 4>
// CHECK-SAME: e = #qgemm.schedule<rows = 96, stream = 2, stores = 1>
// CHECK-SAME: f = #qgemm.atom<wgmma_swapped>
func.func private @layouts_and_schedules() attributes {
  a = #qgemm.layout<[warp(8, 1), reg(2), lane(8, 4)], [lane(4, 1), reg(32)]>,
  b = #qgemm.layout<[], []>,
  c = #qgemm.schedule<rows = 128, columns = 128, stages = 4, cluster = 2>,
  d = #qgemm.schedule<band = 4, atom = fma>,
  e = #qgemm.schedule<rows = 96, stream = 2, stores = 1>,
  f = #qgemm.atom<wgmma_swapped>}

// CHECK-LABEL: @windows
// CHECK-SAME: (%[[B:.*]]: !qgemm.buffer<f32, 16>, %[[M:.*]]: i32)
func.func @windows(%b: !qgemm.buffer<f32, 16>, %m: i32) {
  // CHECK: qgemm.for_tiles(%[[M]]) within affine_map<()[s0] -> (s0, 2048)> shape [128, 128] by #qgemm.grid<> {
  // CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32):
  qgemm.for_tiles(%m) within affine_map<()[s0] -> (s0, 2048)> shape [128, 128] by #qgemm.grid<> {
  ^bb0(%i: i32, %j: i32):
    // CHECK: %[[BIAS:.*]] = qgemm.load %[[B]][%[[I]], %[[J]]] (%[[M]]) at affine_map<(d0, d1)[s0] -> (d1)>
    // CHECK-SAME: within affine_map<()[s0] -> (s0, 2048)> step [128, 1] : !qgemm.buffer<f32, 16> -> tensor<1x128xf32>
    %bias = qgemm.load %b[%i, %j] (%m) at affine_map<(i, j)[m] -> (j)>
        within affine_map<()[m] -> (m, 2048)> step [128, 1]
        : !qgemm.buffer<f32, 16> -> tensor<1x128xf32>
    // CHECK: qgemm.store %[[BIAS]], %[[B]][%[[I]], %[[J]]] () at {{.*}} step [128, 1]
    qgemm.store %bias, %b[%i, %j] () at affine_map<(i, j) -> (j)>
        within affine_map<() -> (1, 2048)> step [128, 1]
        : tensor<1x128xf32>, !qgemm.buffer<f32, 16>
    // CHECK: qgemm.index{{ ?}}[%[[I]], %[[J]]] () at affine_map<(d0, d1) -> (d0 + d1)> step [1, 2] : tensor<8x8xindex>
    %sum = qgemm.index[%i, %j] () at affine_map<(i, j) -> (i + j)> step [1, 2] : tensor<8x8xindex>
    // CHECK: qgemm.stage %[[B]][%[[I]], %[[J]]] () at {{.*}} multicast : {{.*}} -> !qgemm.shared<8x8xf32>
    %tile = qgemm.stage %b[%i, %j] () at affine_map<(i, j) -> (i * 8 + j)>
        within affine_map<() -> (8, 8)> multicast : !qgemm.buffer<f32, 16> -> !qgemm.shared<8x8xf32>
  }
  return
}

// CHECK-LABEL: @mma
func.func @mma(%a: !qgemm.shared<128x64xbf16>, %b: !qgemm.shared<256x64xbf16>) {
  // CHECK: %[[C:.*]] = qgemm.mma wgmma %[[A:[^ ]*]], %[[B:[^ ]*]] : !qgemm.shared<128x64xbf16>
  %c = qgemm.mma wgmma %a, %b
      : !qgemm.shared<128x64xbf16>, !qgemm.shared<256x64xbf16> -> tensor<128x256xf32>
  // CHECK: qgemm.mma wgmma %[[A]], %[[B]] into %[[C]] : {{.*}} -> tensor<128x256xf32>
  %d = qgemm.mma wgmma %a, %b into %c
      : !qgemm.shared<128x64xbf16>, !qgemm.shared<256x64xbf16>
      -> tensor<128x256xf32>
  return
}

// CHECK-LABEL: @constant_buffer
func.func @constant_buffer() {
  // CHECK: qgemm.constant_buffer(dense<[1, 2]> : tensor<2xi4>) : !qgemm.buffer<i8, 16>
  %b = qgemm.constant_buffer(dense<[1, 2]> : tensor<2xi4>) : !qgemm.buffer<i8, 16>
  return
}

// CHECK-LABEL: @operands_in_registers
func.func @operands_in_registers(%a: !qgemm.shared<8x64xf16>, %w: !qgemm.shared<64x64xf16>, %s: tensor<64x2xf32>) {
  // CHECK: %[[W:.*]] = qgemm.gather %{{.*}} at affine_map<(d0) -> (d0)> : !qgemm.shared<64x64xf16> -> tensor<64x32xf16>
  %right = qgemm.gather %w at affine_map<(c) -> (c)> : !qgemm.shared<64x64xf16> -> tensor<64x32xf16>
  // CHECK: %[[C:.*]] = qgemm.mma wgmma_swapped %{{.*}} from 32, %[[W]] :
  %c = qgemm.mma wgmma_swapped %a from 32, %right : !qgemm.shared<8x64xf16>, tensor<64x32xf16> -> tensor<8x64xf32>
  %left = qgemm.gather %a at affine_map<(c) -> (c)> : !qgemm.shared<8x64xf16> -> tensor<8x32xf16>
  // CHECK: %[[D:.*]] = qgemm.mma mma_sync %{{.*}}, %[[W]] into %[[C]] :
  %d = qgemm.mma mma_sync %left, %right into %c : tensor<8x32xf16>, tensor<64x32xf16> -> tensor<8x64xf32>
  // CHECK: qgemm.column %{{.*}}[1] : tensor<64x2xf32> -> tensor<1x64xf32>
  %row = qgemm.column %s[1] : tensor<64x2xf32> -> tensor<1x64xf32>
  // CHECK: qgemm.combine <warps> add(%[[C]], %[[D]] : tensor<8x64xf32>, tensor<8x64xf32>)
  qgemm.combine <warps> add(%c, %d : tensor<8x64xf32>, tensor<8x64xf32>) {
  ^bb0(%first: tensor<8x64xf32>, %second: tensor<8x64xf32>):
  }
  return
}
