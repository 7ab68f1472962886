// RUN: qgemm-opt %s --qgemm-stage-stores --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = tensor<64x32xf32>
!bytes = !qgemm.buffer<i8, 16>
#packed = affine_map<(i, j) -> (i * 32 + j floordiv 2)>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @one_store(
  // CHECK-SAME: attributes {qgemm.warps = 4 : i64}
  // CHECK-NEXT: %[[TILE:.*]] = qgemm.local_alloc : !qgemm.shared<64x32xf32>
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
  // CHECK-NEXT: qgemm.copy_out.wait pending 0
  // CHECK-NEXT: qgemm.barrier
  // CHECK-NEXT: qgemm.local_store %arg0, %[[TILE]]
  // CHECK-NEXT: qgemm.proxy_fence
  // CHECK-NEXT: qgemm.barrier
  // CHECK: qgemm.copy_out %[[TILE]], %arg1[%[[I]], {{.*}}(d0 * 64 + d1){{.*}}(200, 64)
  // CHECK-NEXT: }
  // CHECK-NEXT: qgemm.copy_out.wait pending 0
  gpu.func @one_store(%x: !tile, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 2}}} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // Each waits only for the last copy from its own tile, which may be of the tile before.
  // CHECK-LABEL: gpu.func @three_stores_in_two_tiles(
  // CHECK-NEXT: %[[FIRST:.*]] = qgemm.local_alloc
  // CHECK-NEXT: %[[SECOND:.*]] = qgemm.local_alloc
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK: qgemm.copy_out.wait pending 0
  // CHECK: qgemm.local_store %arg0, %[[FIRST]]
  // CHECK: qgemm.copy_out.wait pending 2
  // CHECK: qgemm.local_store %arg0, %[[SECOND]]
  // CHECK: qgemm.copy_out.wait pending 1
  // CHECK: qgemm.local_store %arg0, %[[FIRST]]
  gpu.func @three_stores_in_two_tiles(%x: !tile, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 2}}} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // The copy counts bytes, where the store counted codes.
  // CHECK-LABEL: gpu.func @packed(
  // CHECK: qgemm.copy_out {{.*}}(d0 * 32 + d1){{.*}}(200, 32)
  gpu.func @packed(%x: tensor<64x16xi8>, %q: !bytes) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %q[%i, %j] () at #packed within #limits step [1, 2] : tensor<64x16xi8>, !bytes
    }
    gpu.return
  }

  // The buffer, the rows and their ends must all lie on multiples of 16 bytes.
  // CHECK-LABEL: gpu.func @no_tensor_map(
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK-COUNT-3: qgemm.store
  // CHECK-NOT: qgemm.copy_out
  gpu.func @no_tensor_map(%x: !tile, %b: !floats, %odd: !qgemm.buffer<f32, 4>) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %odd[%i, %j] () at #rows within #limits step [1, 1] : !tile, !qgemm.buffer<f32, 4>
      qgemm.store %x, %b[%i, %j] () at affine_map<(i, j) -> (i * 65 + j)> within #limits step [1, 1]
          : !tile, !floats
      qgemm.store %x, %b[%i, %j] () at #rows within affine_map<() -> (200, 63)> step [1, 1]
          : !tile, !floats
    }
    gpu.return
  }

  // The others could not count its copy.
  // CHECK-LABEL: gpu.func @conditional(
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK: qgemm.store
  gpu.func @conditional(%x: !tile, %b: !floats, %wanted: i1) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      scf.if %wanted {
        qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
      }
    }
    gpu.return
  }

  // The next group's rows follow at once, so only whole tiles are copied.
  // CHECK-LABEL: gpu.func @grouped(
  // CHECK: %[[WHOLE:.*]] = arith.cmpi sge, %{{.*}}, %c64
  // CHECK: scf.if %[[WHOLE]]
  // CHECK: qgemm.copy_out %
  // CHECK-NEXT: } else {
  // CHECK-NEXT: qgemm.store
  gpu.func @grouped(%x: !tile, %b: !floats, %counts: !qgemm.buffer<i32, 4>,
                    %status: !qgemm.buffer<i32, 4>) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    qgemm.for_tiles() within #limits shape [64, 32]
        by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = <counts>, groups = 4, entries = 4>
        groups(%counts : !qgemm.buffer<i32, 4>) status(%status : !qgemm.buffer<i32, 4>) {
    ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      qgemm.store %x, %b[%i, %j] (%start, %count) at affine_map<(i, j)[s, c] -> ((i + s) * 64 + j)>
          within affine_map<()[s, c] -> (c, 64)> step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @undecided(
  // CHECK-NEXT: qgemm.for_tiles
  // CHECK: qgemm.store
  gpu.func @undecided(%x: !tile, %b: !floats) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}
