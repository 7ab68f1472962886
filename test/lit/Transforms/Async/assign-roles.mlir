// RUN: qgemm-opt %s --qgemm-assign-roles --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = !qgemm.shared<8x8xf32>
!ring = !qgemm.ring<!tile>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @marks(
  // CHECK-NEXT: %[[RING:.*]] = qgemm.ring.create
  // CHECK-NEXT: qgemm.roles warps [4, 1] {
  // CHECK-NEXT: qgemm.ring.acquire %[[RING]] {qgemm.role = 1 : i64}
  // CHECK-NEXT: qgemm.copy {{.*}} {qgemm.role = 1 : i64}
  // CHECK-NEXT: qgemm.ring.commit %[[RING]] {qgemm.role = 1 : i64}
  // CHECK-NEXT: qgemm.ring.wait %[[RING]] :
  // CHECK-NEXT: qgemm.ring.slot %[[RING]][0] awaited :
  // CHECK-NEXT: qgemm.ring.release %[[RING]] lag 0 :
  // CHECK-NEXT: qgemm.ring.drain %[[RING]] {qgemm.role = 1 : i64}
  // CHECK-NEXT: }, {
  // CHECK-NEXT: }
  gpu.func @marks(%b: !floats, %i: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 2 : !ring
    qgemm.ring.acquire %ring : !ring
    qgemm.copy %b[%i, %i] () at #rows within #limits to %ring[0] : !floats, !ring
    qgemm.ring.commit %ring : !ring
    qgemm.ring.wait %ring : !ring
    %tile = qgemm.ring.slot %ring[0] awaited : !ring -> !tile
    qgemm.ring.release %ring lag 0 : !ring
    qgemm.ring.drain %ring : !ring
    gpu.return
  }

  // Eight warps can all have 255 registers.
  // CHECK-LABEL: gpu.func @one_group(
  // CHECK-SAME: attributes {qgemm.warps = 4 : i64}
  // CHECK: qgemm.roles warps [4, 1, 3] {
  gpu.func @one_group() kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {copy_warps = 4}}} {
    %ring = qgemm.ring.create depth 2 : !ring
    qgemm.ring.acquire %ring : !ring
    gpu.return
  }

  // Each warp that copies serves the teams whose steps it starts.
  // CHECK-LABEL: gpu.func @teams(
  // CHECK: qgemm.roles warps [16, 4] attributes {qgemm.teams = array<i64: 4>} {
  gpu.func @teams() kernel attributes {qgemm.warps = 16, qgemm.teams = 8,
                                       qgemm.decisions = {pipeline = {copy_warps = 4}}} {
    %ring = qgemm.ring.create depth 8 : !ring
    qgemm.ring.acquire %ring : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @two_groups(
  // CHECK: qgemm.roles warps [8, 1, 3] registers [232, 40, 40] {
  gpu.func @two_groups() kernel
      attributes {qgemm.warps = 8, qgemm.decisions = {pipeline = {copy_warps = 4}}} {
    %ring = qgemm.ring.create depth 2 : !ring
    qgemm.ring.acquire %ring : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @three_groups(
  // CHECK: qgemm.roles warps [12, 1, 3] registers [160, 32, 32] {
  gpu.func @three_groups() kernel
      attributes {qgemm.warps = 12, qgemm.decisions = {pipeline = {copy_warps = 4}}} {
    %ring = qgemm.ring.create depth 2 : !ring
    qgemm.ring.acquire %ring : !ring
    gpu.return
  }

  // CHECK-LABEL: gpu.func @filled_by_its_readers(
  // CHECK-NEXT: %[[RING:.*]] = qgemm.ring.create
  // CHECK-NEXT: qgemm.ring.commit %[[RING]] :
  gpu.func @filled_by_its_readers() kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 2 filler async : !ring
    qgemm.ring.commit %ring : !ring
    gpu.return
  }
}
