// RUN: qgemm-opt %s --qgemm-plan-launch --split-input-file --mlir-print-local-scope | FileCheck %s
// RUN: not qgemm-opt %s --qgemm-plan-launch=chip=sm_80 --split-input-file 2>&1 | FileCheck %s --check-prefix=OLDER
// RUN: not qgemm-opt %s --qgemm-plan-launch=chip=sm_1 --split-input-file 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: expected one of the chips {{.*}}sm_90a, {{.*}}but got 'sm_1'
// OLDER: error: expected a chip that has a tensor copy engine, but got sm_80

#rows = affine_map<(i, j)[m] -> (i * 64 + j)>
#limits = affine_map<()[m] -> (m, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: qgemm.plan @plain
// CHECK: qgemm.plan.launch {{.*}} {dependent, threads = 128 : i64, tiles = affine_map<()[s0] -> ((s0 ceildiv 64) * 4)>}
// CHECK: qgemm.await_predecessor
// CHECK: qgemm.load
qgemm.plan @plain {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@plain(%b, %m) : !floats, i32
}
gpu.module @kernels {
  gpu.func @plain(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles(%m) within #limits shape [64, 16] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %x = qgemm.load %b[%i, %j] (%m) at #rows within #limits step [1, 1] : !floats -> !tile
      qgemm.store %x, %b[%i, %j] (%m) at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j)[m] -> (i * 64 + j)>
#limits = affine_map<()[m] -> (m, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

// CHECK-LABEL: qgemm.plan @copies
// CHECK: %[[B:.*]] = qgemm.plan.buffer
// CHECK: %[[MAP:.*]] = qgemm.plan.tensor_map %[[B]] offset 0 extents affine_map<()[s0] -> (64, s0)>
// CHECK-SAME: strides [128] box [32, 64] swizzle 64
// CHECK: %[[EDGE:.*]] = qgemm.plan.tensor_map %[[B]] {{.*}} box [32, 64] trimmed swizzle 64
// CHECK: qgemm.plan.launch @kernels::@copies(%{{[^,]*}}, %[[MAP]], %[[EDGE]]) {cluster = 2 : i64, dependent, persistent,
// CHECK-SAME: threads = 160 : i64, tiles = affine_map<()[s0] -> ((s0 ceildiv 128) * 8)>}
// CHECK: gpu.func @copies(%{{[^,]*}}: i32, %[[SOURCE:[^:]*]]: !qgemm.tensor_map, %[[TRIMMED:[^:]*]]: !qgemm.tensor_map)
// CHECK: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
// CHECK: %[[ROW:.*]] = arith.minui %[[I]], %[[LAST:[^ ]*]] :
// CHECK: %[[IS_LAST:.*]] = arith.cmpi eq, %[[ROW]], %[[LAST]]
// CHECK: %[[MISSING:.*]] = arith.select %[[IS_LAST]]
// CHECK: qgemm.copy_box %[[SOURCE]][%[[J]], %[[ROW]]] to %{{.*}}[0] missing %[[MISSING]] edge %[[TRIMMED]]
qgemm.plan @copies {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !halves
  %m = qgemm.plan.size %b[0] : !halves
  qgemm.plan.launch @kernels::@copies(%b, %m) : !halves, i32
}
gpu.module @kernels {
  gpu.func @copies(%h: !halves, %m: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.roles warps [4, 1] {
      qgemm.for_tiles(%m) within #limits shape [64, 16] by #qgemm.persistent<multicast = 2, band = 2> {
      ^bb0(%i: i32, %j: i32):
        qgemm.ring.wait %ring : !ring
      }
    }, {
      qgemm.for_tiles(%m) within #limits shape [64, 16] by #qgemm.persistent<multicast = 2, band = 2> {
      ^bb0(%i: i32, %j: i32):
        qgemm.copy %h[%i, %j] (%m) at #rows within #limits to %ring[0] : !halves, !ring
      }
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 256 + j)>
#limits = affine_map<() -> (64, 256)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
!ring = !qgemm.ring<<64x32xf16>, <16x32xf16>>

// Only what is settled is read before the wait, and the successor starts after it.
// CHECK-LABEL: gpu.func @settled
// CHECK-SAME: (%[[SCALES:[^:]*]]: {{[^)]*}}>, %[[OTHER:[^:]*]]: {{[^)]*}}>, %[[X:[^:]*]]: !qgemm.tensor_map, %[[W:[^:]*]]: !qgemm.tensor_map)
// CHECK: qgemm.load %[[SCALES]]
// CHECK-NEXT: qgemm.await_predecessor
// CHECK-NEXT: qgemm.load %[[OTHER]]
// CHECK: }, {
// CHECK-NOT: qgemm.copy_box %[[X]]
// CHECK: qgemm.copy_box %[[W]]{{.*}} {qgemm.ahead}
// CHECK-NOT: {{qgemm.copy_box|qgemm.start_successor}}
// CHECK: qgemm.await_predecessor
// CHECK: scf.for {{.*}} to %[[END:[^ ]*]] step
// CHECK: qgemm.copy_box %[[X]]
// CHECK-NOT: qgemm.copy_box
// CHECK: scf.for %{{.*}} = %[[END]] to
// CHECK: qgemm.copy_box %[[X]]
// CHECK: qgemm.copy_box %[[W]]
// CHECK: qgemm.start_successor
qgemm.plan @settled {
  %x = qgemm.plan.buffer argument #limits : !halves
  %w = qgemm.plan.buffer argument #limits {qgemm.settled} : !halves
  %scales = qgemm.plan.buffer argument #limits {qgemm.settled} : !floats
  %other = qgemm.plan.buffer argument #limits : !floats
  qgemm.plan.launch @kernels::@settled(%x, %w, %scales, %other) : !halves, !halves, !floats, !floats
}
gpu.module @kernels {
  gpu.func @settled(%x: !halves, %w: !halves, %scales: !floats, %other: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {early_bytes = 1024}}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c8 = arith.constant 8 : i32
    %c32 = arith.constant 32 : i32
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.roles warps [4, 1] {
      qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> {
      ^bb0(%i: i32, %j: i32):
        %a = qgemm.load %other[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
        %b = qgemm.load %scales[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
        %c = arith.mulf %a, %b : !tile
        qgemm.store %c, %other[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
      }
    }, {
      qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> {
      ^bb0(%i: i32, %j: i32):
        scf.for %step = %c0 to %c8 step %c1 : i32 {
          %k = arith.muli %step, %c32 : i32
          qgemm.ring.acquire %ring : !ring
          qgemm.copy %x[%i, %k] () at #rows within #limits to %ring[0] : !halves, !ring
          qgemm.copy %w[%j, %k] () at #rows within #limits to %ring[1] : !halves, !ring
          qgemm.ring.commit %ring : !ring
        }
      }
    }
    gpu.return
  }
}
