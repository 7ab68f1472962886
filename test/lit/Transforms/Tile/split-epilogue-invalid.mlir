// RUN: qgemm-opt %s --qgemm-split-epilogue --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {strips = 4}}} {
    // expected-error @+1 {{expected an epilogue with layouts that split into 4 strips}}
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 9 : i32
      %init = arith.constant dense<0.0> : !tile
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !tile : i32 {
        %next = qgemm.mma wgmma %a, %w into %sum : !lhs, !rhs -> !tile
        scf.yield %next : !tile
      }
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
      %y = arith.addf %c, %x : !tile
      qgemm.store %y, %b[%i, %j] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }
}
