// RUN: qgemm-opt %s --qgemm-stage-stores --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = tensor<64x32xf32>

gpu.module @kernels {
  gpu.func @teams(%x: !tile, %b: !floats) kernel
      attributes {qgemm.teams = 2, qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    // expected-error @+1 {{expected one team and one turn where stores pass through shared memory}}
    qgemm.for_tiles() within #limits shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = tensor<64x32xf32>

gpu.module @kernels {
  gpu.func @turns(%x: !tile, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    // expected-error @+1 {{expected one team and one turn where stores pass through shared memory}}
    qgemm.for_tiles() within #limits shape [64, 32] turns 2 by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}
