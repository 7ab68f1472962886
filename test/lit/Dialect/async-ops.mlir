// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

!ring = !qgemm.ring<<128x64xbf16>, <256x64xbf16>>
#at = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (512, 64)>

// CHECK-LABEL: @ring
func.func @ring(%b: !qgemm.buffer<bf16, 16>, %map: !qgemm.tensor_map, %i: i32) {
  // CHECK: %[[RING:.*]] = qgemm.ring.create depth 4 : !qgemm.ring<<128x64xbf16>, <256x64xbf16>>
  // CHECK-NEXT: qgemm.ring.create depth 1 blocks 2 :
  %ring = qgemm.ring.create depth 4 : !qgemm.ring<<128x64xbf16>, <256x64xbf16>>
  %shared = qgemm.ring.create depth 1 blocks 2 : !ring
  // CHECK-NEXT: qgemm.roles warps [1, 4] {
  // CHECK-NEXT: qgemm.ring.acquire %[[RING]]
  // CHECK-NEXT: qgemm.copy %{{.*}} to %[[RING]][0] :
  // CHECK-NEXT: qgemm.copy_box %{{.*}}[%{{.*}}, %{{.*}}] to %[[RING]][1] multicast :
  // CHECK-NEXT: qgemm.ring.commit %[[RING]]
  // CHECK-NEXT: qgemm.ring.drain %[[RING]]
  // CHECK-NEXT: }, {
  // CHECK-NEXT: qgemm.ring.wait %[[RING]]
  // CHECK-NEXT: qgemm.ring.slot %[[RING]][1] awaited : {{.*}} -> !qgemm.shared<256x64xbf16>
  // CHECK-NEXT: qgemm.ring.release %[[RING]] lag 1
  qgemm.roles warps [1, 4] {
    qgemm.ring.acquire %ring : !ring
    qgemm.copy %b[%i, %i] () at #at within #limits to %ring[0] : !qgemm.buffer<bf16, 16>, !ring
    qgemm.copy_box %map[%i, %i] to %ring[1] multicast : !ring
    qgemm.ring.commit %ring : !ring
    qgemm.ring.drain %ring : !ring
  }, {
    qgemm.ring.wait %ring : !ring
    %tile = qgemm.ring.slot %ring[1] awaited : !ring -> !qgemm.shared<256x64xbf16>
    qgemm.ring.release %ring lag 1 : !ring
  }
  return
}

// CHECK-LABEL: @dense_tiles
func.func @dense_tiles(%b: !qgemm.buffer<f32, 4>, %tile: !qgemm.shared<64x8xf32, dense>, %i: i32) {
  // CHECK: qgemm.copy_elements %{{.*}} step [2, 1] to %[[TILE:[^ ]*]] :
  qgemm.copy_elements %b[%i, %i] () at #at within #limits step [2, 1] to %tile
      : !qgemm.buffer<f32, 4>, !qgemm.shared<64x8xf32, dense>
  // CHECK: qgemm.read %[[TILE]][%{{.*}}] : !qgemm.shared<64x8xf32, dense> -> tensor<1x64xf32>
  %row = qgemm.read %tile[%i] : !qgemm.shared<64x8xf32, dense> -> tensor<1x64xf32>
  return
}

!tile = !qgemm.shared<64x16xf16>

// CHECK-LABEL: @mma
func.func @mma(%a: !tile, %c: tensor<64x64xf32>, %v: vector<32xf32>) {
  // CHECK: %[[D:.*]] = qgemm.mma.start wgmma %{{.*}} into %{{[^ ]*}} : {{.*}} -> tensor<64x64xf32>
  %d = qgemm.mma.start wgmma %a, %a into %c : !tile, !tile -> tensor<64x64xf32>
  // CHECK: %[[E:.*]] = qgemm.mma.start {{.*}} into %[[V:[^ ]*]] overwrite after(%[[V]] : vector<32xf32>)
  %e = qgemm.mma.start wgmma %a, %a into %v overwrite after(%v : vector<32xf32>)
      : !tile, !tile -> vector<32xf32>
  // CHECK: qgemm.mma.wait pending 1()
  qgemm.mma.wait pending 1()
  // CHECK: qgemm.mma.wait pending 0(%[[D]], %[[E]] : tensor<64x64xf32>, vector<32xf32>)
  %done:2 = qgemm.mma.wait pending 0(%d, %e : tensor<64x64xf32>, vector<32xf32>)
  return
}

// CHECK-LABEL: @roles
func.func @roles(%map: !qgemm.tensor_map, %i: i32) {
  // CHECK: qgemm.roles warps [8, 1, 3] registers [232, 40, 40] {
  qgemm.roles warps [8, 1, 3] registers [232, 40, 40] {
    // CHECK-NEXT: qgemm.await_predecessor
    // CHECK-NEXT: qgemm.proxy_fence
    // CHECK-NEXT: qgemm.barrier
    qgemm.await_predecessor
    qgemm.proxy_fence
    qgemm.barrier
  }, {
    // CHECK: %{{.*}} = qgemm.elect
    // CHECK-NEXT: qgemm.prefetch_box %arg0[%arg1, %arg1] once
    // CHECK-NEXT: qgemm.start_successor
    %one = qgemm.elect
    qgemm.prefetch_box %map[%i, %i] once
    qgemm.start_successor
  }, {
  ^bb0:
  }
  return
}
